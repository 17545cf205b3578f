"""The model that a script's servers would have loaded, in `fleet.init_server(model_dir)`.

No process takes that branch here, so the variable REFLUID_INIT_MODEL names the folder.
"""

import os
from pathlib import Path

from refluid.fluid import io, layers
from refluid.fluid.framework import Program, program_guard
from refluid.formats.folder import list_files
from refluid.ir import Role


def load_at_startup(main: Program, startup: Program) -> None:
    """Have the startup program load the trained parameters, and what is saved of their state."""
    if not (folder := os.environ.get("REFLUID_INIT_MODEL")):
        return
    ops = [op for block in main.ir.blocks for op in block.ops]
    updates = (op for op in ops if op.attrs.get("op_role", 0) & (Role.Optimize | Role.LRSched))
    state = {name for op in updates for name in op.output_names}
    names = {param.name for param in main.all_parameters()} | state
    names.intersection_update(list_files(Path(folder)))
    names.update(name for op in ops for name in op.inputs.get("Param", ()))
    variables = [var for var in main.list_vars() if var.persistable and var.name in names]

    block = startup.global_block()
    for index, op in reversed(list(enumerate(block.ir.ops))):
        if names.intersection(op.output_names):
            block._remove_op(index)
    with program_guard(startup):
        layers.py_func(lambda: io.load_vars(None, folder, main, variables), None, None)

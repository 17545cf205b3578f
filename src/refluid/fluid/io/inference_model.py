"""A model for serving: the part of a program that leads from some inputs to some outputs."""

import warnings
from collections.abc import KeysView, Mapping, Sequence, ValuesView
from dataclasses import replace
from pathlib import Path
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.executor import global_scope
from refluid.fluid.framework import Program, Variable, as_list
from refluid.fluid.io.variables import current_values, is_persistable, program_of
from refluid.formats.folder import StrPath, save_files
from refluid.formats.program import serialize_program
from refluid.formats.variables import computed_names, stored_variables, variable_writers
from refluid.ir import OpDesc, Role, VarDesc, VarType
from refluid.runtime.model import SavedModel
from refluid.values import Tensor

MODEL_FILE = "__model__"


def save_inference_model(
    dirname: StrPath,
    feeded_var_names: Sequence[str] | str,
    target_vars: Sequence[Variable] | Variable,
    executor: Any,
    main_program: Program | None = None,
    model_filename: StrPath | None = None,
    params_filename: StrPath | None = None,
    export_for_deployment: bool = True,
    program_only: bool = False,
) -> list[str]:
    """Save what computes the targets from the feeds, and its parameters, all or nothing.

    Returns the names of the model's outputs. `params_filename` puts all parameters in one file.
    Without `export_for_deployment` the whole program is saved, as `<model file>.main_program`.
    """
    feeds, targets = _listed(feeded_var_names), _listed(target_vars)
    if not all(isinstance(name, str) for name in feeds):
        raise ValueError("feeded_var_names must be a list of variables' names")
    if not all(isinstance(var, Variable) for var in targets) or (
        export_for_deployment and not targets
    ):
        raise ValueError("target_vars must be a list of one or more Variables")
    program = program_of(main_program)  # as in Fluid, the caller's program gains the outputs too
    outputs = [_append_output(program, var.name, index) for index, var in enumerate(targets)]
    program = program.clone()
    model_name = Path(model_filename or MODEL_FILE).name
    if export_for_deployment:
        program = _deployable(program, feeds, outputs)
    else:
        model_name += ".main_program"

    writers = {}
    if not program_only:
        tensors = current_values(var.name for var in stored_variables(program.ir))
        _redeclare(program, tensors)
        writers = variable_writers(tensors, Path(params_filename).name if params_filename else None)
    if model_name in writers:
        raise ValueError(f"the program and parameters would both be saved as {model_name!r}")
    writers[model_name] = lambda file: file.write(serialize_program(program.ir))
    save_files(dirname, writers)
    return outputs


def load_inference_model(
    dirname: StrPath | None,
    executor: Any,
    model_filename: Any = None,
    params_filename: Any = None,
    pserver_endpoints: Sequence[str] | None = None,
) -> list[Any]:
    """Load a model into the global scope. Returns `[program, input names, output variables]`.

    With no folder, the two file names are instead the bytes of those files.
    """
    if pserver_endpoints:
        raise NotImplementedError("refluid does not have parameter servers (pserver_endpoints)")
    if dirname is not None:
        program_file = Path(dirname, Path(model_filename or MODEL_FILE).name)
        params_file = Path(dirname, Path(params_filename).name) if params_filename else None
        model = SavedModel.from_files(program_file, params_file)
    elif isinstance(model_filename, bytes) and isinstance(params_filename, bytes):
        model = SavedModel.from_bytes(model_filename, params_filename)
    else:
        raise ValueError("give a folder, or else None and the bytes of the model and parameters")
    model.serve_from(global_scope())
    program = Program._construct_from_desc(model.program)
    return [program, model.feeds, [program.global_block().var(name) for name in model.fetches]]


def prepend_feed_ops(
    inference_program: Program, feed_target_names: Sequence[str], feed_holder_name: str = "feed"
) -> None:
    """Mark variables as a program's inputs, in this order."""
    block = inference_program.global_block()
    for column, name in enumerate(feed_target_names):
        holder = _holder(inference_program, feed_holder_name, VarType.FEED_MINIBATCH)
        slots = {"X": [holder]}, {"Out": [block.var(name).name]}
        block.ir.ops.insert(0, OpDesc("feed", *slots, {"col": column, "op_role": 0}))


def append_fetch_ops(
    inference_program: Program, fetch_target_names: Sequence[str], fetch_holder_name: str = "fetch"
) -> None:
    """Mark variables as a program's outputs, in this order."""
    block = inference_program.global_block()
    for column, name in enumerate(fetch_target_names):
        holder = _holder(inference_program, fetch_holder_name, VarType.FETCH_LIST)
        slots = {"X": [block.var(name).name]}, {"Out": [holder]}
        block.ir.ops.append(OpDesc("fetch", *slots, {"col": column, "op_role": 0}))


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, KeysView | ValuesView) else as_list(given)


def _redeclare(program: Program, tensors: Mapping[str, Tensor]) -> None:
    """A script may have set a parameter to another shape or dtype. The model must still load."""
    results = computed_names(program.ir)
    for var in program.list_vars():
        if is_persistable(var) and var.name in tensors and var.name not in results:
            var.ir.shape, var.ir.dtype = tensors[var.name].spec[:2]


def _holder(program: Program, name: str, kind: VarType) -> str:
    program.ir.blocks[0].vars.setdefault(name, VarDesc(name, kind, persistable=True))
    program.ir.revision += 1
    return name


def _append_output(program: Program, target: str, index: int) -> str:
    """Copy a target to a variable with the name that Fluid gives a model's output."""
    block = program.global_block()
    var, name = block.var(target).ir, target
    while block.has_var(name):
        name = unique_name.generate(f"save_infer_model/scale_{index}.tmp")
    block.ir.vars[name] = replace(var, name=name, persistable=False, need_check_feed=False)
    op = OpDesc("assign", {"X": [target]}, {"Out": [name]}, {"op_role": 0})
    if var.kind == VarType.LOD_TENSOR and var.dtype.kind != "b":
        op.type = "scale"
        op.attrs |= {"scale": 1.0, "bias": 0.0, "bias_after_scale": True}
    block.ir.ops.append(op)
    program.ir.revision += 1
    return name


def _deployable(program: Program, feeds: list[str], outputs: list[str]) -> Program:
    block = program.ir.blocks[0]
    block.ops = [
        op
        for op in block.ops
        if op.type not in ("feed", "fetch") and not op.attrs.get("op_role", 0) & Role.Optimize
    ]
    program = program._prune_with_input(feeds, outputs)._inference_optimize()
    if unfed := [var.name for var in program.list_vars() if var.is_data and var.name not in feeds]:
        warnings.warn(f"the targets need {unfed}, which feeded_var_names lacks", stacklevel=3)
    prepend_feed_ops(program, feeds)
    append_fetch_ops(program, outputs)
    return program

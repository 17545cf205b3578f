"""What programs ask about memory. Every plan frees a value after its last use, unasked."""

import math
from typing import Any

from refluid.fluid.framework import Program
from refluid.ir import VarType


def memory_optimize(
    input_program: Program,
    skip_opt_set: Any = None,
    print_log: bool = False,
    level: int = 0,
    skip_grads: bool = True,
) -> None:
    """Accepted, with no effect."""


def release_memory(input_program: Program, skip_opt_set: Any = None) -> None:
    """Accepted, with no effect."""


def memory_usage(program: Program, batch_size: int) -> tuple[float, float, str]:
    """Fluid's estimate for a run that frees nothing: a low figure, a high one, and their unit."""
    if not isinstance(program, Program):
        raise TypeError(f"memory_usage takes a Program, not a {type(program).__name__}")
    if batch_size <= 0:
        raise ValueError(f"batch_size is {batch_size}, but must be positive")
    block, total = program.ir.blocks[0], 0
    written = {name for op in block.ops for name in op.output_names}
    for var in block.vars.values():
        if var.name in written and var.kind == VarType.LOD_TENSOR:
            if var.shape.count(-1) > 1:
                raise ValueError(f"{var.name!r} has more than one unknown size: {list(var.shape)}")
            total += math.prod(batch_size if n < 0 else n for n in var.shape) * var.dtype.itemsize
    unit, size = ("MB", 1024**2) if total > 1024**2 else ("KB", 1024) if total > 1024 else ("B", 1)
    return total / size * 1.05, total / size * 1.1, unit

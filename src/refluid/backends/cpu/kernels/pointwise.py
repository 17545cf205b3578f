"""Any pointwise operator, or group of them, as generated loops."""

import math
from collections.abc import Callable
from typing import Any

from refluid.backends.cpu import pool
from refluid.backends.cpu.kernels.table import kernel_for
from refluid.backends.cpu.pointwise.launch import FLOAT, Launch, cost
from refluid.backends.interface import POINTWISE
from refluid.compiler.fusion.programs import LoopProgram, Sizes, by_slot, loop_program
from refluid.compiler.unsupported import require, worthwhile
from refluid.ops import Op
from refluid.ops.custom import inner_nodes_of

FEWEST = 4096  # elements, times the operators that pass over them. On fewer, NumPy is as quick
_NUMPY_CALL = 30_000  # multiply-adds that take as long as one operator on a tiny array
LEAST_WORK = 400_000  # in multiply-adds, as `cost` counts them
NARROWEST = 8  # a shorter row leaves most of a vector idle
LONGEST_SUM = 1 << 16  # along a row; past this, only NumPy's pairwise sums keep their digits

# Alone, these are as quick in NumPy.
_UFUNCS = {"add", "subtract", "multiply", "divide", "sin", "cos", "arcsin", "arccos", "arctan"}
_NO_ARITHMETIC = {"load", "constant", "store", "copy"}


@kernel_for(POINTWISE)
def generated_loops(op: Op, *inputs: Any) -> Callable[..., Any]:
    specs, count = by_slot(op, inputs), len(inner_nodes_of(op)) or 1
    worthwhile(any(s and count * math.prod(s.shape) >= FEWEST for given in specs for s in given))
    program, sizes = loop_program(op, specs, FLOAT)
    _check_gain(program, sizes, count)
    launch, lists = Launch(program, sizes), [slot.many for slot in op.outputs.values()]

    def run(*inputs: Any) -> tuple[Any, ...]:
        results = zip(launch.run(inputs), lists)
        return tuple([arrays if is_list else arrays[0] for arrays, is_list in results])

    return run


def _check_gain(program: LoopProgram, sizes: Sizes, operators: int) -> None:
    work, arithmetic = 0, []
    for loop in program.loops:
        *outer, width = sizes.of(loop.sizes)
        rows = math.prod(outer)
        sums_rows = any(mode == "sum" and not loop.strides[i][2] for mode, i in loop.stores)
        require(width <= LONGEST_SUM or not sums_rows, "a sum is too long to keep its digits")
        worthwhile(width >= NARROWEST or rows < FEWEST, "its rows are too short to fill a vector")
        work += rows * width * cost(loop.code)
        arithmetic += [each[0] for each in loop.code.instructions if each[0] not in _NO_ARITHMETIC]
    worthwhile(work + (operators - 1) * _NUMPY_CALL >= LEAST_WORK)
    is_one_ufunc = len(arithmetic) <= 1 and _UFUNCS.issuperset(arithmetic)
    worthwhile(not is_one_ufunc or pool.shares(work) > 1, "NumPy does it in one pass too")

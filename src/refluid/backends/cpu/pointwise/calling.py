"""Calling a generated loop from code that Numba compiled."""

from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from refluid.backends.cpu.jit import Indices, Part, inlined, kernel, portion

Epilogue = Annotated[tuple[int, int, int, int, int], types.UniTuple(types.int64, 5)]
"""A loop to run on each finished part of a result, while that is still in the cache.

It has the addresses of the function and of its table, and then the three coordinates, within the
whole result, at which the callee's share begins.
"""
NO_EPILOGUE = 0, 0, 0, 0, 0
_Sizes = Annotated[tuple[int, int, int], types.UniTuple(types.int64, 3)]
_ALIGNMENT = 32  # elements, on which a part of a row starts


def shifted(epilogue: Epilogue, i: int, j: int, k: int) -> Epilogue:
    """The epilogue for a share that begins so much further on."""
    function, table, first_i, first_j, first_k = epilogue
    return function, table, first_i + i, first_j + j, first_k + k


@intrinsic
def call_loop(_: Any, function: Any, table: Any, box: Any) -> Any:
    """Run a loop on a box: the start and the stop along each of its three dimensions."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 7)
        bounds = [builder.extract_value(arguments[2], i) for i in range(6)]
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1], *bounds])

    return types.void(types.int64, types.int64, types.UniTuple(types.int64, 6)), lower


@inlined
def finish(epilogue: Epilogue, i: int, planes: int, j: int, rows: int, k: int, width: int) -> None:
    """Run the epilogue, if there is one, on the part of these sizes that starts at (i, j, k)."""
    function, table, first_i, first_j, first_k = epilogue
    if function:
        i, j, k = i + first_i, j + first_j, k + first_k
        call_loop(function, table, (i, i + planes, j, j + rows, k, k + width))


@kernel
def loop_part(
    function: int, tables: Indices, apart: int, sizes: _Sizes, axis: int, part: Part
) -> None:
    """Run a loop on a stretch of one axis. Each part's table is so many bytes after the last."""
    i = portion(sizes[0], part if axis == 0 else (0, 1), 1)
    j = portion(sizes[1], part if axis == 1 else (0, 1), 1)
    k = portion(sizes[2], part if axis == 2 else (0, 1), _ALIGNMENT)
    if len(i) and len(j) and len(k):
        table = np.int64(tables.ctypes.data) + part[0] * apart
        call_loop(function, table, (i.start, i.stop, j.start, j.stop, k.start, k.stop))

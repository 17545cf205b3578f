"""Taking the stages of a scan through all its steps, with no Python in between.

Nothing is checked here, so the tables must come from `program.py`, whose shapes were all checked.
"""

from typing import Annotated, Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from refluid.backends.cpu.gemm.product import product
from refluid.backends.cpu.jit import Indices, OutIndices, OutMatrix, allocating, inlined, kernel
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE, call_loop
from refluid.backends.cpu.pool import WHOLE
from refluid.backends.cpu.rows.segments import softmax_rows, spread_rows, sum_rows
from refluid.backends.cpu.scan.tables import LOOP, PRODUCT, SEGMENT_SPREAD, SEGMENT_SUM
from refluid.backends.cpu.simd import LANES

Table = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "A", readonly=True)]


@intrinsic
def _array_at(_: Any, kind: Any, address: Any, shape: Any, strides: Any) -> Any:
    """Memory that someone else keeps alive, as an array. Addresses and strides are in bytes."""
    result = types.Array(kind.dtype, len(shape), "A")

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(result)(context, builder)
        array.data = builder.inttoptr(arguments[1], array.data.type)
        array.shape, array.strides = arguments[2:]
        array.itemsize = array.itemsize.type(kind.dtype.bitwidth // 8)
        array.nitems = array.nitems.type(1)
        for size in cgutils.unpack_tuple(builder, array.shape):
            array.nitems = builder.mul(array.nitems, size)
        return array._getvalue()

    sizes = types.UniTuple(types.int64, len(shape))
    return result(kind, types.int64, sizes, sizes), lower


@inlined
def _rows(offsets: Table, level: int, step: int) -> int:
    return offsets[level, step + 1] - offsets[level, step]


@allocating
def _matrix(words: Indices, at: int, operand: int, offsets: Table, step: int) -> OutMatrix:
    fields = at + 3 + 3 * operand
    level, width, stride = words[fields], words[fields + 1], words[fields + 2]
    return _array_at(
        np.float32, words[at + operand], (_rows(offsets, level, step), width), (stride, 4)
    )


@kernel
def run(
    stages: Table, moving: Table, offsets: Table, words: OutIndices, first: int, end: int, by: int
) -> None:
    """Run the stages at the steps `range(first, end, by)`. `tables.py` describes the arguments."""
    nothing = _array_at(np.float32, 0, (0, 0), (0, 4))
    for step in range(first, end, by):
        for m in range(len(moving)):
            words[moving[m, 0]] = moving[m, 1] + offsets[moving[m, 2], step] * moving[m, 3]
        for s in range(len(stages)):
            kind, at = stages[s, 0], stages[s, 1]
            if kind == LOOP:
                i = stages[s, 3] * _rows(offsets, stages[s, 4], step)
                j = stages[s, 5] * _rows(offsets, stages[s, 6], step)
                k = stages[s, 7] * _rows(offsets, stages[s, 8], step)
                call_loop(stages[s, 2], np.int64(words.ctypes.data) + 8 * at, (0, i, 0, j, 0, k))
                continue
            out, a = _matrix(words, at, 0, offsets, step), _matrix(words, at, 1, offsets, step)
            if kind == PRODUCT:
                shape = (out.shape[1] + LANES - 1) // LANES, a.shape[1], LANES
                strides = 4 * LANES * shape[1], 4 * LANES, 4
                panels = _array_at(np.float32, words[at + 2], shape, strides)
                product(a, nothing, panels, nothing, NO_EPILOGUE, out, WHOLE)
                continue
            count = _rows(offsets, words[at + 9], step)
            sequences = _array_at(np.int64, words[at + 2], (count + 1,), (8,))
            if kind == SEGMENT_SUM:
                sum_rows(a, sequences, out, WHOLE)
            elif kind == SEGMENT_SPREAD:
                spread_rows(a, sequences, out, WHOLE)
            else:
                softmax_rows(a.T, sequences, out.T)

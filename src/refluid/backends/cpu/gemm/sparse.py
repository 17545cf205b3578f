"""A block of a product that skips the zeros of its left operand.

About half of what a ReLU gives is zero, and so is as much of its gradient. Each other element adds
its row of weights to a row of sums, in the dense product's order, so the result is the same.
"""

from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from refluid.backends.cpu.gemm.tile import Window, number_at, window
from refluid.backends.cpu.jit import Matrix, OutMatrix, allocating, helper, inlined
from refluid.backends.cpu.matrices import even_step
from refluid.backends.cpu.pointwise.calling import Epilogue, finish
from refluid.backends.cpu.simd import (
    FLOATS,
    LANES,
    call,
    fetch,
    load,
    splat,
    store_at,
    total,
    vector_at,
    where_greater,
)

_WIDTH = 4 * LANES  # of the sums that a row holds in registers
_DEPTH = min(64, 6144 // _WIDTH)  # of weights that stay in the first-level cache; a mask's bits
_HEIGHT = 256  # rows that pass over them, at most
_FEWEST_ROWS = 16  # that pay for checking the weights
# Each multiplication here needs a load of its own. With 16 lanes it pays up to 0.75; the
# others leave a margin for processors that load more slowly than they multiply.
_MOST_FILLED = {8: 0.4, 16: 0.62, 32: 0.55}[LANES]
_SAMPLES = 5  # rows
_NO_BIAS = np.zeros((1, _WIDTH), np.float32)
Masks = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]
_WORD = ir.IntType(64)


@intrinsic
def _nonzero_lanes(_: Any, vector: Any) -> Any:
    """A bit for each lane that is not zero."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.fcmp_unordered("!=", arguments[0], FLOATS(None))
        return builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), _WORD)

    return types.int64(vector), lower


@intrinsic
def _lowest_bit(_: Any, mask: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call(builder, "llvm.cttz.i64", _WORD, arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), lower


@inlined
def _lowest(count: int) -> int:
    """A mask of from 1 to 64 bits."""
    return (2 << count - 1) - 1


@helper
def _is_sparse(x: Matrix, width: int) -> bool:
    """Whether skipping is likely to pay, by a few rows. No result depends on the answer."""
    if len(x) < _FEWEST_ROWS or width < _WIDTH or not x.shape[1]:
        return False
    filled = splat(0)
    for sample in range(1, _SAMPLES + 1):
        for k in range(0, x.shape[1], LANES):
            value = load(x, sample * len(x) // (_SAMPLES + 1), k)
            filled += where_greater(value, 0, 1, where_greater(0, value, 1, 0))
    return total(filled) < _MOST_FILLED * _SAMPLES * x.shape[1]


@allocating
def nonzero_masks(x: Matrix, width: int) -> Masks:
    """[stretch of columns, row], or none if x is to be multiplied as it is."""
    stretches = (x.shape[1] + _DEPTH - 1) // _DEPTH if _is_sparse(x, width) else 0
    masks = np.empty((stretches, len(x)), np.int64)
    for row in range(len(x) if stretches else 0):
        for i in range(stretches):
            mask = 0
            for k in range(0, min(_DEPTH, x.shape[1] - i * _DEPTH), LANES):
                mask |= _nonzero_lanes(load(x, row, i * _DEPTH + k)) << k
            masks[i, row] = mask & _lowest(_DEPTH)
    return masks


@inlined
def _are_finite(weights: int, apart: int, depth: int) -> bool:
    """Zero times anything else is NaN, which must not be skipped."""
    a = b = c = d = splat(0)
    for at in range(weights, weights + 4 * LANES * depth, 4 * LANES):
        a, b = a + vector_at(at), b + vector_at(at + apart)
        c, d = c + vector_at(at + 2 * apart), d + vector_at(at + 3 * apart)
    return total(a + b + c + d) * 0 == 0


@inlined
def _add_row(x: int, mask: int, weights: int, apart: int, start: int, out: int) -> None:
    """out = start + x @ four panels, for the elements in the mask. These are addresses."""
    a, b = vector_at(start), vector_at(start + 4 * LANES)
    c, d = vector_at(start + 8 * LANES), vector_at(start + 12 * LANES)
    while mask:
        k = _lowest_bit(mask)
        mask &= mask - 1
        value, at = splat(number_at(x + 4 * k)), weights + 4 * LANES * k
        a, b = a + value * vector_at(at), b + value * vector_at(at + apart)
        c, d = c + value * vector_at(at + 2 * apart), d + value * vector_at(at + 3 * apart)
    store_at(out, a)
    store_at(out + 4 * LANES, b)
    store_at(out + 8 * LANES, c)
    store_at(out + 12 * LANES, d)


@helper
def add_sparse_block(
    x: Matrix,
    masks: Masks,
    weights: Window,
    first: bool,
    bias: Matrix,
    epilogue: Epilogue,
    out: OutMatrix,
    next_y: Window,
) -> int:
    """As the dense block, for as many columns as make whole fours of panels. Gives their number."""
    (height, depth), width, apart = x.shape, out.shape[1] // _WIDTH * _WIDTH, weights[1]
    tall, deep = even_step(height, _HEIGHT), _DEPTH
    for top in range(0, height if width else 0, tall):
        rows = min(tall, height - top)
        for left in range(0, width, _WIDTH):
            shift = window(bias, 0, left)[0] if len(bias) else window(_NO_BIAS, 0, 0)[0]
            for i in range(len(masks)):
                count = min(deep, depth - i * deep)
                panels = weights[0] + left // LANES * apart + i * deep * weights[2]
                forced = 0 if _are_finite(panels, apart, count) else _lowest(count)
                ahead = panels + deep * weights[2], apart, weights[2]
                if i + 1 == len(masks):
                    ahead = (weights[0] + (left // LANES + 4) * apart, apart, weights[2])
                    ahead = ahead if left + _WIDTH < width else next_y
                for row in range(rows):
                    if row < deep:
                        for panel in range(4):
                            fetch(ahead[0] + panel * ahead[1] + row * ahead[2])
                    source, target = window(x, top + row, i * deep), window(out, top + row, left)
                    start = shift if first and i == 0 else target[0]
                    _add_row(
                        source[0], masks[i, top + row] | forced, panels, apart, start, target[0]
                    )
        finish(epilogue, 0, 1, top, rows, 0, width)
    return width

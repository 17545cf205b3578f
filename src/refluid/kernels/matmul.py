"""The matrix product, with a bias and an activation, for any sizes and either operand transposed.

The right operand is cut into blocks that stay in the second-level cache while strips of the
left one pass over them. Weights are packed once, as `Packed`; any other matrix, block by block.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from refluid.kernels import pool
from refluid.kernels.activations import CODES, IDENTITY, activated
from refluid.kernels.jit import (
    Cube,
    Matrix,
    OutCube,
    OutMatrix,
    allocating,
    helper,
    inlined,
    kernel,
)
from refluid.kernels.simd import LANES, keep_alive, load, splat, store, transpose, vectors
from refluid.kernels.tile import ROWS, address_of, strip, window

_DEPTH = 256  # of a block, at most: a strip of the left operand stays in the first-level cache
CACHED = 72 * 1024 // LANES  # vectors in a block, at most
_WIDTH = 1024 // LANES  # panels in a block, at most

ABSENT = np.empty((0, 0), np.float32)  # to compiled code, a matrix that is not given has no rows
_NO_PANELS = np.empty((0, 0, LANES), np.float32)


class Packed(NamedTuple):
    """A matrix laid out for the right side of products."""

    panels: Cube
    shape: tuple[int, int]


def pack(matrix: Matrix, panels: OutCube | None = None) -> Packed:
    """Lay a matrix out as panels of LANES columns. Pass `matrix.T` for its transpose."""
    depth, width = matrix.shape
    shape = -(-width // LANES), depth, LANES
    panels = pool.aligned(*shape) if panels is None else panels.reshape(shape)
    _pack(_lined(matrix), len(panels), panels.reshape(-1, LANES))
    return Packed(panels, (depth, width))


def matmul(
    x: Matrix,
    y: Matrix | Packed,
    bias: Matrix | None = None,
    activation: str = "",
    out: OutMatrix | None = None,
) -> OutMatrix:
    """activation(x @ y + bias), on the pool. `out` may be some columns of a wider array."""
    (height, depth), width = x.shape, y.shape[1]
    out = np.empty((height, width), np.float32) if out is None else out
    threads = pool.shares(work := height * depth * width)
    count = threads * (work // (threads * pool.LONGEST) + 1)
    if count == 1 or out.shape != (height, width):
        multiply(x, y, bias, activation, out)
        return out
    if height > width:
        shares = [(x[s], y, bias, out[s]) for s in pool.spans(height, count, ROWS)]
    else:
        shares = [
            (x, _columns(y, s), None if bias is None else bias.reshape(width)[s], out[:, s])
            for s in pool.spans(width, count, LANES)
        ]
    pool.run([partial(multiply, x, y, b, activation, part) for x, y, b, part in shares], threads)
    return out


def multiply(
    x: Matrix, y: Matrix | Packed, bias: Matrix | None, activation: str, out: OutMatrix
) -> None:
    """`matmul` on this thread alone."""
    shift = ABSENT if bias is None else rows_of(bias.reshape(1, y.shape[1]))
    if out.shape[1] != y.shape[1]:
        raise ValueError("the shapes do not fit")
    if isinstance(y, Packed):
        product(rows_of(x), ABSENT, y.panels, shift, CODES[activation], out)
    elif bias is None and not activation and (x.strides[1] != 4 or len(x) <= ROWS):
        np.matmul(x, y, out=out)  # quicker on a transposed x, or too few rows to pack y for
    else:
        product(rows_of(x), _lined(y), _NO_PANELS, shift, CODES[activation], out)


def rows_of(matrix: Matrix) -> Matrix:
    """The matrix itself if each of its rows is contiguous, and otherwise such a copy."""
    contiguous = matrix.strides[1] == 4 or matrix.shape[1] == 1 or not matrix.size
    return matrix if contiguous else matrix.copy()


def _lined(matrix: Matrix) -> Matrix:
    """With contiguous rows or contiguous columns."""
    return matrix if 4 in matrix.strides else matrix.copy()


def _columns(y: Matrix | Packed, span: slice) -> Matrix | Packed:
    if isinstance(y, Packed):
        panels = y.panels[span.start // LANES : -(-span.stop // LANES)]
        return Packed(panels, (y.shape[0], span.stop - span.start))
    return y[:, span]


@helper
def _pack_block(y: Matrix, top: int, depth: int, left: int, count: int, room: OutMatrix) -> None:
    """`count` panels of y[top : top + depth, left:], each `depth` rows of `room`."""
    if y.strides[1] == 4:
        for k in range(depth):
            for p in range(count):
                vectors(room, p * depth)[k] = load(y, top + k, left + p * LANES)
        return
    columns, squares = y.T, depth // LANES * LANES
    for p in range(count):
        first, lanes = left + p * LANES, min(LANES, y.shape[1] - left - p * LANES)
        for k in range(0, squares, LANES):
            square = vectors(room, p * depth + k)
            for lane in range(LANES):
                square[lane] = load(columns, first + lane, top + k) if lane < lanes else splat(0)
            transpose(square)
        for k in range(squares, depth):
            vectors(room, p * depth)[k] = splat(0)
            for lane in range(lanes):
                room[p * depth + k, lane] = y[top + k, first + lane]


@kernel
def _pack(y: Matrix, count: int, room: OutMatrix) -> None:
    _pack_block(y, 0, len(y), 0, count, room)


@inlined
def even_step(size: int, most: int) -> int:
    """The step that crosses `size` in the fewest nearly equal steps of at most `most`."""
    steps = (size + most - 1) // most
    return (size + steps - 1) // steps if size else 1


@helper
def need_shape(matrix: Matrix, rows: int, width: int) -> None:
    """Refuse a matrix of another shape, or whose rows are not contiguous."""
    contiguous = matrix.strides[1] == 4 or width <= 1 or not rows
    if matrix.shape != (rows, width) or not contiguous:
        raise ValueError("the shapes do not fit")


@helper
def need_shape_if_given(matrix: Matrix, rows: int, width: int) -> None:
    """As `need_shape`, but a matrix without rows passes."""
    if len(matrix):
        need_shape(matrix, rows, width)


@allocating
def room_for(count: int, width: int) -> OutMatrix:
    """An uninitialised matrix of aligned rows, each padded to whole vectors."""
    width = (width + LANES - 1) // LANES * LANES
    buffer = np.empty(count * width + LANES, np.float32)
    start = -address_of(vectors(buffer, 0)) // 4 % LANES
    return buffer[start : start + count * width].reshape((count, width))


@kernel
def product(x: Matrix, y: Matrix, panels: Cube, bias: Matrix, code: int, out: OutMatrix) -> None:
    """out = activation(x @ y + bias). Either `y` or `panels` is empty, and `bias` may be."""
    (height, depth), width = x.shape, out.shape[1]
    need_shape(x, height, depth)
    need_shape(out, height, width)
    need_shape_if_given(bias, 1, width)
    packed = panels.shape == ((width + LANES - 1) // LANES, depth, LANES)
    if not packed and (len(panels) or y.shape != (depth, width)):
        raise ValueError("the shapes do not fit")
    work = room_for(_WIDTH + ROWS + (0 if packed else CACHED), LANES)
    shifts, edge, block = vectors(work, 0), vectors(work, _WIDTH), work[_WIDTH + ROWS :]
    sums = window(work, _WIDTH, 0)

    deep = even_step(depth, _DEPTH)
    fours = (width + 4 * LANES - 1) // (4 * LANES)  # the lowest tile takes four panels at once
    wide = 4 * LANES * even_step(fours, min(CACHED // deep, _WIDTH) // 4)
    for left in range(0, width, wide):
        right = min(left + wide, width)
        whole, count = (right - left) // LANES, (right - left + LANES - 1) // LANES
        for p in range(count):
            shifts[p] = load(bias, 0, left + p * LANES) if len(bias) else splat(0)
        for top in range(0, max(depth, 1), deep):
            size = min(deep, depth - top)
            weights = window(panels, left // LANES, top)
            if not packed:
                _pack_block(y, top, size, left, count, block)
                weights = window(block, 0, 0)[0], 4 * LANES * size, 4 * LANES
            row = 0
            while row < height:
                rows = even_step(height - row, ROWS)
                source, target = window(x, row, top), window(out, row, left)
                ahead = window(x, row + rows, top)
                start = target if top else (window(work, 0, 0)[0], 0, 4)
                strip(rows, size, whole, source, weights, start, target, ahead)
                if whole < count:  # a ragged last panel is summed on the side
                    column = left + whole * LANES
                    for r in range(rows):
                        edge[r] = load(out, row + r, column) if top else shifts[whole]
                    last = weights[0] + whole * weights[1], weights[1], weights[2]
                    strip(rows, size, 1, source, last, sums, sums, ahead)
                    for r in range(rows):
                        store(out, row + r, column, edge[r])
                if code != IDENTITY and top + size == depth:
                    for r in range(row, row + rows):
                        for column in range(left, right, LANES):
                            store(out, r, column, activated(code, load(out, r, column)))
                row += rows
    keep_alive(work)

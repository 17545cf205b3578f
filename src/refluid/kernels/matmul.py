"""The matrix product, with a bias and an activation, for any sizes and either operand transposed.

The right operand is cut into blocks that stay in the second-level cache while strips of the
left one pass over them. Weights are packed once, as `Packed`; any other matrix, block by block.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from refluid.kernels import pool
from refluid.kernels.activations import CODES, IDENTITY, activated
from refluid.kernels.jit import Cube, Matrix, OutCube, OutMatrix, helper, inlined, kernel
from refluid.kernels.simd import LANES, load, store, vectors
from refluid.kernels.tile import ROWS, strip, window

_DEPTH = 320  # of a block, at most: a strip of the left operand stays in the first-level cache
_BLOCK = 56 * 1024 // LANES  # vectors in a block, at most
_WIDTH = 1024 // LANES  # panels in a block, at most

_NO_MATRIX = np.empty((0, 0), np.float32)
_NO_PANELS = np.empty((0, 0, LANES), np.float32)
_scratch = pool.Scratch()


class Packed(NamedTuple):
    """A matrix laid out for the right side of products."""

    panels: Cube
    shape: tuple[int, int]


def pack(matrix: Matrix, panels: OutCube | None = None) -> Packed:
    """Lay a matrix out as panels of LANES columns. Pass `matrix.T` for its transpose."""
    depth, width = matrix.shape
    shape = -(-width // LANES), depth, LANES
    panels = pool.aligned(*shape) if panels is None else panels.reshape(shape)
    _pack(matrix, panels)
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
    count = pool.shares(height * depth * width)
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
    pool.run([partial(multiply, *operands, activation, part) for *operands, part in shares])
    return out


def multiply(
    x: Matrix, y: Matrix | Packed, bias: Matrix | None, activation: str, out: OutMatrix
) -> None:
    """`matmul` on this thread alone."""
    (height, depth), width = x.shape, y.shape[1]
    if y.shape[0] != depth or out.shape != (height, width) or rows_of(out) is not out:
        raise ValueError(f"{x.shape} times {y.shape} does not fit contiguous rows of {out.shape}")
    _product(
        x if 4 in x.strides else x.copy(),
        *((_NO_MATRIX, y.panels) if isinstance(y, Packed) else (y, _NO_PANELS)),
        _NO_MATRIX if bias is None else rows_of(bias.reshape(1, width)),
        CODES[activation],
        out,
        _scratch.take(_WIDTH + ROWS + _DEPTH + _BLOCK, LANES),
    )


def rows_of(matrix: Matrix) -> Matrix:
    """The matrix itself if each of its rows is contiguous, and otherwise such a copy."""
    contiguous = matrix.strides[1] == 4 or matrix.shape[1] == 1 or not matrix.size
    return matrix if contiguous else matrix.copy()


def _columns(y: Matrix | Packed, span: slice) -> Matrix | Packed:
    if isinstance(y, Packed):
        panels = y.panels[span.start // LANES : -(-span.stop // LANES)]
        return Packed(panels, (y.shape[0], span.stop - span.start))
    return y[:, span]


@helper
def _pack_panel(y: Matrix, top: int, left: int, panel: OutMatrix) -> None:
    if y.strides[1] == 4:
        for k in range(len(panel)):
            vectors(panel, k)[0] = load(y, top + k, left)
    else:
        for lane in range(LANES):
            inside = left + lane < y.shape[1]
            for k in range(len(panel)):
                panel[k, lane] = y[top + k, left + lane] if inside else np.float32(0)


@kernel
def _pack(y: Matrix, panels: OutCube) -> None:
    for p in range(len(panels)):
        _pack_panel(y, 0, p * LANES, panels[p])


@inlined
def even_step(size: int, most: int) -> int:
    """The step that crosses `size` in the fewest nearly equal steps of at most `most`."""
    steps = (size + most - 1) // most
    return (size + steps - 1) // steps if size else 1


@kernel
def _product(
    x: Matrix, y: Matrix, panels: Cube, bias: Matrix, code: int, out: OutMatrix, work: OutMatrix
) -> None:
    """Multiplies by `panels` or, if there are none, by `y`."""
    (height, width), depth = out.shape, x.shape[1]
    # The rows of `work` hold the bias, a ragged last panel, a turned strip and a packed block.
    edge, turned, block = _WIDTH, _WIDTH + ROWS, _WIDTH + ROWS + _DEPTH
    deep = even_step(depth, _DEPTH)
    wide = (
        LANES
        * 4
        * even_step((width + 4 * LANES - 1) // (4 * LANES), min(_BLOCK // deep, _WIDTH) // 4)
    )
    for left in range(0, width, wide):
        right = min(left + wide, width)
        whole, count = (right - left) // LANES, (right - left + LANES - 1) // LANES
        for p in range(count):
            vectors(work, p)[0] = load(bias, 0, left + p * LANES if len(bias) else 0)
        for top in range(0, max(depth, 1), deep):
            size = min(deep, depth - top)
            weights = window(panels, left // LANES, top)
            if not len(panels):
                for p in range(count):
                    _pack_panel(y, top, left + p * LANES, work[block + p * size :][:size])
                weights = window(work, block, 0)[0], 4 * LANES * size, 4 * LANES
            row = 0
            while row < height:
                rows = ROWS if height - row > 4 * ROWS else even_step(height - row, ROWS)
                source, target = window(x, row, top), window(out, row, left)
                if x.strides[1] != 4:
                    _pack_panel(x[row : row + rows].T, top, 0, work[turned : turned + size])
                    source = window(work, turned, 0)[0], 4, 4 * LANES
                start = target if top else (window(work, 0, 0)[0], 0, 4)
                strip(rows, size, whole, source, weights, start, target)
                if whole < count:
                    column, spare = left + whole * LANES, window(work, edge, 0)
                    for r in range(rows):
                        first = load(out, row + r, column) if top else vectors(work, whole)[0]
                        vectors(work, edge)[r] = first
                    last = weights[0] + whole * weights[1], weights[1], weights[2]
                    strip(rows, size, 1, source, last, spare, spare)
                    for r in range(rows):
                        store(out, row + r, column, vectors(work, edge)[r])
                if code != IDENTITY and top + size == depth:
                    for r in range(row, row + rows):
                        for column in range(left, right, LANES):
                            store(out, r, column, activated(code, load(out, r, column)))
                row += rows

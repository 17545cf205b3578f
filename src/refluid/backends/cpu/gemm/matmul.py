"""The matrix product, with a bias and an epilogue, for any sizes and either operand transposed.

The right operand is cut into blocks that stay in the second-level cache while strips of the
left one pass over them. Weights are packed once, as `Packed`; any other matrix, block by block.
With packed weights, a row's result has the same bits whichever other rows it is computed with.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.tile import (
    ROWS,
    TURN,
    Window,
    address_of,
    number_at,
    strip,
    transpose,
    window,
)
from refluid.backends.cpu.jit import (
    Cube,
    Matrix,
    OutCube,
    OutMatrix,
    allocating,
    helper,
    inlined,
    kernel,
)
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE, Epilogue, finish, shifted
from refluid.backends.cpu.simd import LANES, keep_alive, load, splat, store, total, vectors
from refluid.backends.cpu.target import REGISTER_LANES

_DEPTH = 512  # of a block, at most: a strip of the left operand stays in the first-level cache
CACHED = 72 * 1024 // LANES  # vectors in a block, at most
_WIDTH = 1024 // LANES  # panels in a block, at most
_FEW = 12 * ROWS  # on fewer rows, waiting for the weights takes a good part of the time
_FINISHED_AT_ONCE = 1024  # elements, at least, that a call of the epilogue takes
_NARROW = LANES // 5  # columns, up to which dot products beat a panel that is mostly padding

NO_MATRIX = np.empty((0, 0), np.float32)  # to compiled code, a matrix that is not given has no rows
_NO_PANELS = np.empty((0, 0, LANES), np.float32)


class Packed(NamedTuple):
    """A matrix laid out for the right side of products."""

    panels: Cube
    shape: tuple[int, int]
    product: Callable[..., None]  # the kernel that reads this layout


def pack(matrix: Matrix) -> Packed:
    """Lay a matrix out as panels of LANES columns. Pass `matrix.T` for its transpose."""
    depth, width = matrix.shape
    panels = pool.empty_aligned(-(-width // LANES), depth, LANES)
    _pack(_lined(matrix), panels.reshape(-1, LANES))
    return Packed(panels, (depth, width), product)


def matmul(
    x: Matrix,
    y: Matrix | Packed,
    bias: Matrix | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
    out: OutMatrix | None = None,
) -> OutMatrix:
    """x @ y + bias, on the pool. `out` may be some columns of a wider array."""
    (height, depth), width = x.shape, y.shape[1]
    out = np.empty((height, width), np.float32) if out is None else out
    if (work := height * depth * width) < 2 * pool.GRAIN:
        multiply(x, y, bias, epilogue, out)
    else:
        threads = pool.shares(work)
        pool.run(_tasks(x, y, bias, epilogue, out, threads), threads)
    return out


def multiplier(rows: int, y: Matrix | Packed) -> Callable[..., OutMatrix]:
    """`matmul` by y, of any array with so many rows. A small product skips its decisions."""
    (depth, width), work = y.shape, rows * y.shape[0] * y.shape[1]
    if not isinstance(y, Packed) or work >= 2 * pool.GRAIN:
        return lambda x, bias: matmul(x.reshape(rows, depth), y, bias)

    def at_once(x: Matrix, bias: Matrix | None) -> OutMatrix:
        x, out = np.ascontiguousarray(x).reshape(rows, depth), np.empty((rows, width), np.float32)
        shift = NO_MATRIX if bias is None else bias.ravel()[None]
        y.product(x, NO_MATRIX, y.panels, shift, NO_EPILOGUE, out)
        return out

    return at_once


def matmuls(*products: tuple[Matrix, Matrix | Packed, OutMatrix | None]) -> list[OutMatrix]:
    """Several (x, y, out), for which the threads meet only once. Put packed ones last."""
    works = [x.size * y.shape[1] for x, y, _ in products]
    outs, tasks, threads = [], [], pool.shares(sum(works))
    for (x, y, out), work in zip(products, works):
        outs.append(np.empty((len(x), y.shape[1]), np.float32) if out is None else out)
        # Cutting repeats some packing, so a small part of the whole stays in one piece.
        pieces = min(pool.shares(work), 2 * threads * work // (sum(works) + 1) + 1)
        tasks += _tasks(x, y, None, NO_EPILOGUE, outs[-1], pieces)
    pool.run(tasks, threads)
    return outs


def batched(x: Cube, y: Cube) -> OutCube:
    """x[i] @ y[i] for each i, on the pool."""
    if len(x) != len(y):
        raise ValueError("the shapes do not fit")
    out = np.empty((*x.shape[:2], y.shape[2]), np.float32)
    x, y = (each if 4 in each.strides[1:] else each.copy() for each in (x, y))
    parts = pool.tapering(len(x), work := out.size * x.shape[2])
    pool.run([partial(_batched, x[s], y[s], out[s]) for s in parts], pool.shares(work))
    return out


def _tasks(
    x: Matrix,
    y: Matrix | Packed,
    bias: Matrix | None,
    epilogue: Epilogue,
    out: OutMatrix,
    count: int,
) -> list[Callable[[], None]]:
    (height, width), work = out.shape, x.size * out.shape[1]
    count *= work // (count * pool.LONGEST) + 1
    if count == 1 or (len(x), y.shape[1]) != out.shape:
        return [partial(multiply, x, y, bias, epilogue, out)]
    if height < width:
        shares = [
            (x, columns_of(y, s), _part_of(bias, s), shifted(epilogue, 0, 0, s.start), out[:, s])
            for s in pool.spans(width, count, LANES)
        ]
    else:  # if y is not packed, each task packs all of it, so there are no more than need be
        is_packed = isinstance(y, Packed)
        spans = pool.tapering(height, work, ROWS) if is_packed else pool.spans(height, count, ROWS)
        shares = [(x[s], y, bias, shifted(epilogue, 0, s.start, 0), out[s]) for s in spans]
    return [partial(multiply, *share) for share in shares]


def _part_of(bias: Matrix | None, span: slice) -> Matrix | None:
    return None if bias is None else bias.ravel()[span]


def multiply(
    x: Matrix, y: Matrix | Packed, bias: Matrix | None, epilogue: Epilogue, out: OutMatrix
) -> None:
    """`matmul` on this thread alone."""
    shift = NO_MATRIX if bias is None else bias.ravel()[None]
    x = x if 4 in x.strides else x.copy()
    if out.shape[1] != y.shape[1]:
        raise ValueError("the shapes do not fit")
    if isinstance(y, Packed):
        y.product(x, NO_MATRIX, y.panels, shift, epilogue, out)
    elif bias is None and not epilogue[0] and min(out.shape) <= ROWS:
        np.matmul(x, y, out=out)  # an operand is used too few times to be worth packing
    else:
        product(x, _lined(y), _NO_PANELS, shift, epilogue, out)


def rows_of(matrix: Matrix) -> Matrix:
    """The matrix itself if each of its rows is contiguous, and otherwise such a copy."""
    contiguous = matrix.strides[1] == 4 or matrix.shape[1] == 1 or not matrix.size
    return matrix if contiguous else matrix.copy()


def _lined(matrix: Matrix) -> Matrix:
    """With contiguous rows or contiguous columns."""
    return matrix if 4 in matrix.strides else matrix.copy()


def columns_of(y: Any, span: slice) -> Any:
    """Some columns of a matrix. If it is `Packed`, they must start on a panel."""
    if isinstance(y, Packed):
        panels = y.panels[span.start // LANES : -(-span.stop // LANES)]
        return Packed(panels, (y.shape[0], span.stop - span.start), y.product)
    return y[:, span]


@helper
def _copy_columns(source: Matrix, target: OutMatrix) -> None:
    """Copy a matrix whose columns are contiguous into the corner of one whose rows are."""
    (height, width), side, columns = source.shape, REGISTER_LANES, source.T
    bottom, right = height // side * side, width // side * side
    for left in range(0, right, LANES):  # whole cache lines of the target at a time
        for row in range(0, bottom, side):
            for column in range(left, min(left + LANES, right), side):
                transpose(window(columns, column, row), window(target, row, column))
    for row in range(0 if right < width else bottom, height):
        for column in range(right if row < bottom else 0, width):
            target[row, column] = source[row, column]


@helper
def _pack_block(y: Matrix, buffer: OutMatrix) -> None:
    """The panels of y, one after another."""
    depth, width = y.shape
    if y.strides[1] == 4:
        for top in range(0, depth, 8):  # a few rows at a time, so that both sides run in order
            for left in range(0, width, LANES):
                panel = vectors(buffer, left // LANES * depth)
                for k in range(top, min(top + 8, depth)):
                    panel[k] = load(y, k, left)
        return
    for k in range(depth if width % LANES else 0):
        vectors(buffer, width // LANES * depth)[k] = splat(0)
    for left in range(0, width, LANES):
        _copy_columns(y[:, left : left + LANES], buffer[left // LANES * depth :])


@kernel
def _pack(y: Matrix, buffer: OutMatrix) -> None:
    _pack_block(y, buffer)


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
def scratch_buffer(count: int, width: int) -> OutMatrix:
    """An uninitialised matrix of aligned rows, each padded to whole vectors."""
    width = (width + LANES - 1) // LANES * LANES
    buffer = np.empty(count * width + LANES, np.float32)
    start = -address_of(vectors(buffer, 0)) // 4 % LANES
    return buffer[start : start + count * width].reshape((count, width))


@kernel
def product(
    x: Matrix, y: Matrix, panels: Cube, bias: Matrix, epilogue: Epilogue, out: OutMatrix
) -> None:
    """out = x @ y + bias. Either `y` or `panels` is empty, and `bias` may be.

    The rows or the columns of x are contiguous, and so are those of y.
    """
    (height, depth), width = x.shape, out.shape[1]
    by_columns = x.strides[0] == 4 and x.strides[1] != 4
    if not by_columns:
        need_shape(x, height, depth)
    need_shape(out, height, width)
    need_shape_if_given(bias, 1, width)
    packed = panels.shape == ((width + LANES - 1) // LANES, depth, LANES)
    if not packed and (len(panels) or y.shape != (depth, width)):
        raise ValueError("the shapes do not fit")

    deep, most = even_step(depth, _DEPTH), CACHED
    if by_columns:  # a copy of x shares the cache
        deep, most = even_step(depth, _DEPTH * 3 // 8), CACHED // 2
    elif packed and (TURN - 1) * ROWS < height < _FEW:
        most = 4 * deep  # each small block is fetched during the one before
    fours = (width + 4 * LANES - 1) // (4 * LANES)  # the lowest tile takes four panels at once
    wide = 4 * LANES * even_step(fours, min(most // deep, _WIDTH) // 4)
    scratch, block = (
        scratch_buffer(2 + _NARROW, _WIDTH * LANES),
        scratch_buffer(0 if packed else most, LANES),
    )
    # An odd number of vectors in a row keeps the rows out of each other's places in the cache.
    copy = scratch_buffer(height if by_columns else 0, ((deep + LANES - 1) // LANES | 1) * LANES)
    for top in range(0, max(depth, 1), deep):
        part = x[:, top : top + deep]
        if by_columns:
            _copy_columns(part, copy)
            part = copy[:, : part.shape[1]]
        function = epilogue[0] if top + deep >= depth else 0
        for left in range(0, width, wide):
            next_top, next_left = (top, left + wide) if left + wide < width else (top + deep, 0)
            weights = window(panels, left // LANES, top)
            next_y = window(panels, next_left // LANES, next_top)
            if not packed:
                _pack_block(y[top : top + deep, left : left + wide], block)
                weights = window(block, 0, 0)[0], 4 * LANES * part.shape[1], 4 * LANES
                next_y = window(y, next_top, next_left)[0], LANES * y.strides[1], y.strides[0]
            next_x = window(part, ROWS, 0)
            if by_columns and next_top > top:
                next_x = window(x, 0, next_top)
            shift, target = bias[:, left : left + wide], out[:, left : left + wide]
            last = function, epilogue[1], epilogue[2], epilogue[3], epilogue[4] + left
            _add_block(part, weights, top == 0, shift, last, target, next_x, next_y, scratch)
    keep_alive(block)


@kernel
def _batched(x: Cube, y: Cube, out: OutCube) -> None:
    for i in range(len(out)):
        product(x[i], y[i], y[:0], x[i, :0], NO_EPILOGUE, out[i])


@helper
def _add_block(
    x: Matrix,
    weights: Window,
    first: bool,
    bias: Matrix,
    epilogue: Epilogue,
    out: OutMatrix,
    next_x: Window,
    next_y: Window,
    scratch: OutMatrix,
) -> None:
    """out = x @ weights + (bias if this is the `first` block, and otherwise out)

    Meanwhile each strip fetches its rows of `next_x`, except the last few, which fetch `next_y`.
    """
    (height, depth), width = x.shape, out.shape[1]
    whole, ragged, left = width // LANES, width % LANES, width // LANES * LANES
    last = weights[0] + whole * weights[1], weights[1], weights[2]
    shifts, edge, columns = vectors(scratch, 0), vectors(scratch, 1), scratch[2:, :depth]
    for p in range(whole + (ragged > 0)):
        shifts[p] = load(bias, 0, p * LANES) if len(bias) else splat(0)
    for column in range(ragged if ragged <= _NARROW else 0):
        for k in range(depth):
            columns[column, k] = number_at(last[0] + 4 * (k * LANES + column))
    strips, row, finished = (height + ROWS - 1) // ROWS, 0, 0
    for turn in range(strips):
        rows = (height + turn) // strips
        source, target = window(x, row, 0), window(out, row, 0)
        # A tile fetches one row of a strip or, if x is by columns, one column in each TURN.
        ahead = next_x[0] + row * next_x[1], max(next_x[1], next_x[2]), next_x[2]
        if 0 <= strips - TURN <= turn:
            ahead = next_y[0] + turn % TURN * next_y[2], next_y[1], next_y[2]
        start = (address_of(shifts), 0, 4) if first else target
        strip(rows, depth, whole, source, weights, start, target, ahead)
        if ragged > _NARROW:  # the last panel is summed on the side
            for r in range(rows):
                edge[r] = shifts[whole] if first else load(out, row + r, left)
            sums = address_of(edge), 4 * LANES, 4
            strip(rows, depth, 1, source, last, sums, sums, ahead)
            for r in range(rows):
                store(out, row + r, left, edge[r])
        for column in range(left, width if ragged <= _NARROW else left):
            for r in range(row, row + rows):
                dot = splat(0)
                for k in range(0, depth, LANES):
                    dot += load(x, r, k) * load(columns, column - left, k)
                out[r, column] = total(dot) + (scratch[0, column] if first else out[r, column])
        row += rows
        if (row - finished) * width >= _FINISHED_AT_ONCE or row == height:
            finish(epilogue, 0, 1, finished, row - finished, 0, width)
            finished = row

"""The compiled matrix product, for any sizes and either operand transposed.

The right operand is cut into blocks that stay in the second-level cache while strips of the
left one pass over them. It comes packed as panels, or is packed here, block by block.
"""

from refluid.backends.cpu.gemm.sparse import add_sparse_block, nonzero_masks
from refluid.backends.cpu.gemm.tile import (
    ROWS,
    TURN,
    Window,
    address_of,
    number_at,
    strip,
    window,
)
from refluid.backends.cpu.jit import (
    Cube,
    Matrix,
    OutCube,
    OutMatrix,
    Part,
    helper,
    inlined,
    kernel,
    portion,
)
from refluid.backends.cpu.matrices import (
    copy_columns,
    even_step,
    need_shape,
    need_shape_if_given,
    scratch_buffer,
)
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE, Epilogue, finish
from refluid.backends.cpu.pool import WHOLE
from refluid.backends.cpu.simd import (
    LANES,
    keep_alive,
    load,
    splat,
    store,
    total,
    vector_at,
    vectors,
)

_DEPTH = 512  # of a block, at most: a strip of the left operand stays in the first-level cache
CACHED = 72 * 1024 // LANES  # vectors in a block, at most
_WIDTH = 1024 // LANES  # panels in a block, at most
_FEW = 12 * ROWS  # on fewer rows, waiting for the weights takes a good part of the time
_FINISHED_AT_ONCE = 1024  # elements, at least, that a call of the epilogue takes
_NARROW = LANES // 5  # columns, up to which dot products beat a panel that is mostly padding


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
        copy_columns(y[:, left : left + LANES], buffer[left // LANES * depth :])


@kernel
def pack_panels(y: Matrix, buffer: OutMatrix, part: Part) -> None:
    own = portion(y.shape[1], part, LANES)
    _pack_block(y[:, own.start : own.stop], buffer[own.start // LANES * len(y) :])


@inlined
def own_block(out: Matrix, part: Part) -> tuple[int, int, int, int]:
    """A part's first row and column, and their ends.

    Rows are cut unless they are few, as the kernels before and after a product cut them too.
    """
    height, width = out.shape
    by_rows = height >= min(width, _FEW * part[1])
    rows = portion(height, part if by_rows else WHOLE, ROWS)
    columns = portion(width, WHOLE if by_rows else part, LANES)
    return rows.start, columns.start, rows.stop, columns.stop


@kernel
def product(
    x: Matrix, y: Matrix, panels: Cube, bias: Matrix, epilogue: Epilogue, out: OutMatrix, part: Part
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

    first_row, start, end_row, end = own_block(out, part)
    x, out, height = x[first_row:end_row], out[first_row:end_row], end_row - first_row
    deep, most = even_step(depth, _DEPTH), CACHED
    if by_columns:  # a copy of x shares the cache
        deep, most = even_step(depth, _DEPTH * 3 // 8), CACHED // 2
    elif packed and (TURN - 1) * ROWS < height < _FEW:
        most = 4 * deep  # each small block is fetched during the one before
    fours = (end - start + 4 * LANES - 1) // (4 * LANES)  # the lowest tile takes four panels
    wide = 4 * LANES * even_step(fours, min(most // deep, _WIDTH) // 4)
    scratch, block = (
        scratch_buffer(2 + _NARROW, _WIDTH * LANES),
        scratch_buffer(0 if packed else most, LANES),
    )
    # An odd number of vectors in a row keeps the rows out of each other's places in the cache.
    copy = scratch_buffer(height if by_columns else 0, ((deep + LANES - 1) // LANES | 1) * LANES)
    for top in range(0, max(depth, 1) if height and start < end else 0, deep):
        slab = x[:, top : top + deep]
        if by_columns:
            copy_columns(slab, copy)
            slab = copy[:, : slab.shape[1]]
        function = epilogue[0] if top + deep >= depth else 0
        masks = nonzero_masks(slab, end - start)
        for left in range(start, end, wide):
            right = min(left + wide, end)
            next_top, next_left = (top, right) if right < end else (top + deep, start)
            weights = window(panels, left // LANES, top)
            next_y = window(panels, next_left // LANES, next_top)
            if not packed:
                _pack_block(y[top : top + deep, left:right], block)
                weights = window(block, 0, 0)[0], 4 * LANES * slab.shape[1], 4 * LANES
                next_y = window(y, next_top, next_left)[0], LANES * y.strides[1], y.strides[0]
            next_x = window(slab, ROWS, 0)
            if by_columns and next_top > top:
                next_x = window(x, 0, next_top)
            last = function, epilogue[1], epilogue[2], epilogue[3] + first_row, epilogue[4] + left
            shift, target, done = bias[:, left:right], out[:, left:right], 0
            if len(masks):
                done = add_sparse_block(slab, masks, weights, top == 0, shift, last, target, next_y)
                weights = weights[0] + done // LANES * weights[1], weights[1], weights[2]
                last = function, last[1], last[2], last[3], last[4] + done
            if left + done < right:
                shift, target = shift[:, done:], target[:, done:]
                _add_block(slab, weights, top == 0, shift, last, target, next_x, next_y, scratch)
    keep_alive(block)


@kernel
def products(x: Cube, y: Cube, out: OutCube, part: Part) -> None:
    """out[i] = x[i] @ y[i]"""
    for i in portion(len(out), part, 1):
        product(x[i], y[i], y[:0], x[i, :0], NO_EPILOGUE, out[i], WHOLE)


@inlined
def _dot(x: Matrix, row: int, y: Matrix, other: int) -> float:
    """Of a row of each. Two sums take turns, so that neither waits for its last addition."""
    a, b, whole = window(x, row, 0)[0], window(y, other, 0)[0], x.shape[1] & -2 * LANES
    even = odd = splat(0)
    for at in range(0, 4 * whole, 8 * LANES):
        even += vector_at(a + at) * vector_at(b + at)
        odd += vector_at(a + at + 4 * LANES) * vector_at(b + at + 4 * LANES)
    for k in range(whole, x.shape[1], LANES):
        odd += load(x, row, k) * load(y, other, k)
    return total(even + odd)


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
                dot = _dot(x, r, columns, column - left)
                out[r, column] = dot + (scratch[0, column] if first else out[r, column])
        row += rows
        if (row - finished) * width >= _FINISHED_AT_ONCE or row == height:
            finish(epilogue, 0, 1, finished, row - finished, 0, width)
            finished = row

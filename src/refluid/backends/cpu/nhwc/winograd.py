"""A 3x3 convolution in a quarter of the multiplications: Winograd's F(4x4, 3x3).

A tile of 6x6 pixels is mixed into 36 parts. Each part is multiplied by its own mix of the filter,
and the 36 products are mixed into 4x4 pixels. The filter's mixes take four times its memory.
"""

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.conv.winograd import FILTER_MIX, LINES, PARTS
from refluid.backends.cpu.gemm.matmul import pack
from refluid.backends.cpu.gemm.product import product
from refluid.backends.cpu.gemm.tile import ROWS
from refluid.backends.cpu.jit import (
    Cube,
    Matrix,
    OutMatrix,
    Part,
    Row,
    helper,
    inlined,
    kernel,
    portion,
)
from refluid.backends.cpu.matrices import NO_MATRIX, need_shape, scratch_buffer
from refluid.backends.cpu.nhwc.geometry import Axis, check_pixels
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE, Epilogue, finish
from refluid.backends.cpu.pool import WHOLE
from refluid.backends.cpu.simd import LANES, Vectors, keep_alive, load, splat, store, vectors

_AREA = PARTS * PARTS
_BLOCK = 64 * 1024  # floats of mixed tiles and their products, unless that is too few tiles
_FEWEST_TILES = 4 * ROWS  # in a block, since each block reads all the weights


def mixed_filter(filter: np.ndarray) -> Cube:
    """[panel, part and channel, LANES]: for each part, a packed matrix [channel, filter]."""
    mixes = np.kron(FILTER_MIX, FILTER_MIX) @ filter.transpose(2, 3, 1, 0).reshape(9, -1)
    return pack(mixes.reshape(-1, len(filter))).panels


def convolve(
    image: Matrix,
    down: Axis,
    across: Axis,
    weights: Cube,
    bias: Row,
    epilogue: Epilogue,
    out: OutMatrix,
) -> None:
    check_pixels(image, down, across, out)
    (pixels, width), channels = out.shape, image.shape[1]
    tiles = pixels // (down[5] * across[5]) * -(-down[5] // LINES) * -(-across[5] // LINES)
    threads = min(pool.parts(work := tiles * _AREA * channels * width), pool.threads())
    blocks = max(tiles // max(_BLOCK // (_AREA * (channels + width)), _FEWEST_TILES), 1)
    across_columns = threads if blocks < threads else 1
    blocks -= blocks % (threads // across_columns)
    given = image, down, across, weights, bias[None], epilogue, out, tiles, across_columns
    pool.share(_convolve, work, *given, count=blocks * across_columns)


@inlined
def _mix_in(v: Vectors, at: int, step: int, out: Vectors, to: int, stride: int) -> None:
    a, b, c = v[at], v[at + step], v[at + 2 * step]
    d, e, f = v[at + 3 * step], v[at + 4 * step], v[at + 5 * step]
    even, odd, near, far = e - 4 * c, d - 4 * b, e - c, 2 * (d - b)
    out[to], out[to + 5 * stride] = 4 * a - 5 * c + e, 4 * b - 5 * d + f
    out[to + stride], out[to + 2 * stride] = even + odd, even - odd
    out[to + 3 * stride], out[to + 4 * stride] = near + far, near - far


@inlined
def _mix_out(v: Vectors, at: int, step: int, out: Vectors, to: int, stride: int) -> None:
    b, c, d, e = v[at + step], v[at + 2 * step], v[at + 3 * step], v[at + 4 * step]
    near_sum, near_gap, far_sum, far_gap = b + c, b - c, d + e, d - e
    first, last = v[at] + near_sum + far_sum, near_gap + 8 * far_gap + v[at + 5 * step]
    out[to], out[to + stride] = first, near_gap + 2 * far_gap
    out[to + 2 * stride], out[to + 3 * stride] = near_sum + 4 * far_sum, last


@inlined
def _corner(tile: int, down: Axis, across: Axis) -> tuple[int, int, int]:
    """A tile's image, and its first line and column in the result."""
    band, column = divmod(tile, (across[5] + LINES - 1) // LINES)
    number, line = divmod(band, (down[5] + LINES - 1) // LINES)
    return number, line * LINES, column * LINES


@helper
def _mix_tile(
    image: Matrix, down: Axis, across: Axis, tile: int, work: Vectors, parts: Vectors, stride: int
) -> None:
    number, top, left = _corner(tile, down, across)
    for c in range(0, image.shape[1], LANES):
        for i in range(PARTS):
            y = top - down[4] + i
            for j in range(PARTS):
                x = left - across[4] + j
                pixel = (number * down[0] + y) * across[0] + x
                is_inside = 0 <= y < down[0] and 0 <= x < across[0]
                work[i * PARTS + j] = load(image, pixel, c) if is_inside else splat(0)
            _mix_in(work, i * PARTS, 1, work, i * PARTS, 1)
        for j in range(PARTS):
            _mix_in(work, j, PARTS, parts, j * stride + c // LANES, PARTS * stride)


@kernel
def _convolve(
    image: Matrix,
    down: Axis,
    across: Axis,
    weights: Cube,
    bias: Matrix,
    epilogue: Epilogue,
    out: OutMatrix,
    tiles: int,
    across_columns: int,
    part: Part,
) -> None:
    """A block of tiles. So many parts share its columns."""
    need_shape(bias, 1, out.shape[1])
    block, share = divmod(part[0], across_columns)
    some = portion(tiles, (block, part[1] // across_columns), 1)
    own = portion(out.shape[1], (share, across_columns), LANES)
    weights = weights[own.start // LANES : (own.stop + LANES - 1) // LANES]
    bias, out = bias[:, own.start : own.stop], out[:, own.start : own.stop]
    channels, width, first, count = image.shape[1], out.shape[1], some.start, len(some)
    # A row holds one tile. Its odd number of vectors spreads the rows over the cache.
    deep, wide = (channels + LANES - 1) // LANES, (width + LANES - 1) // LANES
    parts = scratch_buffer(count, (_AREA * deep | 1) * LANES)
    products = scratch_buffer(count, (_AREA * wide | 1) * LANES)
    buffer = scratch_buffer(_AREA, LANES)
    work = vectors(buffer, 0)
    for row in range(count):
        _mix_tile(image, down, across, first + row, work, vectors(parts, row), deep)
    for mix in range(_AREA):
        x = parts[:, mix * deep * LANES :][:, :channels]
        panels = weights[:, mix * channels : (mix + 1) * channels]
        sums = products[:, mix * wide * LANES :][:, : wide * LANES]
        product(x, NO_MATRIX, panels, NO_MATRIX, NO_EPILOGUE, sums, WHOLE)
    for row in range(count):
        number, top, left = _corner(first + row, down, across)
        lines, columns = min(down[5] - top, LINES), min(across[5] - left, LINES)
        corner = (number * down[5] + top) * across[5] + left
        for c in range(0, width, LANES):
            for j in range(PARTS):
                _mix_out(
                    vectors(products, row), j * wide + c // LANES, PARTS * wide, work, j, PARTS
                )
            for i in range(lines):
                _mix_out(work, i * PARTS, 1, work, i * PARTS, 1)
                for j in range(columns):
                    store(
                        out, corner + i * across[5] + j, c, work[i * PARTS + j] + load(bias, 0, c)
                    )
        for i in range(lines):
            finish(epilogue, 0, 1, corner + i * across[5], columns, own.start, width)
    keep_alive(buffer)

"""The matrix product in 8 bits: weights are scaled by column once, and rows as they come."""

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm import matmul as float32
from refluid.backends.cpu.gemm.matmul import Packed
from refluid.backends.cpu.gemm.product import CACHED, own_block
from refluid.backends.cpu.gemm.tile import TURN, address_of, window
from refluid.backends.cpu.int8.instructions import HAS_VNNI, HIGHEST_EXACT_LEVEL
from refluid.backends.cpu.int8.tile import HEADER, ROWS, quantize, strip
from refluid.backends.cpu.jit import Cube, Matrix, OutMatrix, Part, allocating, kernel
from refluid.backends.cpu.matrices import even_step, need_shape, need_shape_if_given, scratch_buffer
from refluid.backends.cpu.pointwise.calling import Epilogue, finish
from refluid.backends.cpu.simd import LANES, keep_alive, load, splat, store, vectors

SHALLOWEST, NARROWEST = 32, 64  # a smaller matrix gains little, and so keeps all its digits
_DEEPEST = 1 << 16  # past this, a sum could overflow 32 bits
_HEIGHT = 128  # rows that are quantised at a time


def pack(matrix: Matrix, is_exact: bool = False) -> Packed:
    """A matrix that 8 bits do not suit is packed in float32.

    If `is_exact`, it will multiply only integers from -127 to 127, and is itself never rounded.
    """
    depth, width = matrix.shape
    if not (SHALLOWEST <= depth <= _DEEPEST and width >= NARROWEST):
        return float32.pack(matrix)
    largest = np.maximum(matrix.max(0), -matrix.min(0))
    if not np.isfinite(largest).all():
        return float32.pack(matrix)
    if not (HAS_VNNI or is_exact):
        pairs = matrix[:-1:2] + matrix[1::2]
        largest = np.maximum(largest, np.maximum(pairs.max(0), -pairs.min(0)))
    scales = np.ones_like(largest) if is_exact else np.maximum(largest, 1e-34) / 127
    weights = np.rint(matrix / scales)
    if is_exact and not (largest.max() <= 127 and (weights == matrix).all()):
        return float32.pack(matrix)

    count, fours = -(-width // LANES), -(-depth // 4)
    header, padded = np.zeros((2, count * LANES)), np.zeros((4 * fours, count * LANES), np.int8)
    header[:, :width], padded[:depth, :width] = (scales, scales * weights.sum(0)), weights
    panels = pool.empty_aligned(count, HEADER + fours, LANES)
    panels[:, :HEADER] = header.reshape(HEADER, count, LANES).swapaxes(0, 1)
    for i in range(4):
        steps = padded[i::4].reshape(fours, count, LANES).swapaxes(0, 1)
        panels.view(np.int8)[:, HEADER:, i::4] = steps
    return Packed(panels, (depth, width), _multiply, is_exact)


@allocating
def levels_buffer(rows: int, depth: int) -> OutMatrix:
    """For `quantize`. An odd number of vectors spreads the rows over the cache."""
    return scratch_buffer(rows, ((HEADER + depth // 4) // LANES + 2 | 1) * LANES)


@kernel
def _multiply(
    x: Matrix,
    is_exact: bool,
    panels: Cube,
    bias: Matrix,
    epilogue: Epilogue,
    out: OutMatrix,
    part: Part,
) -> None:
    (height, depth), width, fours = x.shape, out.shape[1], (x.shape[1] + 3) // 4
    need_shape(x, height, depth)
    need_shape(out, height, width)
    need_shape_if_given(bias, 1, width)
    if panels.shape != ((width + LANES - 1) // LANES, HEADER + fours, LANES):
        raise ValueError("the shapes do not fit")
    first_row, first_column, end_row, end = own_block(out, part)
    own_panels = range(first_column // LANES, (end + LANES - 1) // LANES)
    tall = even_step(end_row - first_row, _HEIGHT)
    wide = 4 * even_step((len(own_panels) + 3) // 4, max(CACHED // (8 * panels.shape[1]), 1))
    levels, scratch = levels_buffer(tall, depth), scratch_buffer(2, max(width, ROWS * LANES))
    shifts, edge = vectors(scratch, 0), vectors(scratch, 1)
    for p in own_panels:
        shifts[p] = load(bias, 0, p * LANES) if len(bias) else splat(0)
    for top in range(first_row, end_row, tall):
        bottom = min(top + tall, end_row)
        for skipped in (0, HIGHEST_EXACT_LEVEL):
            has_more = quantize(x[top:], bottom - top, is_exact, skipped, levels) and not skipped
            for first in range(own_panels.start, own_panels.stop, wide):
                left, right = first * LANES, min((first + wide) * LANES, end)
                last, own = right // LANES, window(panels, first, 0)
                coming = window(panels, first + wide, 0)
                for row in range(top, bottom, ROWS):
                    rows, source = min(ROWS, bottom - row), window(levels, row - top, 0)
                    target = window(out, row, left)
                    start = target if skipped else (address_of(shifts) + 4 * left, 0, 4)
                    # The strips take turns to fetch a part of the next block of weights.
                    ahead = coming[0] + row // ROWS % TURN * coming[2], coming[1], coming[2]
                    strip(rows, fours, last - first, source, own, start, target, ahead)
                    if right % LANES:  # the last panel is summed on the side
                        for r in range(rows):
                            edge[r] = load(out, row + r, last * LANES) if skipped else shifts[last]
                        sums = address_of(edge), 4 * LANES, 4
                        strip(rows, fours, 1, source, window(panels, last, 0), sums, sums, ahead)
                        for r in range(rows):
                            store(out, row + r, last * LANES, edge[r])
                    if not has_more:
                        finish(epilogue, 0, 1, row, rows, left, right - left)
            if not has_more:
                break
    keep_alive(levels)
    keep_alive(scratch)

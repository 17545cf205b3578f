"""Any convolution with one group as a product: the patches of some pixels, by packed weights."""

from functools import partial

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.matmul import Packed, columns_of, matmul
from refluid.backends.cpu.gemm.tile import ROWS, window
from refluid.backends.cpu.jit import Matrix, OutMatrix, Row, inlined, kernel
from refluid.backends.cpu.nhwc.geometry import Axis, check_pixels
from refluid.backends.cpu.pointwise.calling import Epilogue, shifted
from refluid.backends.cpu.simd import LANES, load, splat, store, store_at, vector_at

_BLOCK = 48 * 1024  # floats of patches, which stay in the second-level cache
_FEWEST_ROWS = 16 * ROWS  # in a block, since each block reads all the weights


def as_matrix(filter: np.ndarray) -> Matrix:
    """[filter, channel, line, column] with a column for each filter, in the order of a patch."""
    return filter.transpose(0, 2, 3, 1).reshape(len(filter), -1).T


def convolve(
    image: Matrix,
    down: Axis,
    across: Axis,
    weights: Packed,
    bias: Row,
    epilogue: Epilogue,
    out: OutMatrix,
) -> None:
    check_pixels(image, down, across, out)
    (height, width), depth = out.shape, down[1] * across[1] * image.shape[1]
    if all(a[1:3] == (1, 1) and a[0] == a[5] for a in (down, across)):  # a pixel is its own patch
        matmul(image, weights, bias, epilogue, out)
        return
    lines = image.reshape(-1, across[0] * image.shape[1])

    tall = min(max(_BLOCK // depth // ROWS * ROWS, _FEWEST_ROWS), height)

    def task(rows: slice, columns: slice) -> None:
        panels, _, product, option = columns_of(weights, columns)
        buffer, shift = (
            pool.empty_aligned(tall, (depth // LANES + 2 | 1) * LANES),
            bias[None, columns],
        )
        for block in pool.spans(rows.stop - rows.start, -(-(rows.stop - rows.start) // tall), ROWS):
            top, patches = rows.start + block.start, buffer[: block.stop - block.start]
            gather(lines, down, across, top, patches)
            own, target = (
                shifted(epilogue, 0, top, columns.start),
                out[top : top + len(patches), columns],
            )
            product(patches[:, :depth], option, panels, shift, own, target, pool.WHOLE)

    # With few pixels the weights are the larger operand, so threads share those out instead.
    threads = pool.shares(work := out.size * depth)
    if height < width:
        tasks = [partial(task, slice(0, height), s) for s in pool.spans(width, threads, LANES)]
    else:
        tasks = [partial(task, s, slice(0, width)) for s in pool.tapering(height, work, ROWS)]
    pool.run(tasks, threads)


@inlined
def _copy(source: int, target: int, count: int) -> None:
    """At least LANES floats between two addresses. The last vector overlaps the one before."""
    last = 4 * (count - LANES)
    for at in range(0, last, 4 * LANES):
        store_at(target + at, vector_at(source + at))
    store_at(target + last, vector_at(source + last))


@kernel
def gather(lines: Matrix, down: Axis, across: Axis, first: int, patches: OutMatrix) -> None:
    """Whole vectors run over the end of each run of taps, but before the next is written."""
    height, kernel_height, stride_down, dilation_down, top, out_height = down
    width, kernel_width, stride, dilation, left, out_width = across
    channels, run = lines.shape[1] // width, kernel_width if dilation == 1 else 1
    for out_line in range(first // out_width, (first + len(patches) - 1) // out_width + 1):
        (image, y), origin = divmod(out_line, out_height), out_line * out_width - first
        for ky in range(kernel_height):
            line = y * stride_down - top + ky * dilation_down
            source, is_inside = image * height + line, 0 <= line < height
            for kx in range(0, kernel_width, run):
                at, length = (ky * kernel_width + kx) * channels, run * channels
                for row in range(max(origin, 0), min(origin + out_width, len(patches))):
                    column = (row - origin) * stride - left + kx * dilation
                    if is_inside and 0 <= column <= width - run:
                        if length < LANES:
                            store(patches, row, at, load(lines, source, column * channels))
                        else:
                            taps = window(lines, source, column * channels)[0]
                            _copy(taps, window(patches, row, at)[0], length)
                        continue
                    start = min(max(-column, 0), run) * channels
                    stop = min(width - column, run) * channels if is_inside else 0
                    for i in range(0, start, LANES):
                        store(patches, row, at + i, splat(0))
                    for i in range(start, stop, LANES):
                        store(patches, row, at + i, load(lines, source, column * channels + i))
                    for i in range(max(start, stop), length, LANES):
                        store(patches, row, at + i, splat(0))


@kernel
def scatter(patches: Matrix, down: Axis, across: Axis, first: int, lines: OutMatrix) -> None:
    """The adjoint of `gather`: add each patch to the pixels that it stands for."""
    height, kernel_height, stride_down, dilation_down, top, out_height = down
    width, kernel_width, stride, dilation, left, out_width = across
    channels, run = lines.shape[1] // width, kernel_width if dilation == 1 else 1
    for row in range(len(patches)):
        (image, y), x = divmod((first + row) // out_width, out_height), (first + row) % out_width
        for ky in range(kernel_height):
            line = y * stride_down - top + ky * dilation_down
            for kx in range(0, kernel_width if 0 <= line < height else 0, run):
                column, at = x * stride - left + kx * dilation, (ky * kernel_width + kx) * channels
                start, stop = max(-column, 0) * channels, min(width - column, run) * channels
                taps = patches[:, : at + max(stop, 0)]  # a vector that runs over its end adds zeros
                for i in range(start, stop, LANES):
                    j, k = image * height + line, column * channels + i
                    store(lines, j, k, load(lines, j, k) + load(taps, row, at + i))

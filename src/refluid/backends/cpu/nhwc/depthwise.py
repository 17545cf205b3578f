"""Depthwise convolution, a vector of channels at a time."""

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.tile import window
from refluid.backends.cpu.jit import Matrix, OutMatrix, Part, Row, kernel, portion
from refluid.backends.cpu.matrices import need_shape
from refluid.backends.cpu.nhwc.geometry import Axis, check_pixels
from refluid.backends.cpu.pointwise.calling import Epilogue, finish
from refluid.backends.cpu.simd import LANES, keep_alive, load, store, vector_at

_COST = 4  # multiply-adds of a product that take as long as one here


def as_matrix(filter: np.ndarray) -> Matrix:
    """[channel, 1, line, column] with a row for each tap."""
    matrix = pool.empty_aligned(filter[0].size, len(filter))
    matrix[:] = filter.reshape(len(filter), -1).T
    return matrix


def convolve(
    image: Matrix,
    down: Axis,
    across: Axis,
    weights: Matrix,
    bias: Row,
    epilogue: Epilogue,
    out: OutMatrix,
) -> None:
    check_pixels(image, down, across, out)
    image, weights = _with_slack(image), _with_slack(weights)
    work = out.size * len(weights) * _COST
    pool.share(_convolve, work, image, down, across, weights, bias[None], epilogue, out)


@kernel
def _convolve(
    image: Matrix,
    down: Axis,
    across: Axis,
    weights: Matrix,
    bias: Matrix,
    epilogue: Epilogue,
    out: OutMatrix,
    part: Part,
) -> None:
    """Some lines of the result, counted through the batch.

    Four pixels share each weight. A table has the address of what each tap reads for each of them,
    which in the padding is that of some zeros.
    """
    width, kernel_width, stride, dilation, left, out_width = across
    channels, (start, pitch, _) = image.shape[1], window(image, 0, 0)
    need_shape(weights, down[1] * kernel_width, channels)
    need_shape(bias, 1, channels)
    need_shape(out, len(out), channels)
    zeros, table = (
        np.zeros((1, channels + LANES), np.float32),
        np.empty((len(weights), 4), np.int64),
    )
    outside = window(zeros, 0, 0)[0]
    for line in portion(len(out) // out_width, part, 1):
        number, y = divmod(line, down[5])
        top, lowest, highest = y * down[2] - down[4], 0, down[1]
        while lowest < highest and top + lowest * down[3] < 0:
            lowest += 1
        while lowest < highest and top + (highest - 1) * down[3] >= down[0]:
            highest -= 1
        first_tap, stop_tap = np.uint64(lowest * kernel_width), np.uint64(highest * kernel_width)
        for x in range(0, out_width, 4):
            for ky in range(lowest, highest):
                corner = start + (number * down[0] + top + ky * down[3]) * width * pitch
                for kx in range(kernel_width):
                    for i in range(4):
                        column = (x + i) * stride - left + kx * dilation
                        is_inside = np.uint64(column) < np.uint64(width)
                        address = corner + column * pitch if is_inside else outside
                        table[np.uint64(ky * kernel_width + kx), i] = address
            row, count = line * out_width + x, out_width - x
            for whole in range(0, channels, LANES):
                c = max(min(whole, channels - LANES), 0)  # the last vector overlaps the one before
                a = b = d = e = load(bias, 0, c)
                for tap in range(first_tap, stop_tap):
                    weight = vector_at(window(weights, np.int64(tap), 0)[0] + 4 * c)
                    a += weight * vector_at(table[tap, 0] + 4 * c)
                    b += weight * vector_at(table[tap, 1] + 4 * c)
                    d += weight * vector_at(table[tap, 2] + 4 * c)
                    e += weight * vector_at(table[tap, 3] + 4 * c)
                store(out, row, c, a)
                if count > 1:
                    store(out, row + 1, c, b)
                if count > 2:
                    store(out, row + 2, c, d)
                if count > 3:
                    store(out, row + 3, c, e)
        finish(epilogue, 0, 1, line * out_width, out_width, 0, channels)
    keep_alive(zeros)


def _with_slack(matrix: Matrix) -> Matrix:
    """If its rows are shorter than a vector, a copy past whose end one may be read."""
    if matrix.shape[1] >= LANES:
        return matrix
    padded = np.concatenate([matrix.ravel(), np.zeros(LANES, np.float32)])
    return padded[:-LANES].reshape(matrix.shape)

"""Depthwise convolution, a vector of channels at a time."""

from functools import partial

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.matmul import need_shape
from refluid.backends.cpu.jit import Matrix, OutMatrix, Row, inlined, kernel
from refluid.backends.cpu.nhwc.geometry import Axis, check_pixels
from refluid.backends.cpu.pointwise.calling import Epilogue, finish
from refluid.backends.cpu.simd import LANES, load, store

_COST = 4  # multiply-adds of a product that take as long as one here


def as_matrix(filter: np.ndarray) -> Matrix:
    """[channel, 1, line, column] with a row for each tap."""
    return np.ascontiguousarray(filter.reshape(len(filter), -1).T)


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
    task = partial(_convolve, image, down, across, weights, bias[None], epilogue, out)
    spans = pool.spans(len(out) // across[5], pool.shares(out.size * len(weights) * _COST))
    pool.run([partial(task, span.start, span.stop) for span in spans])


@inlined
def _taps_inside(axis: Axis, position: int) -> tuple[int, int, int]:
    """Where a window starts, and the range of its taps that fall on the image."""
    size, kernel, stride, dilation, before, _ = axis
    start = position * stride - before
    first, stop = 0, kernel
    while first < stop and start + first * dilation < 0:
        first += 1
    while first < stop and start + (stop - 1) * dilation >= size:
        stop -= 1
    return start, first, stop


@kernel
def _convolve(
    image: Matrix,
    down: Axis,
    across: Axis,
    weights: Matrix,
    bias: Matrix,
    epilogue: Epilogue,
    out: OutMatrix,
    first: int,
    stop: int,
) -> None:
    """The lines of the result from `first` to `stop`, counted through the batch."""
    width, kernel_width, stride, dilation, _, out_width = across
    channels = image.shape[1]
    need_shape(weights, down[1] * kernel_width, channels)
    need_shape(bias, 1, channels)
    need_shape(out, len(out), channels)
    for line in range(first, stop):
        number, y = divmod(line, down[5])
        top, first_y, stop_y = _taps_inside(down, y)
        x = 0
        while x < out_width:
            left, first_x, stop_x = _taps_inside(across, x)
            corner, row = (number * down[0] + top) * width + left, line * out_width + x
            last = left + 3 * stride + (kernel_width - 1) * dilation
            if left >= 0 and last < width and x + 4 <= out_width:  # four pixels share each weight
                for c in range(0, channels, LANES):
                    a = b = d = e = load(bias, 0, c)
                    for ky in range(first_y, stop_y):
                        for kx in range(kernel_width):
                            at = corner + ky * down[3] * width + kx * dilation
                            weight = load(weights, ky * kernel_width + kx, c)
                            a += weight * load(image, at, c)
                            b += weight * load(image, at + stride, c)
                            d += weight * load(image, at + 2 * stride, c)
                            e += weight * load(image, at + 3 * stride, c)
                    store(out, row, c, a)
                    store(out, row + 1, c, b)
                    store(out, row + 2, c, d)
                    store(out, row + 3, c, e)
                x += 4
            else:
                for c in range(0, channels, LANES):
                    a = load(bias, 0, c)
                    for ky in range(first_y, stop_y):
                        for kx in range(first_x, stop_x):
                            at = corner + ky * down[3] * width + kx * dilation
                            a += load(weights, ky * kernel_width + kx, c) * load(image, at, c)
                    store(out, row, c, a)
                x += 1
        finish(epilogue, 0, 1, line * out_width, out_width, 0, channels)

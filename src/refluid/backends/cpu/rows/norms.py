"""Batch and layer normalisation with their gradients, one set at a time while it is in the cache.

`load` pads a row with zeros, so deviations from the mean are multiplied by a row of ones.
"""

import math

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.jit import (
    Cube,
    Matrix,
    OutCube,
    OutMatrix,
    Part,
    Row,
    helper,
    inlined,
    kernel,
    portion,
)
from refluid.backends.cpu.simd import LANES, load, splat, store, total

COST = 32  # multiply-adds that take as long as one element


def _operands(shape: tuple[int, ...], *arrays: np.ndarray) -> list[np.ndarray]:
    """Contiguous, and refused unless each has just enough elements for the shape."""
    return [np.ascontiguousarray(array).reshape(shape) for array in arrays]


def rescale(x: Cube, scale: Row, bias: Row) -> OutCube:
    """x * scale + bias, for x [outer, channel, inner]."""
    (x,), y = _operands(x.shape, x), np.empty(x.shape, np.float32)
    given = np.stack(_operands(x.shape[1:2], scale, bias), 1)
    pool.share(_rescale, x.size * COST, x, given, y)
    return y


def batch_norm(x: Cube, scale: Row, bias: Row, epsilon: float) -> tuple[Row, Row, OutCube]:
    """Each channel's mean and variance, and the result, for x [outer, channel, inner]."""
    (x,), y = _operands(x.shape, x), np.empty(x.shape, np.float32)
    given, found = (
        np.stack(_operands(x.shape[1:2], scale, bias), 1),
        np.empty((x.shape[1], 2), np.float32),
    )
    ones = np.ones((1, x.shape[2]), np.float32)
    pool.share(_by_channel, x.size * COST, x, given, epsilon, ones, found, y)
    return found[:, 0].copy(), found[:, 1].copy(), y


def batch_norm_gradients(
    x: Cube, scale: Row, mean: Row, inverse: Row, d_y: Cube, moving: bool
) -> tuple[OutCube, Row, Row]:
    """Those of x, scale and bias. `moving` says that the mean and 1 / deviation depend on x."""
    (x, d_y), d_x = _operands(x.shape, x, d_y), np.empty(x.shape, np.float32)
    given = np.stack(_operands(x.shape[1:2], scale, mean, inverse), 1)
    found = np.empty((len(given), 2), np.float32)
    pool.share(_by_channel_backward, x.size * COST, x, d_y, given, moving, found, d_x)
    return d_x, found[:, 0].copy(), found[:, 1].copy()


def layer_norm(x: Matrix, scale: Row, bias: Row, epsilon: float) -> tuple[Row, Row, OutMatrix]:
    """Each row's mean and variance, and the result."""
    (x,), y = _operands(x.shape, x), np.empty(x.shape, np.float32)
    given = np.empty((3, x.shape[1]), np.float32)
    given[0], given[1], given[2] = 1, scale.ravel(), bias.ravel()
    found = np.empty((len(x), 2), np.float32)
    pool.share(_by_row, x.size * COST, x, given, epsilon, found, y)
    return found[:, 0].copy(), found[:, 1].copy(), y


def layer_norm_gradients(
    x: Matrix, scale: Row, mean: Row, inverse: Row, d_y: Matrix
) -> tuple[OutMatrix, Row, Row]:
    """Those of x, scale and bias."""
    (x, d_y), d_x = _operands(x.shape, x, d_y), np.empty(x.shape, np.float32)
    (gains,), given = (
        _operands((1, x.shape[1]), scale),
        np.stack(_operands(x.shape[:1], mean, inverse), 1),
    )
    sums = np.zeros((pool.parts(x.size * COST), 2, x.shape[1]), np.float32)
    pool.share(_by_row_backward, x.size * COST, x, d_y, gains, given, sums, d_x, count=len(sums))
    d_scale, d_bias = sums.sum(0)
    return d_x, d_scale.copy(), d_bias.copy()


@inlined
def _moments(x: Matrix, ones: Matrix) -> tuple[float, float]:
    """The mean and variance of all of x, from its deviations from the mean of its first row."""
    columns = range(0, x.shape[1], LANES)
    first = sums = squares = splat(0)
    for column in columns:
        first += load(x, 0, column)
    guess = np.float32(total(first) / x.shape[1])
    for row in range(len(x)):
        part = square = splat(0)  # summing rows apart keeps the rounding small
        for column in columns:
            deviation = load(x, row, column) - load(ones, 0, column) * guess
            part, square = part + deviation, square + deviation * deviation
        sums, squares = sums + part, squares + square
    error = total(sums) / x.size
    return guess + error, max(total(squares) / x.size - error * error, 0.0)


@helper
def _affine(x: Matrix, center: float, gain: float, shift: float, y: OutMatrix) -> None:
    for row in range(len(x)):
        for column in range(0, x.shape[1], LANES):
            store(y, row, column, (load(x, row, column) - center) * gain + shift)


@kernel
def _rescale(x: Cube, given: Matrix, y: OutCube, part: Part) -> None:
    for c in portion(len(given), part, 1):
        _affine(x[:, c], 0, given[c, 0], given[c, 1], y[:, c])


@kernel
def _by_channel(
    x: Cube, given: Matrix, epsilon: float, ones: Matrix, found: OutMatrix, y: OutCube, part: Part
) -> None:
    for c in portion(len(given), part, 1):
        mean, variance = found[c, 0], found[c, 1] = _moments(x[:, c], ones)
        _affine(x[:, c], mean, given[c, 0] / math.sqrt(variance + epsilon), given[c, 1], y[:, c])


@kernel
def _by_channel_backward(
    x: Cube, d_y: Cube, given: Matrix, moving: bool, found: OutMatrix, d_x: OutCube, part: Part
) -> None:
    columns = range(0, x.shape[2], LANES)
    for c in portion(len(given), part, 1):
        values, grads, out = x[:, c], d_y[:, c], d_x[:, c]
        scale, mean, inverse = given[c, 0], given[c, 1], given[c, 2]
        sums = products = splat(0)
        for row in range(len(x)):
            own = product = splat(0)
            for column in columns:
                grad = load(grads, row, column)
                own += grad
                product += grad * (load(values, row, column) - mean)
            sums, products = sums + own, products + product
        d_scale, d_bias = found[c, 0], found[c, 1] = total(products) * inverse, total(sums)
        gain, share = scale * inverse, -scale * inverse / values.size
        tilt, shift = share * d_scale * inverse, share * d_bias
        for row in range(len(x)):
            for column in columns:
                correction = (
                    (load(values, row, column) - mean) * tilt + shift if moving else splat(0)
                )
                store(out, row, column, load(grads, row, column) * gain + correction)


@kernel
def _by_row(
    x: Matrix, given: Matrix, epsilon: float, found: OutMatrix, y: OutMatrix, part: Part
) -> None:
    for row in portion(len(x), part, 1):
        mean, variance = found[row, 0], found[row, 1] = _moments(x[row : row + 1], given)
        inverse = 1 / math.sqrt(variance + epsilon)
        for column in range(0, x.shape[1], LANES):
            standard = (load(x, row, column) - mean) * inverse
            store(y, row, column, standard * load(given, 1, column) + load(given, 2, column))


@kernel
def _by_row_backward(
    x: Matrix,
    d_y: Matrix,
    scale: Matrix,
    given: Matrix,
    by_part: OutCube,
    d_x: OutMatrix,
    part: Part,
) -> None:
    width, sums = x.shape[1], by_part[part[0]]
    for row in portion(len(x), part, 1):
        mean, inverse = given[row, 0], given[row, 1]
        grads = products = splat(0)
        for column in range(0, width, LANES):
            standard, grad = (load(x, row, column) - mean) * inverse, load(d_y, row, column)
            store(sums, 0, column, load(sums, 0, column) + grad * standard)
            store(sums, 1, column, load(sums, 1, column) + grad)
            grad *= load(scale, 0, column)
            grads, products = grads + grad, products + grad * standard
        shift, tilt = total(grads) / width, total(products) / width * inverse
        for column in range(0, width, LANES):
            grad = load(d_y, row, column) * load(scale, 0, column)
            store(d_x, row, column, (grad - shift - (load(x, row, column) - mean) * tilt) * inverse)

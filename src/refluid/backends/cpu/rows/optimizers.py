"""One step of SGD, momentum and Adam, in a single pass over contiguous arrays of one shape."""

from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.jit import Indices, Matrix, OutMatrix, Part, inlined, kernel, portion
from refluid.backends.cpu.simd import (
    LANES,
    PAGE,
    Vector,
    fetch_ahead,
    load,
    splat,
    sqrt,
    store,
    where_greater,
)

_AHEAD = 16  # sparse rows between asking the cache for one and updating it
_WORK = 40  # multiply-adds that take as long as updating one element

# State that only decays would end among the denormal numbers, which are many times slower.
_LEAST_MEAN, _LEAST_SQUARE = 1e-30, 1e-36


def sgd(param: OutMatrix, grad: Matrix, rate: float) -> None:
    _by_elements(_sgd, [param, grad], rate)


def momentum(
    param: OutMatrix, grad: Matrix, velocity: OutMatrix, rate: float, mu: float, nesterov: bool
) -> None:
    _by_elements(_momentum, [param, grad, velocity], rate, mu, nesterov)


def adam(
    param: OutMatrix, grad: Matrix, mean: OutMatrix, square: OutMatrix, *numbers: float
) -> None:
    """The numbers are the rate, beta1, beta2 and epsilon."""
    _by_elements(_adam, [param, grad, mean, square], *numbers)


def sparse_sgd(param: OutMatrix, rows: Indices, values: Matrix, rate: float) -> None:
    """`values[i]` is a gradient for `param[rows[i]]`. Rows may repeat."""
    table, values = _tables(param, rows, values)
    _sparse_sgd(table, rows, values, rate)


def sparse_adam(
    param: OutMatrix,
    rows: Indices,
    values: Matrix,
    mean: OutMatrix,
    square: OutMatrix,
    lazy: bool,
    *numbers: float,
) -> None:
    """Adam from a sparse gradient. The other rows have a gradient of zero, unless `lazy`."""
    table, values = _tables(param, rows, values)
    (height, width), order = table.shape, np.argsort(rows, kind="stable")
    rows, flat = rows[order], [array.reshape(1, table.size) for array in (param, mean, square)]

    def update(span: slice) -> None:
        first, end = rows.searchsorted([span.start, span.stop])
        part = [each[:, span.start * width : span.stop * width] for each in flat]
        _sparse_adam(*part, rows[first:end] - span.start, order[first:end], values, lazy, *numbers)

    count = pool.shares((values.size if lazy else table.size) * _WORK)
    pool.run([partial(update, span) for span in pool.spans(height, count)])


def _by_elements(update: Any, arrays: list[Matrix], *numbers: float) -> None:
    size = arrays[0].size
    pool.share(update, size * _WORK, *[array.reshape(1, size) for array in arrays], *numbers)


def _tables(param: OutMatrix, rows: Indices, values: Matrix) -> tuple[OutMatrix, Matrix]:
    if len(rows) and not 0 <= rows.min() <= rows.max() < len(param):
        raise IndexError(f"the rows {rows.min()} to {rows.max()} are not all below {len(param)}")
    table = param.reshape(len(param), -1)
    return table, np.ascontiguousarray(values).reshape(len(rows), table.shape[1])


@inlined
def _flushed(x: Vector) -> Vector:
    return where_greater(_LEAST_MEAN, where_greater(x, 0.0, x, 0.0 - x), 0.0, x)


@kernel
def _sgd(param: OutMatrix, grad: Matrix, rate: float, part: Part) -> None:
    for i in portion(param.shape[1], part, LANES):
        store(param, 0, i, load(param, 0, i) - rate * load(grad, 0, i))


@kernel
def _sparse_sgd(param: OutMatrix, rows: Indices, values: Matrix, rate: float) -> None:
    whole = param.shape[1] // LANES * LANES
    for entry, row in enumerate(rows):
        fetch_ahead((param,), rows[min(entry + _AHEAD, len(rows) - 1)], -PAGE // 4)
        for i in range(0, whole, LANES):
            store(param, row, i, load(param, row, i) - rate * load(values, entry, i))
        for i in range(whole, param.shape[1]):  # rows repeat, and a masked store is slow to reread
            param[row, i] -= rate * values[entry, i]


@kernel
def _momentum(
    param: OutMatrix,
    grad: Matrix,
    velocity: OutMatrix,
    rate: float,
    mu: float,
    nesterov: bool,
    part: Part,
) -> None:
    for i in portion(param.shape[1], part, LANES):
        g = load(grad, 0, i)
        v = _flushed(mu * load(velocity, 0, i) + g)
        store(velocity, 0, i, v)
        store(param, 0, i, load(param, 0, i) - rate * (g + mu * v if nesterov else v))


@inlined
def _adam_at(
    param: OutMatrix,
    mean: OutMatrix,
    square: OutMatrix,
    i: int,
    g: Vector,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    m = _flushed(beta1 * load(mean, 0, i) + (splat(1) - beta1) * g)
    s = beta2 * load(square, 0, i) + (splat(1) - beta2) * g * g
    s = where_greater(_LEAST_SQUARE, s, 0.0, s)
    store(mean, 0, i, m)
    store(square, 0, i, s)
    store(param, 0, i, load(param, 0, i) - rate * (m / (sqrt(s) + epsilon)))


@kernel
def _adam(
    param: OutMatrix,
    grad: Matrix,
    mean: OutMatrix,
    square: OutMatrix,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    part: Part,
) -> None:
    for i in portion(param.shape[1], part, LANES):
        _adam_at(param, mean, square, i, load(grad, 0, i), rate, beta1, beta2, epsilon)


@kernel
def _sparse_adam(
    param: OutMatrix,
    mean: OutMatrix,
    square: OutMatrix,
    rows: Indices,
    order: Indices,
    values: Matrix,
    lazy: bool,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """The tables are flat. `rows` ascends, and `values[order[k]]` belongs to `rows[k]`."""
    width, done, first = values.shape[1], 0, 0
    while done < param.shape[1]:
        # A stretch without a gradient, and then one row with one, if there is any left.
        start = rows[first] * width if first < len(rows) else param.shape[1]
        p, m, s = param[:, :start], mean[:, :start], square[:, :start]
        for i in range(start if lazy else done, start, LANES):
            _adam_at(p, m, s, i, splat(0), rate, beta1, beta2, epsilon)
        end, done = first, start + width
        while end < len(rows) and rows[end] == rows[first]:
            end += 1
        p, m, s = param[:, :done], mean[:, :done], square[:, :done]
        for i in range(0, width if end > first else 0, LANES):
            g = splat(0)
            for k in range(first, end):
                g += load(values, order[k], i)
            _adam_at(p, m, s, start + i, g, rate, beta1, beta2, epsilon)
        first = end

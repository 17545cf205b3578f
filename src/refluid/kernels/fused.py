"""A sum or product of two matrices and an activation, and their gradients, each in one pass."""

from functools import partial, reduce
from typing import Annotated, NamedTuple

import numpy as np
from numba import types

from refluid.kernels import pool
from refluid.kernels.activations import CODES, RELU, activated, slope
from refluid.kernels.jit import Matrix, OutMatrix, inlined, kernel
from refluid.kernels.simd import LANES, fetch_ahead, load, store

COST = 16  # multiply-adds that take as long as one element

Form = Annotated[tuple[int, int, int], types.UniTuple(types.int64, 3)]
# This has so little arithmetic that choosing it anew for each vector would add a quarter.
_RELU_OF_SUM = 0, 1, RELU


class Formula(NamedTuple):
    """`f(x op y)` if `unary_last`, else `x op f(y)`, where f is `scale` times an activation."""

    product: bool
    unary_last: bool
    activation: str
    scale: float

    @property
    def arguments(self) -> tuple[Form, float]:
        return (int(self.product), int(self.unary_last), CODES[self.activation]), self.scale


def forward(formula: Formula, x: Matrix, y: Matrix, keep: bool) -> tuple[OutMatrix, OutMatrix]:
    """The result and, if asked to `keep` it, `x op y`.

    y is as large as x, or one row that goes with each of x's. All rows are contiguous.
    """
    out, inner = (np.empty((rows, x.shape[1]), np.float32) for rows in (len(x), len(x) * keep))
    task = partial(_forward, *formula.arguments)
    pool.run([partial(task, x[s], part, out[s], inner[s]) for s, part in _cut(x, y)])
    return out, inner


def backward(
    formula: Formula, x: Matrix, y: Matrix, out: Matrix, d_out: Matrix
) -> tuple[OutMatrix, OutMatrix]:
    """The gradients of x and y."""
    if not x.shape == out.shape == d_out.shape:
        raise ValueError("the shapes do not fit")
    shares, whole = _cut(x, y), len(y) == len(x)
    d_x = np.empty(x.shape, np.float32)
    d_y = np.zeros((len(y) if whole else len(shares), y.shape[1]), np.float32)
    task = partial(_backward, *formula.arguments)
    pool.run(
        [
            partial(
                task, x[s], part, out[s], d_out[s], d_x[s], d_y[s if whole else slice(i, i + 1)]
            )
            for i, (s, part) in enumerate(shares)
        ]
    )
    return d_x, d_y if whole else reduce(np.add, d_y)[None]


def _cut(x: Matrix, y: Matrix) -> list[tuple[slice, Matrix]]:
    """Each thread's rows of x, and of y."""
    if y.shape not in (x.shape, (1, x.shape[1])):
        raise ValueError("the shapes do not fit")
    spans = pool.spans(len(x), pool.shares(x.size * COST))
    return [(span, y[span] if len(y) == len(x) else y) for span in spans]


@kernel
def _forward(
    form: Form, scale: float, x: Matrix, y: Matrix, out: OutMatrix, inner: OutMatrix
) -> None:
    if form == _RELU_OF_SUM and not len(inner):
        _forward_rows(_RELU_OF_SUM, scale, x, y, out, inner)
    else:
        _forward_rows(form, scale, x, y, out, inner)


@inlined
def _forward_rows(
    form: Form, scale: float, x: Matrix, y: Matrix, out: OutMatrix, inner: OutMatrix
) -> None:
    product, unary_last, code = form
    for row in range(len(x)):
        y_row = min(row, len(y) - 1)
        for column in range(0, x.shape[1], LANES):
            fetch_ahead((x, out), row, column)
            a, b = load(x, row, column), load(y, y_row, column)
            if not unary_last:
                b = activated(code, b) * scale
            value = a * b if product else a + b
            if len(inner):
                store(inner, row, column, value)
            store(out, row, column, activated(code, value) * scale if unary_last else value)


@kernel
def _backward(
    form: Form,
    scale: float,
    x: Matrix,
    y: Matrix,
    out: Matrix,
    d_out: Matrix,
    d_x: OutMatrix,
    d_y: OutMatrix,
) -> None:
    if form == _RELU_OF_SUM:
        _backward_rows(_RELU_OF_SUM, scale, x, y, out, d_out, d_x, d_y)
    else:
        _backward_rows(form, scale, x, y, out, d_out, d_x, d_y)


@inlined
def _backward_rows(
    form: Form,
    scale: float,
    x: Matrix,
    y: Matrix,
    out: Matrix,
    d_out: Matrix,
    d_x: OutMatrix,
    d_y: OutMatrix,
) -> None:
    product, unary_last, code = form
    for row in range(len(x)):
        y_row = min(row, len(y) - 1)
        for column in range(0, x.shape[1], LANES):
            fetch_ahead((out, d_out, d_x), row, column)
            b, to_x = load(y, y_row, column), load(d_out, row, column)
            if unary_last:
                to_x = to_x * slope(code, load(out, row, column)) * scale
            to_y = to_x * load(x, row, column) if product else to_x
            if not unary_last:
                b = activated(code, b) * scale
                to_y = to_y * slope(code, b) * scale
            store(d_x, row, column, to_x * b if product else to_x)
            store(d_y, y_row, column, load(d_y, y_row, column) + to_y)

"""x times the normal distribution function of x, and the gradient of that, each in one pass."""

import math

import numpy as np

from refluid.kernels import pool
from refluid.kernels.activations import exp
from refluid.kernels.jit import Matrix, OutMatrix, inlined, kernel
from refluid.kernels.simd import LANES, Vector, fetch_ahead, load, store, where_greater

COST = 64  # multiply-adds that take as long as one element
_PEAK = 1 / math.sqrt(2 * math.pi)


def gelu(x: Matrix, d_out: Matrix | None = None) -> OutMatrix:
    """gelu(x); or with `d_out`, of the same shape, that times the derivative at x."""
    if d_out is not None and d_out.shape != x.shape:
        raise ValueError("the shapes do not fit")
    out = np.empty(x.shape, np.float32)
    arrays = [np.ascontiguousarray(each) for each in (x, d_out, out) if each is not None]
    pool.by_elements(_forward if d_out is None else _backward, COST, arrays)
    return out


@inlined
def _normal(x: Vector) -> tuple[Vector, Vector]:
    """The distribution function, within 1e-7 (Abramowitz and Stegun, 26.2.17), and the density."""
    density = exp(x * x * -0.5) * _PEAK
    t = 1 / (1 + where_greater(x, 0, x, 0 - x) * 0.2316419)
    upper = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    tail = density * t * (0.319381530 + t * (-0.356563782 + t * upper))
    return where_greater(x, 0, 1 - tail, tail), density


@kernel
def _forward(x: Matrix, out: OutMatrix) -> None:
    for column in range(0, out.shape[1], LANES):
        fetch_ahead((x, out), 0, column)
        value = load(x, 0, column)
        store(out, 0, column, value * _normal(value)[0])


@kernel
def _backward(x: Matrix, d_out: Matrix, d_x: OutMatrix) -> None:
    for column in range(0, d_x.shape[1], LANES):
        fetch_ahead((x, d_out, d_x), 0, column)
        value = load(x, 0, column)
        below, density = _normal(value)
        store(d_x, 0, column, (below + value * density) * load(d_out, 0, column))

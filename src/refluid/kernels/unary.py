"""relu, sigmoid or tanh of a tensor, and a gradient passed through one, each in one pass."""

import numpy as np

from refluid.kernels import pool
from refluid.kernels.activations import CODES, activated, slope
from refluid.kernels.jit import Matrix, OutMatrix, kernel
from refluid.kernels.simd import LANES, fetch_ahead, load, store

COST = 16  # multiply-adds that take as long as one element


def forward(activation: str, x: Matrix) -> OutMatrix:
    """The activation of each element."""
    out = np.empty(x.shape, np.float32)
    pool.by_elements(_forward, COST, [np.ascontiguousarray(x), out], CODES[activation])
    return out


def backward(activation: str, out: Matrix, d_out: Matrix) -> OutMatrix:
    """The gradient of its input, from its result."""
    d_x = np.empty(out.shape, np.float32)
    arrays = [*map(np.ascontiguousarray, (out, d_out)), d_x]
    pool.by_elements(_backward, COST, arrays, CODES[activation])
    return d_x


@kernel
def _forward(x: Matrix, out: OutMatrix, code: int) -> None:
    for column in range(0, out.shape[1], LANES):
        fetch_ahead((x, out), 0, column)
        store(out, 0, column, activated(code, load(x, 0, column)))


@kernel
def _backward(out: Matrix, d_out: Matrix, d_x: OutMatrix, code: int) -> None:
    for column in range(0, d_x.shape[1], LANES):
        fetch_ahead((out, d_out, d_x), 0, column)
        store(d_x, 0, column, load(d_out, 0, column) * slope(code, load(out, 0, column)))

"""A gradient passed through relu, in one pass."""

from functools import partial

import numpy as np

from refluid.kernels import pool
from refluid.kernels.jit import Matrix, OutMatrix, kernel
from refluid.kernels.simd import LANES, load, store, where_greater

COST = 16  # multiply-adds that take as long as one element


def where_positive(x: Matrix, values: Matrix) -> OutMatrix:
    """`values` where x, of the same shape, is positive, and zero elsewhere."""
    out = np.empty(x.shape, np.float32)
    rows = [np.ascontiguousarray(each).reshape(1, x.size) for each in (x, values, out)]
    spans = pool.spans(x.size, pool.shares(x.size * COST), LANES)
    pool.run([partial(_where_positive, *(row[:, span] for row in rows)) for span in spans])
    return out


@kernel
def _where_positive(x: Matrix, values: Matrix, out: OutMatrix) -> None:
    for column in range(0, out.shape[1], LANES):
        kept = where_greater(load(x, 0, column), 0, 1, 0)
        store(out, 0, column, load(values, 0, column) * kept)  # a product, so that NaN stays

"""A linear function, perhaps `hard_swish`, and another linear function, in one pass."""

from functools import partial

import numpy as np

from refluid.kernels import pool
from refluid.kernels.jit import Matrix, OutMatrix, kernel
from refluid.kernels.simd import LANES, load, splat, store, where_greater

COST = 16  # multiply-adds that take as long as one element


def chain(x: Matrix, lines: Matrix, swish: bool) -> OutMatrix:
    """Each row of x has a row of `lines`: the gain and shift before, and those after."""
    if lines.shape != (len(x), 4):
        raise ValueError("the shapes do not fit")
    x, out = np.ascontiguousarray(x), np.empty(x.shape, np.float32)
    spans = pool.spans(len(x), pool.shares(x.size * COST))
    pool.run([partial(_chain, x[span], lines[span], swish, out[span]) for span in spans])
    return out


@kernel
def _chain(x: Matrix, lines: Matrix, swish: bool, out: OutMatrix) -> None:
    for row in range(len(x)):
        gain, shift = splat(lines[row, 0]), splat(lines[row, 1])
        last_gain, last_shift = splat(lines[row, 2]), splat(lines[row, 3])
        for column in range(0, x.shape[1], LANES):
            value = load(x, row, column) * gain + shift
            if swish:
                gate = where_greater(value, 3, 1, (value + 3) * (1 / 6))
                value = value * where_greater(0, gate, 0, gate)
            store(out, row, column, value * last_gain + last_shift)

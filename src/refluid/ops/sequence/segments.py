"""The few steps that sequence operators are built from."""

import numpy as np

from refluid.values import Array, Level


def segment_sum(x: Array, level: Level) -> Array:
    """The sum of each sequence's rows. An empty sequence gives zeros."""
    out = np.zeros_like(x, shape=(level.count, *x.shape[1:]))
    filled = level.lengths > 0
    out[filled] = np.add.reduceat(x, level.starts[filled], dtype=x.dtype)
    return out

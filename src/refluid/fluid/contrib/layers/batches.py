"""Shuffling a batch, and combining some columns of several."""

from collections.abc import Sequence

import numpy as np

from refluid.fluid.framework import Variable, default_main_program
from refluid.fluid.layers.sampling import reseeding
from refluid.ops import apply

__all__ = ["partial_concat", "partial_sum", "shuffle_batch"]


def shuffle_batch(x: Variable, seed: int | Variable | None = None) -> Variable:
    """The vectors along the last axis, in another order at each run."""
    if seed is None:
        seed = default_main_program().random_seed or np.random.randint(-65536, 65535)
    return reseeding("shuffle_batch", x, seed)


def partial_concat(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """`length` columns of each matrix from `start_index`, side by side. -1 takes the rest."""
    return apply("partial_concat", X=input, start_index=start_index, length=length)


def partial_sum(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """`length` columns of each matrix from `start_index`, added together. -1 takes the rest."""
    return apply("partial_sum", X=input, start_index=start_index, length=length)

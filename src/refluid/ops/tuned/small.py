"""Tensors so small that what counts is NumPy's cost for each call. Numba is not needed."""

import numpy as np

from refluid.ops import size, tuned_kernel
from refluid.ops.math.broadcasting import sum_like
from refluid.ops.math.reductions import mean
from refluid.values import Array, Spec

LARGEST = 4096  # elements

# A product with ones takes a quarter as long as a reduction.
_ONES = np.ones(LARGEST, np.float32)


def _is_small(self: mean, x: Spec) -> bool:
    return 0 < size(x.shape) <= LARGEST


def _sums_columns(self: sum_like, x: Spec, like: Spec) -> bool:
    is_bias = x.ndim == 2 and like.shape == x.shape[1:] and self.axis in (-1, 1)
    return is_bias and x.dtype == np.float32 and size(x.shape) <= LARGEST and x.shape[1] > 0


@tuned_kernel("sum_like", when=_sums_columns)
def _column_sums(self: sum_like, x: Array) -> Array:
    return _ONES[: len(x)].dot(x)


@tuned_kernel("mean", when=_is_small)
def _mean(self: mean, x: Array) -> Array:
    return np.array([float(_ONES[: x.size].dot(x.ravel())) / x.size], np.float32)

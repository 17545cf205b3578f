"""Sums so small that what counts is NumPy's cost for each call. Numba is not needed."""

from collections.abc import Callable

import numpy as np

from refluid.backends.cpu.kernels.table import kernel_for
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.math.broadcasting import sum_like
from refluid.ops.math.reductions import mean
from refluid.values import Array, Spec

LARGEST = 4096  # elements

# A product with ones takes a quarter as long as a reduction.
_ONES = np.ones(LARGEST, np.float32)


def _require_small(x: Spec) -> None:
    require(x.dtype == np.float32, "the input is not float32")
    require(0 < size(x.shape) <= LARGEST, f"the input is empty or has over {LARGEST} elements")


@kernel_for("sum_like")
def small_column_sums(op: sum_like, x: Spec, like: Spec) -> Callable[..., Array]:
    is_bias = x.ndim == 2 and like.shape == x.shape[1:] and op.axis in (-1, 1)
    require(is_bias, "it does not sum a matrix's columns")
    _require_small(x)
    ones = _ONES[: x.shape[0]]
    return lambda x: ones.dot(x)


@kernel_for("mean")
def small_mean(op: mean, x: Spec) -> Callable[..., Array]:
    _require_small(x)
    count = size(x.shape)
    ones = _ONES[:count]
    return lambda x: np.array([float(ones.dot(x.ravel())) / count], np.float32)

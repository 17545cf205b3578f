"""Work so small that what counts is NumPy's cost for each call. Numba is not needed."""

from collections.abc import Callable

import numpy as np

from refluid.backends.cpu.kernels.table import kernel_for
from refluid.compiler.unsupported import require
from refluid.ops import Op, size
from refluid.ops.math.broadcasting import sum_like
from refluid.ops.math.reductions import mean
from refluid.ops.tensor.fill import fill_constant
from refluid.values import Array, Spec

LARGEST = 4096  # elements

# A product with ones takes a quarter as long as a reduction.
_ONES = np.ones(LARGEST, np.float32)
_ZEROS = np.zeros(LARGEST, np.float32)  # NumPy compares with a number in twice the time


def _require_small(x: Spec) -> None:
    require(x.dtype == np.float32, "the input is not float32")
    require(x.known, "its size depends on the data")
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


@kernel_for("mean_backward")
def small_mean_gradient(op: mean, x: Spec) -> Callable[..., Array]:
    _require_small(x)
    count = size(x.shape)
    ones = _ONES[:count].reshape(x.shape)
    return lambda d_out: ones * (d_out.item() / count)


@kernel_for("fill_constant")
def small_constant(
    op: fill_constant, value_tensor_spec: Spec | None, out: Spec
) -> Callable[..., Array]:
    require(not value_tensor_spec, "its value is a tensor")
    _require_small(out)
    filled = op.filled(out)
    return lambda: filled.copy()


@kernel_for("relu", "relu_backward")
def small_relu(op: Op, out: Spec) -> Callable[..., Array]:
    _require_small(out)
    zeros = _ZEROS[: size(out.shape)].reshape(out.shape)
    if op.backward_for:
        return lambda out, d_out: d_out * (out > zeros).astype(np.float32)
    return lambda x: np.maximum(x, zeros)

"""An elementwise operator and an activation in one launch."""

from typing import Any

from refluid.backends.cuda.array import DeviceArray, contiguous
from refluid.backends.cuda.kernels.table import activation_code, device_kernel
from refluid.backends.cuda.launch import launch
from refluid.ops import size
from refluid.ops.math.broadcasting import aligned_shape
from refluid.ops.math.fused import fused_elemwise_activation
from refluid.ops.math.mul import as_matrix, fc
from refluid.values import Array, Spec
from refluid.values.device import cupy


def _y_repeats(self: fused_elemwise_activation, x: Spec, y: Spec) -> bool:
    """Y is shaped like X, or like its last axes, and nothing reads the inner result."""
    if y.ndim > x.ndim or (self.keeps and "intermediate_out" in self.wanted):
        return False
    shape = aligned_shape(y.shape, x.ndim, self.axis)
    leading = next((axis for axis, n in enumerate(shape) if n != 1), x.ndim)
    return shape[leading:] == x.shape[leading:] and size(shape) > 0


def _formula(self: fused_elemwise_activation) -> tuple[Any, ...]:
    product, unary = self.binary.type == "elementwise_mul", self.unary.type
    how = (0, float(self.scale)) if unary == "scale" else (activation_code(unary), 1.0)
    return product, self.unary_last, *how


@device_kernel("elementwise_activation", "fused_elemwise_activation", when=_y_repeats)
def _fused(self: fused_elemwise_activation, x: Array, y: Array) -> Any:
    out = cupy().empty(x.shape, x.dtype)
    launch("fused", x.size, y.size, *_formula(self), contiguous(x), contiguous(y), out)
    return DeviceArray(out), None


@device_kernel("fused_elemwise_activation_backward", when=_y_repeats)
def _fused_backward(
    self: fused_elemwise_activation, x: Array, y: Array, out: Array, d_out: Array
) -> Any:
    d_x, d_y = (cupy().empty(x.shape, x.dtype) for _ in range(2))
    given = map(contiguous, (x, y, out, d_out))
    launch("fused_back", x.size, y.size, *_formula(self), *given, d_x, d_y)
    return DeviceArray(d_x), DeviceArray(d_y.reshape(x.size // y.size, *y.shape).sum(0))


def _has_bias(self: fc, bias: Spec | None) -> bool:
    return bias is not None


@device_kernel("fc", when=_has_bias)
def _fc(self: fc, input: Array, w: Array, bias: Array, out_spec: Spec) -> Any:
    out = contiguous(as_matrix(input, self.in_num_col_dims) @ w)
    formula = False, True, activation_code(self.activation_type), 1.0
    launch("fused", out.size, bias.size, *formula, out, contiguous(bias), out)
    return DeviceArray(out.reshape(out_spec.shape))

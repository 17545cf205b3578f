"""`mul`, its gradient and `fc` on the packed, threaded product."""

from typing import Any

from refluid import kernels
from refluid.ops import size, tuned_kernel
from refluid.ops.math.mul import as_matrix, fc, mul
from refluid.ops.tuned.weights import derived
from refluid.ops.tuning import VARYING, Staged, stage_of
from refluid.values import Array, Spec, Tensor

# In multiply-adds. A smaller product does not pay for loading Numba, unless it is part of a
# sequence model, which loads it anyway.
SMALLEST, SMALLEST_WITH_LOD = 1_000_000, 40_000


def _is_large(x: Spec, num_col_dims: int, y: Spec) -> bool:
    work = size(x.shape[:num_col_dims]) * size(y.shape)
    return work >= (SMALLEST_WITH_LOD if x.lod else SMALLEST)


def _worth_it(self: mul, x: Spec, y: Spec) -> bool:
    return _is_large(x, self.x_num_col_dims, y)


def _fc_worth_it(self: fc, input: Spec, w: Spec) -> bool:
    return _is_large(input, self.in_num_col_dims, w)


def _packed(weight: Array, num_col_dims: int, transposed: bool) -> "kernels.matmul.Packed":
    matrix = as_matrix(weight, num_col_dims)
    return kernels.matmul.pack(matrix.T if transposed else matrix)


def _operand(y: Tensor, num_col_dims: int, transposed: bool = False) -> Any:
    """A stored matrix is packed once. Another is packed as the product goes, in less memory."""
    if y.cache is not None:
        return derived(y, _packed, num_col_dims, transposed)
    matrix = as_matrix(y.data, num_col_dims)
    return matrix.T if transposed else matrix


@tuned_kernel("mul", when=_worth_it)
def _mul(self: mul, x: Array, y_tensor: Tensor, out_spec: Spec) -> Array:
    x, y = as_matrix(x, self.x_num_col_dims), _operand(y_tensor, self.y_num_col_dims)
    out = kernels.matmul.matmul(x, y)
    return out if len(out_spec.shape) == 2 else out.reshape(out_spec.shape)


@tuned_kernel("mul_grad", when=_worth_it)
@tuned_kernel("mul_backward", when=_worth_it)
def _mul_backward(self: mul, x: Array, y_tensor: Tensor, d_out: Array) -> tuple[Any, Any]:
    d_out = as_matrix(d_out, self.x_num_col_dims)
    for_y = as_matrix(x, self.x_num_col_dims).T, d_out
    if "d_x" not in self.wanted:
        return None, kernels.matmul.matmul(*for_y).reshape(y_tensor.data.shape)
    for_x = d_out, _operand(y_tensor, self.y_num_col_dims, True)
    if "d_y" not in self.wanted:
        return kernels.matmul.matmul(*for_x).reshape(x.shape), None
    d_y, d_x = kernels.matmul.matmuls((*for_y, None), (*for_x, None))
    return d_x.reshape(x.shape), d_y.reshape(y_tensor.data.shape)


@tuned_kernel("fc", when=_fc_worth_it)
def _fc(self: fc, input: Array, w_tensor: Tensor, bias: Array | None, out_spec: Spec) -> Array:
    x, w = as_matrix(input, self.in_num_col_dims), _operand(w_tensor, 1)
    out = kernels.matmul.matmul(x, w, bias, self.activation_type)
    return out if len(out_spec.shape) == 2 else out.reshape(out_spec.shape)


@stage_of(_fc)
def _staged_fc(self: fc, input: Array, w: Tensor, bias: Array | None, out: Spec) -> Staged | None:
    if input is not VARYING or out.ndim != 2:
        return None
    return kernels.matmul.applying(out.shape[0], _operand(w, 1), bias, self.activation_type)

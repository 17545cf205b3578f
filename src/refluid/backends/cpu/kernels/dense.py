"""`mul`, its gradient and `fc` on the packed, threaded product."""

from collections.abc import Callable
from typing import Any

from refluid.backends.cpu import gemm
from refluid.backends.cpu.kernels.table import kernel_for
from refluid.backends.cpu.passes.precision import pack, precision_of
from refluid.backends.derived import derived
from refluid.compiler.unsupported import require, worthwhile
from refluid.ops import Op, size
from refluid.ops.math.mul import as_matrix, fc, mul, unpadded
from refluid.values import Array, Spec, Tensor

# In multiply-adds. A smaller product does not pay for loading Numba, unless it is part of a
# sequence model, which loads it anyway.
SMALLEST, SMALLEST_WITH_LOD = 1_000_000, 40_000


def rows_if_large(x: Spec, num_col_dims: int, y: Tensor) -> int:
    rows = size(x.shape[:num_col_dims])
    worthwhile(rows * size(y.spec.shape) >= (SMALLEST_WITH_LOD if x.lod else SMALLEST))
    return rows


def _packed(weight: Array, num_col_dims: int, transposed: bool, precision: str) -> Any:
    matrix = as_matrix(weight, num_col_dims)
    return pack(matrix.T if transposed else matrix, precision)


def operand(op: Op, y: Tensor, num_col_dims: int, transposed: bool = False) -> Any:
    """A stored matrix is packed once. Another is packed as the product goes, in less memory."""
    if y.cache is not None:
        return derived(y, _packed, num_col_dims, transposed, precision_of(op))
    matrix = as_matrix(y.data, num_col_dims)
    return matrix.T if transposed else matrix


def weight_of(op: fc, w: Tensor) -> Tensor:
    """W without its padding. That of a stored one is kept, and so is its packed copy."""
    return derived(w, _without_padding, w.cache is not None) if op.padding_weights else w


def _without_padding(weight: Array, stored: bool) -> Tensor:
    view = unpadded(weight)
    return Tensor(view, Spec(view.shape, view.dtype), {} if stored else None)


@kernel_for("mul")
def packed_product(op: mul, x: Spec, y_tensor: Tensor, out: Spec) -> Callable[..., Array]:
    rows = rows_if_large(x, op.x_num_col_dims, y_tensor)
    multiply = gemm.matmul.multiplier(rows, operand(op, y_tensor, op.y_num_col_dims))
    return lambda x: multiply(x, None).reshape(out.shape)


@kernel_for("fc")
def packed_product_with_bias(
    op: fc, input: Spec, w_tensor: Tensor, out: Spec
) -> Callable[..., Array]:
    require(not op.activation_type, "it has an activation of its own")
    rows = rows_if_large(input, op.in_num_col_dims, w_tensor)
    multiply = gemm.matmul.multiplier(rows, operand(op, weight_of(op, w_tensor), 1))
    return lambda input, bias: multiply(input, bias).reshape(out.shape)


@kernel_for("mul_backward")
def packed_product_backward(op: mul, x: Spec, y_tensor: Tensor) -> Callable[..., Any]:
    axes, shape = op.x_num_col_dims, y_tensor.spec.shape
    rows_if_large(x, axes, y_tensor)
    matmul = gemm.matmul.matmul
    y = operand(op, y_tensor, op.y_num_col_dims, True) if "d_x" in op.wanted else None

    def run(x: Array, d_out: Array) -> tuple[Any, Any]:
        d_out = as_matrix(d_out, axes)
        d_y = matmul(as_matrix(x, axes).T, d_out).reshape(shape) if "d_y" in op.wanted else None
        return None if y is None else matmul(d_out, y).reshape(x.shape), d_y

    return run

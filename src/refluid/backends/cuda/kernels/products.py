"""Matrix products."""

from collections.abc import Callable
from typing import Any

from refluid.backends.cuda import cublas
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.ops.math.mul import as_matrix
from refluid.values import Array, Spec


@kernel_for("mul")
def cublas_mul(op: Any, out: Spec) -> Callable[..., Any]:
    cublas.bindings()

    def run(x: Array, y: Array) -> Array:
        matrices = as_matrix(x, op.x_num_col_dims), as_matrix(y, op.y_num_col_dims)
        return cublas.matmul(*matrices).reshape(out.shape)

    return run


@kernel_for("mul_backward")
def cublas_mul_backward(op: Any) -> Callable[..., Any]:
    cublas.bindings()
    i, j = op.x_num_col_dims, op.y_num_col_dims

    def run(x: Array, y: Array, d_out: Array) -> tuple[Array | None, ...]:
        d_x = d_y = None
        if "d_x" in op.wanted:
            d_x = cublas.matmul(as_matrix(d_out, i), as_matrix(y, j).T).reshape(x.shape)
        if "d_y" in op.wanted:
            d_y = cublas.matmul(as_matrix(x, i).T, as_matrix(d_out, i)).reshape(y.shape)
        return d_x, d_y

    return run


@kernel_for("matmul", "bmm", "matmul_backward", "bmm_backward")
def cublas_matmul(op: Any) -> Callable[..., Any]:
    cublas.bindings()
    return op.replace(alpha=1, multiply=lambda a, b: cublas.matmul(a, b, op.alpha)).run

"""`matmul` of matrices, and of batches of them, on the thread pool."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cpu import gemm
from refluid.backends.cpu.kernels.dense import SMALLEST, operand
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.math.products import matmul
from refluid.values import Array, Spec, Tensor


def _multiply(a: Array, b: Array) -> Array:
    """Batches that broadcast are left to NumPy."""
    if a.ndim == b.ndim == 2:
        return gemm.matmul.matmul(a, b)
    if a.shape[:-2] != b.shape[:-2]:
        return a @ b
    batches = (each.reshape(-1, *each.shape[-2:]) for each in (a, b))
    return gemm.matmul.batched(*batches).reshape(*a.shape[:-1], b.shape[-1])


@kernel_for("matmul", "matmul_v2", "matmul_backward")
def product_by_weights(op: matmul, x: Spec, y_tensor: Tensor) -> Callable[..., Any]:
    """A stored matrix is packed once, however many steps of a loop multiply by it."""
    is_plain = y_tensor.spec.ndim == 2 and op.head_number == 1 and not op.transpose_X
    require(is_plain, "it is no plain product by a matrix")
    require(not op.backward_for or op.wanted == {"d_x"}, "the weight's gradient is wanted too")
    require_work(size(x.shape[:-1]) * size(y_tensor.spec.shape), SMALLEST)
    y = operand(op, y_tensor, 1, op.transpose_Y != bool(op.backward_for))
    multiply, alpha = gemm.matmul.multiplier(size(x.shape[:-1]), y), op.alpha

    def product(rows: Array, shape: tuple[int, ...]) -> Array:
        result = multiply(rows, None).reshape(shape)
        return result if alpha == 1 else np.multiply(result, alpha, out=result)

    if op.backward_for:
        return lambda d_out: (product(d_out, x.shape), None)
    return lambda x, out_spec: product(x, out_spec.shape)


@kernel_for("matmul", "matmul_backward", "matmul_v2", "bmm", "bmm_backward")
def threaded_product(op: matmul, x: Spec, y: Spec) -> Callable[..., Any]:
    rows = (1, *x.shape)[-1 if op.transpose_X else -2]
    columns = y.shape[-2 if op.transpose_Y else -1] if y.ndim > 1 else 1
    work = max(size(x.shape) * columns, size(y.shape) * rows)
    require_work(size(x.shape) and size(y.shape) and work, SMALLEST)
    return op.replace(multiply=_multiply).run

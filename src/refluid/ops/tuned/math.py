"""`matmul` on the thread pool, and `gelu` in one pass."""

from functools import partial
from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import size, tuned_kernel
from refluid.ops.math.activations import gelu
from refluid.ops.math.products import matmul
from refluid.ops.tuned.dense import SMALLEST
from refluid.values import Array, Spec

FEWEST = 4096  # elements. On fewer, NumPy is quick enough, and Numba need not load


def _multiply(a: Array, b: Array) -> Array:
    """Two matrices take the packed product. A batch is shared out along its first axis."""
    work = a.size * b.shape[-1]
    if work >= SMALLEST and a.ndim == b.ndim == 2:
        return kernels.matmul.matmul(a, b)
    if work < SMALLEST or a.shape[:-2] != b.shape[:-2]:
        return a @ b
    out = np.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
    spans = kernels.pool.spans(len(a), kernels.pool.shares(work))
    kernels.pool.run([partial(np.matmul, a[span], b[span], out[span]) for span in spans])
    return out


def _large_product(self: matmul, x: Spec, y: Spec) -> bool:
    return size(x.shape) * max(y.shape[-2:]) >= SMALLEST


@tuned_kernel("bmm", when=_large_product)
@tuned_kernel("matmul_v2", when=_large_product)
@tuned_kernel("matmul", when=_large_product)
def _matmul(self: matmul, x: Array, y: Array, out_spec: Spec) -> Array:
    return self.but(multiply=_multiply).run(x, y, out_spec)


@tuned_kernel("bmm_backward", when=_large_product)
@tuned_kernel("matmul_backward", when=_large_product)
def _matmul_backward(self: matmul, x: Array, y: Array, d_out: Array) -> Any:
    return matmul.backward(self.but(multiply=_multiply), x, y, d_out)


def _large_and_exact(self: gelu, x: Spec) -> bool:
    return size(x.shape) >= FEWEST and not self.approximate


@tuned_kernel("gelu", when=_large_and_exact)
def _gelu(self: gelu, x: Array) -> Array:
    return kernels.gelu.gelu(x)


@tuned_kernel("gelu_backward", when=_large_and_exact)
def _gelu_backward(self: gelu, x: Array, d_out: Array) -> Array:
    return kernels.gelu.gelu(x, d_out)

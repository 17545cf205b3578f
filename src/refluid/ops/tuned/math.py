"""`matmul` on the thread pool, and activations in one pass."""

from typing import Any

from refluid import kernels
from refluid.ops import size, tuned_kernel
from refluid.ops.math.activations import gelu
from refluid.ops.math.products import matmul
from refluid.ops.tuned.dense import SMALLEST
from refluid.values import Array, Spec

FEWEST, FEWEST_PLAIN = (
    4096,
    1 << 15,
)  # elements. On fewer, NumPy is quick enough, and Numba need not load


def _multiply(a: Array, b: Array) -> Array:
    """Batches that broadcast are left to NumPy."""
    work = a.size * b.shape[-1]
    if work >= SMALLEST and a.ndim == b.ndim == 2:
        return kernels.matmul.matmul(a, b)
    if work < SMALLEST or a.shape[:-2] != b.shape[:-2]:
        return a @ b
    cubes = (each.reshape(-1, *each.shape[-2:]) for each in (a, b))
    return kernels.matmul.batched(*cubes).reshape(*a.shape[:-1], b.shape[-1])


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


def _large(self: Any, x: Spec) -> bool:
    return size(x.shape) >= FEWEST_PLAIN and x.dtype == "float32"


def _tune_activation(name: str) -> None:
    @tuned_kernel(name, when=_large)
    def forward(self: Any, x: Array) -> Array:
        return kernels.unary.forward(name, x)

    @tuned_kernel(f"{name}_backward", when=_large)
    def backward(self: Any, out: Array, d_out: Array) -> Array:
        return kernels.unary.backward(name, out, d_out)


for _name in ("relu", "sigmoid", "tanh"):
    _tune_activation(_name)

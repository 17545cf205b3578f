"""Large elementwise work in one pass over memory, shared among the threads."""

from functools import lru_cache

import numpy as np

from refluid import kernels
from refluid.ops import size, tuned_kernel
from refluid.ops.math.broadcasting import aligned, sum_like
from refluid.ops.math.fused import fused_elemwise_activation
from refluid.ops.tensor.expand import expand
from refluid.values import Array, Spec

FEWEST = 16384  # elements. On fewer, NumPy is quick enough, and Numba need not load
FEWEST_COPIED = 1 << 17  # the same for a copy or a sum
NARROWEST = 16  # a shorter row leaves most of a vector idle


def _y_repeats_by_rows(self: fused_elemwise_activation, x: Spec, y: Spec) -> bool:
    """Y is shaped like X, or like its last axes."""
    if size(x.shape) < FEWEST or y.ndim > x.ndim:
        return False
    shape = aligned(y.shape, x.ndim, self.axis)
    leading = next((axis for axis, n in enumerate(shape) if n != 1), x.ndim)
    return shape[leading:] == x.shape[leading:] and size(shape) >= 8


def _formula(self: fused_elemwise_activation) -> "kernels.fused.Formula":
    scaled = self.unary.type == "scale"
    return kernels.fused.Formula(
        self.binary.type == "elementwise_mul",
        self.unary_last,
        "" if scaled else self.unary.type,
        self.scale if scaled else 1.0,
    )


def _matrices(x: Array, y: Array, *others: Array) -> list[Array]:
    width = y.size if y.size < x.size or x.shape[-1] < 64 else x.shape[-1]
    return [np.ascontiguousarray(array).reshape(-1, width) for array in (x, y, *others)]


@tuned_kernel("elementwise_activation", when=_y_repeats_by_rows)
@tuned_kernel("fused_elemwise_activation", when=_y_repeats_by_rows)
def _fused(self: fused_elemwise_activation, x: Array, y: Array) -> tuple[Array, Array | None]:
    keep = self.keeps and "intermediate_out" in self.wanted
    left, right = _matrices(x, y)
    out, inner = kernels.fused.forward(_formula(self), left, right, keep and self.unary_last)
    if not keep:
        return out.reshape(x.shape), None
    return out.reshape(x.shape), inner.reshape(x.shape) if self.unary_last else self.unary.run(y)


@tuned_kernel("fused_elemwise_activation_backward", when=_y_repeats_by_rows)
def _fused_backward(
    self: fused_elemwise_activation, x: Array, y: Array, out: Array, d_out: Array
) -> tuple[Array, Array]:
    d_x, d_y = kernels.fused.backward(_formula(self), *_matrices(x, y, out, d_out))
    return d_x.reshape(x.shape), d_y.reshape(y.shape)


@lru_cache(256)
def _repeats(shape: tuple[int, ...], *counts: int) -> list[tuple[int, int]]:
    """`expand` as passes, innermost first, that each repeat rows of a width so many times."""
    passes: list[tuple[int, int]] = []
    width = 1
    for length, times in zip(shape[::-1], counts[::-1]):
        if times > 1 and length == 1 and passes and width == size(passes[-1]):
            passes[-1] = passes[-1][0], passes[-1][1] * times
        elif times > 1:
            passes.append((width * length, times))
        width *= length * times
    return passes


def _repeats_long_rows(self: expand, x: Spec) -> bool:
    if x.dtype != "float32" or size(x.shape) * size(self.expand_times) < FEWEST_COPIED:
        return False
    return bool(passes := _repeats(x.shape, *self.expand_times)) and passes[0][0] >= NARROWEST


@tuned_kernel("expand", when=_repeats_long_rows)
def _expand(self: expand, x: Array, out_spec: Spec) -> Array:
    for width, times in _repeats(x.shape, *self.expand_times):
        x = x.reshape(-1, width)
        x = kernels.segments.spread(x, np.arange(0, len(x) * times + 1, times))
    return x.reshape(out_spec.shape)


@tuned_kernel("expand_backward", when=_repeats_long_rows)
def _expand_backward(self: expand, x_spec: Spec, d_out: Array) -> Array:
    for width, times in reversed(_repeats(x_spec.shape, *self.expand_times)):
        d_out = d_out.reshape(-1, width)
        d_out = kernels.segments.sums(d_out, np.arange(0, len(d_out) + 1, times))
    return d_out.reshape(x_spec.shape)


def _sums_many_rows(self: sum_like, x: Spec, like: Spec) -> bool:
    is_bias = like.shape == x.shape[-1:] != x.shape and self.axis in (-1, x.ndim - 1)
    is_large = size(x.shape) >= FEWEST_COPIED and x.shape[-1] >= NARROWEST
    return is_bias and is_large and x.dtype == "float32"


@tuned_kernel("sum_like", when=_sums_many_rows)
def _bias_gradient(self: sum_like, x: Array) -> Array:
    return kernels.segments.column_sums(x.reshape(-1, x.shape[-1]))[0]

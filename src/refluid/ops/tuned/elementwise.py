"""Large elementwise work in one pass over memory, shared among the threads."""

from functools import partial
from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import size, tuned_kernel
from refluid.ops.math.broadcasting import aligned
from refluid.ops.math.fused import fused_elemwise_activation
from refluid.ops.tensor.expand import expand
from refluid.values import Array, Spec

FEWEST = 16384  # elements. On fewer, NumPy is quick enough, and Numba need not load
COPY_COST = 16  # multiply-adds that take as long as copying one element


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


def _splits_by_rows(self: expand, x: Spec) -> bool:
    work = size(x.shape) * size(self.expand_times) * COPY_COST
    return self.expand_times[0] == 1 and kernels.pool.shares(work) > 1


def _spans(rows: int, out: Array) -> list[slice]:
    return kernels.pool.spans(rows, kernels.pool.shares(out.size * COPY_COST))


@tuned_kernel("expand", when=_splits_by_rows)
def _expand(self: expand, x: Array, out_spec: Spec) -> Array:
    out = np.empty(out_spec.shape, x.dtype)
    kernels.pool.run([partial(self.fill, out[span], x[span]) for span in _spans(len(x), out)])
    return out


@tuned_kernel("expand_backward", when=_splits_by_rows)
def _expand_backward(self: expand, x_spec: Spec, d_out: Array) -> Array:
    d_x = np.empty(x_spec.shape, d_out.dtype)

    def add_up(span: slice) -> Any:
        d_x[span] = expand.backward(self, x_spec.but(d_x[span].shape), d_out[span])

    kernels.pool.run([partial(add_up, span) for span in _spans(len(d_x), d_out)])
    return d_x

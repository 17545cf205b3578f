"""Pooling, expanding, convolving and embedding sequences, on the segment kernels."""

from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import size, tuned_kernel
from refluid.ops.nn.embedding import lookup_table_v2
from refluid.ops.sequence.expand import sequence_expand
from refluid.ops.sequence.pooling import SUMS, sequence_pool, sequence_softmax
from refluid.ops.sequence.rearranging import sequence_expand_as
from refluid.ops.sequence.windows import sequence_conv, sequence_conv_layer
from refluid.ops.tuned import dense
from refluid.ops.tuned.weights import derived
from refluid.values import Array, Level, Spec, Tensor

SMALLEST = 10_000  # numbers. Fewer take NumPy microseconds, and Numba need not load
FEWEST_SCORES = 256  # the same for a softmax, which takes NumPy a dozen calls
_EXACT = 1 << 24  # a float32 counts steps up to here
# Max pooling leaves one step of each sequence a gradient. Below this share, zeros are skipped.
_SPARSE = 1 / 8


def _on_rows(kernel: Any, x: Array, level: Level) -> Array:
    """Call a kernel on matrices with a tensor of any rank."""
    return kernel(x.reshape(len(x), -1), level.offsets).reshape(-1, *x.shape[1:])


def _large(rows: int, like: Spec) -> bool:
    return rows * size(like.shape[1:]) >= SMALLEST


def _sums(self: sequence_pool, x: Spec) -> bool:
    return self.pooltype in SUMS and bool(x.lod) and _large(x.shape[0], x)


def _maxima(self: sequence_pool, x: Spec) -> bool:
    return self.pooltype == "MAX" and bool(x.lod) and _large(x.shape[0], x) and x.shape[0] < _EXACT


@tuned_kernel("sequence_pool", when=_sums)
def _pool_sums(self: sequence_pool, x: Array, x_spec: Spec) -> Array:
    level = x_spec.lod[-1]
    return self.padded(self.divided(_on_rows(kernels.segments.sums, x, level), level), level)


@tuned_kernel("sequence_pool", when=_maxima)
def _pool_maxima(
    self: sequence_pool, x: Array, x_spec: Spec, out_spec: Spec
) -> tuple[Array, Array]:
    level = x_spec.lod[-1]
    top, steps = kernels.segments.maxima(x.reshape(len(x), -1), level.offsets)
    firsts = np.where(level.lengths, level.starts, -1).astype(np.int32)
    winners = steps.astype(np.int32) + firsts[:, None]
    return self.padded(top, level).reshape(out_spec.shape), winners.reshape(out_spec.shape)


def _many_scores(self: sequence_softmax, x: Spec) -> bool:
    return bool(x.lod) and x.shape[0] >= FEWEST_SCORES


@tuned_kernel("sequence_softmax", when=_many_scores)
def _softmax(self: sequence_softmax, x: Array, x_spec: Spec) -> Array:
    return kernels.segments.softmax(x.reshape(1, -1), x_spec.lod[-1].offsets).reshape(x.shape)


@tuned_kernel("sequence_softmax_backward", when=_many_scores)
def _softmax_backward(self: sequence_softmax, out: Array, out_spec: Spec, d_out: Array) -> Array:
    rows, offsets = (out.reshape(1, -1), d_out.reshape(1, -1)), out_spec.lod[-1].offsets
    return kernels.segments.softmax_backward(*rows, offsets).reshape(out.shape)


def _repeats_rows(self: sequence_expand, x: Spec, y: Spec) -> bool:
    return x.dtype == "float32" and not x.lod and bool(y.lod) and _large(self.counts(y).total, x)


@tuned_kernel("sequence_expand", when=_repeats_rows)
def _expand(self: sequence_expand, x: Array, y_spec: Spec) -> Array:
    return _on_rows(kernels.segments.spread, x, self.counts(y_spec))


@tuned_kernel("sequence_expand_backward", when=_repeats_rows)
def _expand_backward(self: sequence_expand, y_spec: Spec, d_out: Array) -> Array:
    return _on_rows(kernels.segments.sums, d_out, self.counts(y_spec))


@tuned_kernel("sequence_expand_as_backward", when=lambda self, x, y: _large(y.shape[0], x))
def _expand_as_backward(self: sequence_expand_as, y_spec: Spec, d_out: Array) -> Array:
    return _on_rows(kernels.segments.sums, d_out, y_spec.lod[-1])


def _large_conv(self: sequence_conv, x: Spec, filter: Spec) -> bool:
    large = x.shape[0] * size(filter.shape) >= dense.SMALLEST
    return large and bool(x.lod) and not self.paddingTrainable


def _unpadded_conv(self: sequence_conv, x: Spec, filter: Spec, padding_data: Spec | None) -> bool:
    return not padding_data and _large_conv(self, x, filter)


def _packed(filter: Array) -> "kernels.matmul.Packed":
    return kernels.matmul.pack(filter)


@tuned_kernel("sequence_conv", when=_large_conv)
def _conv(self: sequence_conv, x: Array, x_spec: Spec, filter_tensor: Tensor) -> Array:
    windows = kernels.segments.windows(x, x_spec.lod[-1].offsets, self.reach)
    return kernels.matmul.matmul(windows, derived(filter_tensor, _packed))


@tuned_kernel("sequence_conv_layer", when=_large_conv)
def _conv_layer(
    self: sequence_conv_layer, x: Array, x_spec: Spec, filter_tensor: Tensor, bias: Array
) -> Array:
    windows = kernels.segments.windows(x, x_spec.lod[-1].offsets, self.reach)
    return kernels.matmul.matmul(windows, derived(filter_tensor, _packed), bias, self.activation)


@tuned_kernel("sequence_conv_backward", when=_unpadded_conv)
def _conv_backward(
    self: sequence_conv, x: Array, x_spec: Spec, filter: Array, d_out: Array
) -> tuple[Any, Any]:
    reach, offsets, nonzero = self.reach, x_spec.lod[-1].offsets, d_out != 0
    if np.count_nonzero(nonzero) < _SPARSE * d_out.size:
        places = np.flatnonzero(nonzero)
        return kernels.segments.sparse_conv_backward(x, offsets, reach.start, filter, d_out, places)

    # Both gradients are products with the same matrix: d_out's windows, mirrored.
    windows = kernels.segments.windows(d_out, offsets, range(-reach.start, -reach.stop, -1))
    taps = self.contextLength, x.shape[1], d_out.shape[1]
    d_x = d_filter = None
    if "d_x" in self.wanted:
        transposed = filter.reshape(taps).swapaxes(1, 2).reshape(-1, x.shape[1])
        d_x = kernels.matmul.matmul(windows, transposed)
    if "d_filter" in self.wanted:
        by_tap = kernels.matmul.matmul(x.T, windows).reshape(taps[1], taps[0], taps[2])
        d_filter = by_tap.swapaxes(0, 1).reshape(filter.shape)
    return d_x, d_filter


def _fills_a_table(self: lookup_table_v2, w: Spec, ids: Spec) -> bool:
    return not self.is_sparse and _large(size(ids.shape), w)


@tuned_kernel("lookup_table_backward", when=_fills_a_table)
@tuned_kernel("lookup_table_v2_backward", when=_fills_a_table)
def _embedding_backward(self: lookup_table_v2, w_spec: Spec, ids: Array, d_out: Array) -> Array:
    rows = ids.astype(np.int64).reshape(-1)
    rows[rows == self.padding_idx] = -1
    return kernels.segments.scatter_sum(d_out.reshape(len(rows), -1), rows, w_spec.shape[0])

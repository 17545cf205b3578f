"""Pooling, expanding, convolving and embedding sequences, on the segment kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cpu import gemm, rows
from refluid.backends.cpu.kernels import dense
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.backends.derived import derived
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.nn.embedding import lookup_table_v2
from refluid.ops.sequence.expand import sequence_expand
from refluid.ops.sequence.pooling import SUMS, sequence_pool, sequence_softmax
from refluid.ops.sequence.rearranging import sequence_expand_as
from refluid.ops.sequence.windows import sequence_conv
from refluid.values import Array, Level, Spec, Tensor

SMALLEST = 10_000  # numbers
FEWEST_SCORES = 256  # of a softmax, which takes NumPy a dozen calls
_EXACT = 1 << 24  # a float32 counts steps up to here
# Max pooling leaves one step of each sequence a gradient. Below this share, zeros are skipped.
_SPARSE = 1 / 8


def _innermost(x: Spec) -> Level:
    require(x.lod, "the input has no LoD")
    return x.lod[-1]


def _require_rows(count: int, like: Spec) -> None:
    require_work(count * size(like.shape[1:]), SMALLEST)
    require(like.dtype == np.float32, "the input is not float32")


def _on_rows(kernel: Any, x: Array, level: Level) -> Array:
    """Call a kernel on matrices with a tensor of any rank."""
    return kernel(x.reshape(len(x), -1), level.offsets).reshape(-1, *x.shape[1:])


@kernel_for("sequence_pool")
def segment_sums(op: sequence_pool, x: Spec) -> Callable[..., Array]:
    require(op.pooltype in SUMS, "it does not add the rows")
    _require_rows(x.shape[0], x)
    level, sums = _innermost(x), rows.segments.sums
    return lambda x: op.padded(op.divided(_on_rows(sums, x, level), level), level)


@kernel_for("sequence_pool")
def segment_maxima(op: sequence_pool, x: Spec, out: Spec) -> Callable[..., tuple[Array, Any]]:
    require(op.pooltype == "MAX", "it is not max pooling")
    require(x.shape[0] < _EXACT, "a float32 cannot number so many rows")
    _require_rows(x.shape[0], x)
    level, maxima = _innermost(x), rows.segments.maxima
    starts = np.where(level.lengths, level.starts, -1).astype(np.int32)[:, None]

    def run(x: Array) -> tuple[Array, Any]:
        top, steps = maxima(x.reshape(len(x), -1), level.offsets)
        winners = steps.astype(np.int32) + starts
        return op.padded(top, level).reshape(out.shape), winners.reshape(out.shape)

    return run


@kernel_for("sequence_softmax")
def segment_softmax(op: sequence_softmax, x: Spec) -> Callable[..., Array]:
    require_work(x.shape[0], FEWEST_SCORES)
    offsets, forward = _innermost(x).offsets, rows.segments.softmax
    return lambda x: forward(x.reshape(1, -1), offsets).reshape(x.shape)


@kernel_for("sequence_softmax_backward")
def segment_softmax_backward(op: sequence_softmax, x: Spec) -> Callable[..., Array]:
    require_work(x.shape[0], FEWEST_SCORES)
    offsets, backward = _innermost(x).offsets, rows.segments.softmax_backward

    def run(out: Array, d_out: Array) -> Array:
        return backward(out.reshape(1, -1), d_out.reshape(1, -1), offsets).reshape(out.shape)

    return run


def _row_counts(op: sequence_expand, x: Spec, y: Spec) -> Level:
    require(y.lod and not x.lod, "it does not repeat single rows")
    counts = op.counts(y)
    _require_rows(counts.total, x)
    return counts


@kernel_for("sequence_expand")
def segment_spread(op: sequence_expand, x: Spec, y: Spec) -> Callable[..., Array]:
    counts, spread = _row_counts(op, x, y), rows.segments.spread
    return lambda x: _on_rows(spread, x, counts)


@kernel_for("sequence_expand_backward")
def segment_spread_backward(op: sequence_expand, x: Spec, y: Spec) -> Callable[..., Array]:
    counts, sums = _row_counts(op, x, y), rows.segments.sums
    return lambda d_out: _on_rows(sums, d_out, counts)


@kernel_for("sequence_expand_as_backward")
def segment_spread_as_backward(op: sequence_expand_as, x: Spec, y: Spec) -> Callable[..., Array]:
    _require_rows(y.shape[0], x)
    counts, sums = _innermost(y), rows.segments.sums
    return lambda d_out: _on_rows(sums, d_out, counts)


def _convolved_offsets(op: sequence_conv, x: Spec, filter: Spec) -> Array:
    require(not op.paddingTrainable, "its padding is trained")
    require_work(x.shape[0] * size(filter.shape), dense.SMALLEST)
    return _innermost(x).offsets


def _convolver(op: sequence_conv, x: Spec, filter: Tensor) -> Callable[..., Array]:
    offsets, context = _convolved_offsets(op, x, filter.spec), op.context_offsets
    windows, matmul = rows.segments.windows, gemm.matmul.matmul
    packed = derived(filter, gemm.matmul.pack)
    return lambda x, bias: matmul(windows(x, offsets, context), packed, bias)


@kernel_for("sequence_conv")
def windowed_product(op: sequence_conv, x: Spec, filter_tensor: Tensor) -> Callable[..., Array]:
    convolve = _convolver(op, x, filter_tensor)
    return lambda x: convolve(x, None)


@kernel_for("sequence_conv_layer")
def windowed_product_with_bias(
    op: sequence_conv, x: Spec, filter_tensor: Tensor
) -> Callable[..., Array]:
    return _convolver(op, x, filter_tensor)


@kernel_for("sequence_conv_backward")
def windowed_product_backward(
    op: sequence_conv, x: Spec, filter: Spec, padding_data: Spec | None
) -> Callable[..., tuple[Any, Any]]:
    require(not padding_data, "it has PaddingData")
    offsets, context = _convolved_offsets(op, x, filter), op.context_offsets
    mirrored, (_, width) = range(-context.start, -context.stop, -1), x.shape
    segments, matmul = rows.segments, gemm.matmul.matmul

    def run(x: Array, filter: Array, d_out: Array) -> tuple[Any, Any]:
        nonzero = d_out != 0
        if np.count_nonzero(nonzero) < _SPARSE * d_out.size:
            indices = np.flatnonzero(nonzero)
            return segments.sparse_conv_backward(x, offsets, context.start, filter, d_out, indices)

        # Both gradients are products with the same matrix: d_out's windows, mirrored.
        windows, d_x, d_filter = segments.windows(d_out, offsets, mirrored), None, None
        if "d_x" in op.wanted:
            transposed = filter.reshape(len(context), width, -1).swapaxes(1, 2)
            d_x = matmul(windows, transposed.reshape(-1, width))
        if "d_filter" in op.wanted:
            by_tap = matmul(x.T, windows).reshape(width, len(context), -1)
            d_filter = by_tap.swapaxes(0, 1).reshape(filter.shape)
        return d_x, d_filter

    return run


@kernel_for("lookup_table_backward", "lookup_table_v2_backward")
def scattered_sums(op: lookup_table_v2, w: Spec, ids: Spec) -> Callable[..., Array]:
    require(not op.is_sparse, "the gradient is sparse")
    _require_rows(size(ids.shape), w)
    scatter_sum = rows.segments.scatter_sum

    def run(ids: Array, d_out: Array) -> Array:
        index = ids.astype(np.int64).reshape(-1)
        index[index == op.padding_idx] = -1
        return scatter_sum(d_out.reshape(len(index), -1), index, w.shape[0])

    return run

"""Passes over the rows of a batch of sequences: sums, maxima, softmax, repeats and windows."""

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.activations import exp
from refluid.backends.cpu.jit import Indices, Matrix, OutMatrix, Part, helper, kernel, portion
from refluid.backends.cpu.matrices import need_shape, rows_of
from refluid.backends.cpu.simd import LANES, fetch_ahead, load, splat, store, where_greater

COST = 8  # multiply-adds that take as long as moving one number
_STREAMS = 8  # rows that are read side by side: the processor follows only so many streams


@helper
def _own_sequences(offsets: Indices, part: Part) -> range:
    """Those that start in the part's share of the rows."""
    count, first, end = len(offsets) - 1, 0, 0
    rows = portion(offsets[count] - offsets[0] + 1, part, 1)
    for i in range(count):
        first += offsets[i] - offsets[0] < rows.start
        end += offsets[i] - offsets[0] < rows.stop
    return range(first, end)


@kernel
def _need_offsets(offsets: Indices, count: int, rows: int) -> None:
    wrong = len(offsets) != count + 1 or offsets[count] - offsets[0] != rows
    for i in range(1, len(offsets)):
        wrong |= offsets[i] < offsets[i - 1]
    if wrong:
        raise ValueError("the offsets do not divide the rows into so many sequences")


def sums(x: Matrix, offsets: Indices) -> OutMatrix:
    """The sum of each sequence's rows."""
    x, out = rows_of(x), np.empty((len(offsets) - 1, x.shape[1]), np.float32)
    pool.share(sum_rows, x.size * COST, x, offsets, out)
    return out


@kernel
def sum_rows(x: Matrix, offsets: Indices, out: OutMatrix, part: Part) -> None:
    """`sums` into `out`. Compiled code may call it."""
    _need_offsets(offsets, len(out), len(x))
    need_shape(x, len(x), out.shape[1])
    for i in _own_sequences(offsets, part):
        first, end = offsets[i] - offsets[0], offsets[i + 1] - offsets[0]
        for top in range(first, max(end, first + 1), _STREAMS):
            for column in range(0, out.shape[1], LANES):
                total = load(out, i, column) if top > first else splat(0)
                for row in range(top, min(top + _STREAMS, end)):
                    total += load(x, row, column)
                store(out, i, column, total)


def maxima(x: Matrix, offsets: Indices) -> tuple[OutMatrix, OutMatrix]:
    """Each column's maximum in each sequence, and the first step that has it, as a float.

    An empty sequence gives zeros for both.
    """
    x, (top, steps) = rows_of(x), np.empty((2, len(offsets) - 1, x.shape[1]), np.float32)
    pool.share(_maxima, x.size * COST, x, offsets, top, steps)
    return top, steps


@kernel
def _maxima(x: Matrix, offsets: Indices, top: OutMatrix, steps: OutMatrix, part: Part) -> None:
    _need_offsets(offsets, len(top), len(x))
    need_shape(x, len(x), top.shape[1])
    for i in _own_sequences(offsets, part):
        first, length = offsets[i] - offsets[0], offsets[i + 1] - offsets[i]
        for column in range(0, top.shape[1], LANES):
            best, winner, debt = splat(-np.inf if length else 0.0), splat(0), splat(0)
            for step in range(length):
                value = load(x, first + step, column)
                winner = where_greater(value, best, step, winner)
                best = where_greater(value, best, value, best)
                debt += where_greater(value, 0, 0, value)  # never positive, so NaN only if one is
            store(top, i, column, where_greater(1, debt, best, debt))
            store(steps, i, column, winner)


def spread(x: Matrix, offsets: Indices) -> OutMatrix:
    """Row i once for each step of sequence i."""
    x, out = rows_of(x), pool.empty_aligned(offsets[-1], x.shape[1])
    pool.share(spread_rows, out.size * COST, x, offsets, out)
    return out


@kernel
def spread_rows(x: Matrix, offsets: Indices, out: OutMatrix, part: Part) -> None:
    """`spread` into `out`. Compiled code may call it."""
    _need_offsets(offsets, len(x), len(out))
    need_shape(x, len(x), out.shape[1])
    for i in _own_sequences(offsets, part):
        for row in range(offsets[i] - offsets[0], offsets[i + 1] - offsets[0]):
            for column in range(0, out.shape[1], LANES):
                fetch_ahead((out,), row, column)
                store(out, row, column, load(x, i, column))


def softmax(x: Matrix, offsets: Indices) -> OutMatrix:
    """The softmax over each sequence of one row of numbers."""
    out = np.empty(x.shape, np.float32)
    softmax_rows(rows_of(x), offsets, out)
    return out


@kernel
def softmax_rows(x: Matrix, offsets: Indices, out: OutMatrix) -> None:
    """`softmax` into `out`. Compiled code may call it."""
    _need_offsets(offsets, len(offsets) - 1, x.shape[1])
    need_shape(x, 1, out.shape[1])
    for i in range(len(offsets) - 1):
        first, end = offsets[i] - offsets[0], offsets[i + 1] - offsets[0]
        top, mass = np.float32(-np.inf), 0.0
        for step in range(first, end):
            top = max(top, x[0, step])
        for step in range(first, end, LANES):
            store(out[:, :end], 0, step, exp(load(x[:, :end], 0, step) - top))
        for step in range(first, end):
            mass += out[0, step]
        for step in range(first, end):
            out[0, step] /= np.float32(mass)


def softmax_backward(out: Matrix, d_out: Matrix, offsets: Indices) -> OutMatrix:
    """The gradient of `softmax`, from its result."""
    d_x = np.empty(out.shape, np.float32)
    _softmax_backward(rows_of(out), rows_of(d_out), offsets, d_x)
    return d_x


@kernel
def _softmax_backward(out: Matrix, d_out: Matrix, offsets: Indices, d_x: OutMatrix) -> None:
    _need_offsets(offsets, len(offsets) - 1, out.shape[1])
    need_shape(d_out, len(out), out.shape[1])
    need_shape(d_x, 1, out.shape[1])
    for i in range(len(offsets) - 1):
        first, end, mean = offsets[i] - offsets[0], offsets[i + 1] - offsets[0], 0.0
        for step in range(first, end):
            mean += out[0, step] * d_out[0, step]
        for step in range(first, end):
            d_x[0, step] = out[0, step] * (d_out[0, step] - mean)


def windows(x: Matrix, offsets: Indices, context: range) -> OutMatrix:
    """For each step, the rows at these distances side by side; zeros outside its sequence."""
    x, out = rows_of(x), np.empty((len(x), len(context) * x.shape[1]), np.float32)
    steps, shape = (context.start, context.step, len(context)), (-1, x.shape[1])
    pool.share(_windows, out.size * COST, x, offsets, *steps, out.reshape(shape))
    return out


@kernel
def _windows(
    x: Matrix, offsets: Indices, start: int, step: int, size: int, out: OutMatrix, part: Part
) -> None:
    _need_offsets(offsets, len(offsets) - 1, len(x))
    need_shape(x, len(x), out.shape[1])
    need_shape(out, len(x) * size, out.shape[1])
    for i in _own_sequences(offsets, part):
        first, end = offsets[i] - offsets[0], offsets[i + 1] - offsets[0]
        for row in range(first, end):
            for k in range(size):
                source = row + start + k * step
                for column in range(0, out.shape[1], LANES):
                    value = load(x, source, column) if first <= source < end else splat(0)
                    fetch_ahead((out,), row * size + k, column)
                    store(out, row * size + k, column, value)


def scatter_sum(rows: Matrix, index: Indices, count: int) -> OutMatrix:
    """`count` rows, to which each of `rows` is added at its index, unless that is negative."""
    out = np.zeros((count, rows.shape[1]), np.float32)
    _scatter_sum(rows_of(rows), index, out)
    return out


@kernel
def _scatter_sum(rows: Matrix, index: Indices, out: OutMatrix) -> None:
    need_shape(rows, len(index), out.shape[1])
    for i in range(len(index)):
        if index[i] >= len(out):
            raise ValueError("an index is past the last row")
        for column in range(0, out.shape[1] if index[i] >= 0 else 0, LANES):
            store(out, index[i], column, load(out, index[i], column) + load(rows, i, column))


def sparse_conv_backward(
    x: Matrix, offsets: Indices, start: int, filter: Matrix, d_out: Matrix, indices: Indices
) -> tuple[OutMatrix, OutMatrix]:
    """The gradients of `windows(x) @ filter` from the numbers at some flat indices of d_out.

    The windows begin `start` steps from each row. The indices must rise.
    """
    width = x.shape[1]
    taps = np.ascontiguousarray(filter.T).reshape(-1, width)
    d_x, d_taps = np.zeros(x.shape, np.float32), np.zeros(taps.shape, np.float32)
    _sparse_conv_backward(rows_of(x), offsets, start, taps, d_out, indices, d_x, d_taps)
    return d_x, np.ascontiguousarray(d_taps.reshape(filter.shape[::-1]).T)


@kernel
def _sparse_conv_backward(
    x: Matrix,
    offsets: Indices,
    start: int,
    taps: Matrix,
    d_out: Matrix,
    indices: Indices,
    d_x: OutMatrix,
    d_taps: OutMatrix,
) -> None:
    filters = d_out.shape[1]
    size, sequence = len(taps) // filters, 0
    _need_offsets(offsets, len(offsets) - 1, len(x))
    need_shape(x, len(d_out), taps.shape[1])
    for index in indices:
        row, f = index // filters, index % filters
        if not offsets[sequence] - offsets[0] <= row < len(x):
            raise ValueError("the indices must rise, and lie within d_out")
        while offsets[sequence + 1] - offsets[0] <= row:
            sequence += 1
        first, end = offsets[sequence] - offsets[0], offsets[sequence + 1] - offsets[0]
        d = splat(d_out[row, f])
        for source in range(max(row + start, first), min(row + start + size, end)):
            tap = f * size + source - row - start
            for c in range(0, x.shape[1], LANES):
                store(d_x, source, c, load(d_x, source, c) + d * load(taps, tap, c))
                store(d_taps, tap, c, load(d_taps, tap, c) + d * load(x, source, c))

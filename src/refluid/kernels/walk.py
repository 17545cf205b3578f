"""What the recurrent kernels share: the order in which they visit a batch, and moving its rows.

A walk takes the tokens step by step, in blocks of at most BLOCK that belong to different
sequences. A kernel gathers a block's rows into small aligned arrays, works on those in whole
vectors, and scatters the results back, so tensors stay in their own order throughout.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from refluid.kernels import pool
from refluid.kernels.jit import Cube, Indices, Matrix, OutCube, OutMatrix, allocating, helper
from refluid.kernels.matmul import (
    ABSENT,
    CACHED,
    even_step,
    need_shape_if_given,
    pack,
    room_for,
    rows_of,
)
from refluid.kernels.projection import Embedded, Projected
from refluid.kernels.simd import LANES, Vectors, load, splat, store
from refluid.kernels.tile import ROWS, address_of, strip, window

BLOCK = 8 * ROWS
_PART = 4096  # tokens in a part of a large batch, roughly: its gates stay in the last-level cache
_ALL = slice(None)


class Part(NamedTuple):
    """A run of whole sequences, which one thread can take through all their steps."""

    rows: slice
    sequences: slice
    offsets: Indices


def parts(offsets: Indices, rows: int, count: int) -> list[Part]:
    """A batch in `count` parts or more, with nearly equal numbers of tokens."""
    count *= rows // (count * _PART) + 1
    if count == 1 or len(offsets) < 3 or (offsets[0], offsets[-1]) != (0, rows):
        return [Part(_ALL, _ALL, offsets)]
    middles = offsets[:-1] + offsets[1:]
    cuts = np.searchsorted(middles, np.arange(1, count) * (2 * rows / count)).tolist()
    return [
        Part(slice(offsets[a], offsets[b]), slice(a, b), offsets[a : b + 1] - offsets[a])
        for a, b in zip([0, *cuts], [*cuts, len(offsets) - 1])
        if a < b
    ]


def run_parts(task: Callable[..., None], offsets: Indices, rows: int, work: int) -> None:
    """Call `task(*part)` for every part. `work` is its multiply-adds for each token."""
    count = pool.shares(rows * work)
    if count == 1 and rows < _PART:
        task(_ALL, _ALL, offsets)
    else:
        pool.run([partial(task, *part) for part in parts(offsets, rows, count)], count)


class Layer(NamedTuple):
    """A GRU or an LSTM whose gates are fed its input, projected if need be, plus a bias."""

    cell: Any
    bias: Matrix = ABSENT
    projection: Projected | Embedded | None = None
    columns: slice = _ALL  # its own, of states that several layers fill side by side

    def run(
        self,
        offsets: Indices,
        x: Any,
        states: Sequence[OutMatrix],
        firsts: Sequence[Matrix],
        kept: OutMatrix,
    ) -> None:
        """Run on this thread alone."""
        cell, bias, projection, columns = self
        inputs = projection.of(x) if projection else rows_of(x)
        own = [state[:, columns] for state in states]
        cell.forward(*cell, offsets, inputs, bias, kept, *own, *firsts)


def run_layers(
    layers: Sequence[Layer],
    offsets: Indices,
    x: Any,
    states: Sequence[OutMatrix],
    firsts: Sequence[Matrix | None] = (),
    kept: OutMatrix | None = None,
) -> None:
    """Fill `states`: the hidden ones and, for LSTMs, the cells.

    `firsts` are the states that each sequence starts from, zeros by default. `kept` receives a
    single layer's activated gates, for a backward pass.
    """
    starts = [given(first) for first in firsts] or [ABSENT] * len(states)
    kept = ABSENT if kept is None else kept
    cell, _, projection, _ = layers[0]
    work = len(layers) * (cell.weights.size + (projection.work if projection else 0))
    count = pool.shares(len(x) * work)
    if count == 1 and len(x) < _PART:
        for layer in layers:
            layer.run(offsets, x, states, starts, kept)
        return
    # One sequence cannot be cut, so layers go to different threads before the batch is cut.
    tasks = [
        partial(
            layer.run,
            own,
            x[rows],
            [s[rows] for s in states],
            [s[which] for s in starts],
            kept[rows],
        )
        for rows, which, own in parts(offsets, len(x), count // gcd(count, len(layers)))
        for layer in layers
    ]
    pool.run(tasks, count)


def given(matrix: Matrix | None) -> Matrix:
    """An optional matrix as compiled code takes it."""
    return ABSENT if matrix is None else rows_of(matrix)


def pack_gates(matrices: Sequence[Matrix], transposed: bool) -> Cube:
    """The panels of several square matrices, one after another."""
    width = len(matrices[0])
    count = -(-width // LANES)
    panels = pool.aligned(len(matrices), count, width, LANES)
    for matrix, room in zip(matrices, panels):
        pack(matrix.T if transposed else matrix, room)
    return panels.reshape(len(matrices) * count, width, LANES)


@helper
def need_offsets(offsets: Indices, rows: int) -> None:
    """Refuse offsets that do not run from 0 to `rows` without falling."""
    fit = len(offsets) > 0 and offsets[0] == 0 and offsets[len(offsets) - 1] == rows
    for i in range(1, len(offsets)):
        fit &= offsets[i] >= offsets[i - 1]
    if not fit:
        raise ValueError("the offsets do not divide the rows into sequences")


@allocating
def walk(offsets: Indices, rows: int, reverse: bool) -> tuple[Indices, Indices, Indices]:
    """(the tokens in the order of their steps, their sequences, where each block starts)"""
    need_offsets(offsets, rows)
    lists = np.empty(3 * rows + 1, np.int64)
    tokens, owners, bounds = lists[:rows], lists[rows : 2 * rows], lists[2 * rows :]
    end = 0
    for sequence in range(len(offsets) - 1):
        if offsets[sequence + 1] > offsets[sequence]:
            tokens[end] = offsets[sequence + 1] - 1 if reverse else offsets[sequence]
            owners[end] = sequence
            end += 1
    begin = count = step = 0
    while begin < end:  # each step lists the sequences of the step before that go on
        step, following = step + 1, end
        for i in range(begin, end):
            if (i - begin) % BLOCK == 0:
                bounds[count] = i
                count += 1
            if offsets[owners[i] + 1] - offsets[owners[i]] > step:
                tokens[following] = tokens[i] + (-1 if reverse else 1)
                owners[following] = owners[i]
                following += 1
        begin, end = end, following
    bounds[count] = end
    return tokens, owners, bounds[: count + 1]


@allocating
def blocks(count: int, width: int) -> OutCube:
    """Room for `count` blocks of rows."""
    room = room_for(count * BLOCK, width)
    return room.reshape((count, BLOCK, room.shape[1]))


@allocating
def starting(first: Matrix, count: int, width: int) -> OutMatrix:
    """A state for each of `count` sequences: a copy of `first`, or zeros if that has no rows."""
    need_shape_if_given(first, count, width)
    state = room_for(count, width)
    for row in range(count):
        for column in range(0, width, LANES):
            store(state, row, column, load(first, row, column) if len(first) else splat(0))
    return state


@helper
def gather(block: Vectors, matrix: Matrix, rows: Indices, left: int, width: int) -> None:
    """block = matrix[rows, left : left + width]"""
    columns, i = matrix[:, left : left + width], 0
    for r in range(len(rows)):
        row = rows[r]
        for column in range(0, width, LANES):
            block[i] = load(columns, row, column)
            i += 1


@helper
def shift(block: Vectors, bias: Matrix, rows: int, left: int, width: int) -> None:
    """block += bias[0, left : left + width], if there is a bias."""
    columns, i = bias[:, left : left + width], 0
    for _ in range(rows if len(bias) else 0):
        for column in range(0, width, LANES):
            block[i] += load(columns, 0, column)
            i += 1


@helper
def scatter(block: Vectors, matrix: OutMatrix, rows: Indices, left: int, width: int) -> None:
    """matrix[rows, left : left + width] = block"""
    columns, i = matrix[:, left : left + width], 0
    for r in range(len(rows)):
        row = rows[r]
        for column in range(0, width, LANES):
            store(columns, row, column, block[i])
            i += 1


@helper
def add_product(out: Vectors, x: Vectors, weights: Cube, gate: int, rows: int) -> None:
    """out += x @ (one gate's matrix in `weights`), on blocks."""
    width = weights.shape[1]
    count = (width + LANES - 1) // LANES
    down = 4 * LANES * count
    group = max(CACHED // (4 * width), 1) * 4 if rows > ROWS else count
    for first in range(0, count, group):
        panels, row = window(weights, gate * count + first, 0), 0
        while row < rows:
            height = even_step(rows - row, ROWS)
            source = address_of(x) + row * down, down, 4
            target = address_of(out) + row * down + 4 * LANES * first, down, 4
            strip(height, width, min(group, count - first), source, panels, target, target, source)
            row += height

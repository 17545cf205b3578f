"""What the recurrent kernels share: the order in which they visit a batch, and moving its rows.

A walk takes the tokens step by step, in blocks of at most BLOCK that belong to different
sequences. A kernel gathers a block's rows into small aligned arrays, works on those in whole
vectors, and scatters the results back, so tensors stay in their own order throughout.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from refluid.kernels import pool
from refluid.kernels.jit import (
    Cube,
    Indices,
    Matrix,
    OutCube,
    OutIndices,
    OutMatrix,
    helper,
    kernel,
)
from refluid.kernels.matmul import CACHED, Packed, even_step, multiply, pack, rows_of
from refluid.kernels.simd import LANES, Vectors, load, store
from refluid.kernels.tile import ROWS, address_of, strip, window

BLOCK = 8 * ROWS
_PART = 4096  # tokens in a part of a large batch, roughly: its gates stay in the last-level cache

_blocks, _gates = pool.Scratch(), pool.Scratch()


class Part(NamedTuple):
    """A run of whole sequences, which one thread can take through all their steps."""

    rows: slice
    sequences: slice
    offsets: Indices

    def walk(self, reverse: bool) -> tuple[Indices, Indices, Indices]:
        """(tokens, their sequences, where each block starts in those), counted within the part."""
        size = self.rows.stop - self.rows.start
        tokens, owners, bounds = (np.empty(size + 1, np.int64) for _ in range(3))
        return tokens, owners, bounds[: _walk(self.offsets, reverse, tokens, owners, bounds) + 1]


def parts(offsets: Indices, rows: int, count: int) -> list[Part]:
    """A batch in `count` parts or more, with nearly equal numbers of tokens."""
    if not _covers(offsets, rows):
        raise ValueError(f"the offsets {offsets} do not divide {rows} rows into sequences")
    count *= rows // (count * _PART) + 1
    if count == 1:
        return [Part(slice(0, rows), slice(0, len(offsets) - 1), offsets)]
    middles = offsets[:-1] + offsets[1:]
    cuts = np.searchsorted(middles, np.arange(1, count) * (2 * rows / count)).tolist()
    return [
        Part(slice(int(offsets[a]), int(offsets[b])), slice(a, b), offsets[a : b + 1])
        for a, b in zip([0, *cuts], [*cuts, len(offsets) - 1])
        if a < b
    ]


@kernel
def _covers(offsets: Indices, rows: int) -> bool:
    for i in range(1, len(offsets)):
        if offsets[i] < offsets[i - 1]:
            return False
    return len(offsets) > 0 and offsets[0] == 0 and offsets[len(offsets) - 1] == rows


@kernel
def _walk(
    offsets: Indices, reverse: bool, tokens: OutIndices, owners: OutIndices, bounds: OutIndices
) -> int:
    end = 0
    for sequence in range(len(offsets) - 1):
        if offsets[sequence + 1] > offsets[sequence]:
            first = offsets[sequence + 1] - 1 if reverse else offsets[sequence]
            tokens[end], owners[end] = first - offsets[0], sequence
            end += 1
    begin = blocks = step = 0
    while begin < end:  # each step lists the sequences of the step before that go on
        step, following = step + 1, end
        for i in range(begin, end):
            if (i - begin) % BLOCK == 0:
                bounds[blocks] = i
                blocks += 1
            if offsets[owners[i] + 1] - offsets[owners[i]] > step:
                tokens[following], owners[following] = tokens[i] + (-1 if reverse else 1), owners[i]
                following += 1
        begin, end = end, following
    bounds[blocks] = end
    return blocks


def blocks(count: int, width: int) -> OutCube:
    """This thread's room for `count` blocks of rows, each padded to whole vectors."""
    return _blocks.take(count, BLOCK, -(-width // LANES) * LANES)


def pack_gates(matrices: Sequence[Matrix]) -> Cube:
    """The panels of several square matrices, one after another."""
    width = len(matrices[0])
    count = -(-width // LANES)
    panels = pool.aligned(len(matrices), count, width, LANES)
    for matrix, room in zip(matrices, panels):
        pack(matrix, room)
    return panels.reshape(len(matrices) * count, width, LANES)


def shaped(shape: tuple[int, ...], *matrices: Any) -> None:
    """Refuse any matrix that has another shape, or rows that are not contiguous."""
    for matrix in matrices:
        if matrix.shape != shape or rows_of(matrix) is not matrix:
            raise ValueError(f"expected contiguous rows of shape {shape}, not {matrix.shape}")


def starting(state: Matrix | None, count: int, width: int) -> OutMatrix:
    """A copy of the state that `count` sequences start from, which is zero by default."""
    if state is None:
        return np.zeros((count, width), np.float32)
    state = state.copy()
    shaped((count, width), state)
    return state


class Cell(Protocol):
    """A recurrence that is ready to run on any part of its batch."""

    def advance(self, part: Part, gates: OutMatrix) -> None:
        """Take a part through all its steps, given the inputs to its gates."""


class Layer(NamedTuple):
    """A recurrence whose gates are fed `x @ projection + bias`, or `x + bias` without one."""

    cell: Cell
    x: Matrix
    projection: Packed | None = None
    bias: Matrix | None = None
    gates: OutMatrix | None = None  # where to keep the gates for a backward pass

    def run(self, part: Part) -> None:
        """Compute one part."""
        x, width = self.x[part.rows], (self.projection or self.x).shape[1]
        gates = _gates.take(len(x), width) if self.gates is None else self.gates[part.rows]
        if self.projection:
            multiply(x, self.projection, self.bias, "", gates)
        else:
            np.add(x, 0 if self.bias is None else self.bias, out=gates)
        self.cell.advance(part, gates)


def run_layers(layers: Sequence[Layer], offsets: Indices, work: int) -> None:
    """Run independent layers over one batch. `work` is their multiply-adds for each token."""
    rows = len(layers[0].x)
    # One sequence cannot be cut, so several layers go to different threads before batches are cut.
    count = pool.shares(rows * work)
    batch = parts(offsets, rows, count // np.gcd(count, len(layers)) if count > 1 else 1)
    pool.run([partial(layer.run, part) for part in batch for layer in layers], count)


def run_parts(task: Callable[[Part], None], offsets: Indices, rows: int, work: int) -> None:
    """Call `task` on every part of a batch. `work` is its multiply-adds for each token."""
    count = pool.shares(rows * work)
    pool.run([partial(task, part) for part in parts(offsets, rows, count)], count)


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

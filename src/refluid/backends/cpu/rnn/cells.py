"""GRUs or LSTMs side by side, such as the two directions of a layer, and running them on the pool.

The cells of one layer are equally wide. In every matrix that their kernels take, each cell has an
equal share of the columns, so one call serves them all.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from math import gcd
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.matmul import Packed
from refluid.backends.cpu.int8.tile import HEADER
from refluid.backends.cpu.jit import Cube, Indices, Matrix, OutMatrix, helper
from refluid.backends.cpu.matrices import NO_MATRIX, rows_of
from refluid.backends.cpu.rnn.projection import Projection
from refluid.backends.cpu.rnn.schedule import PART, parts
from refluid.backends.cpu.simd import LANES
from refluid.ir import need
from refluid.ir.forking import cached_property

Settings = Annotated[tuple[int, ...], types.UniTuple(types.int64, 4)]
"""A cell's width, and then three numbers that its kind defines."""


class Cells(NamedTuple):
    """The first arguments of a recurrent kernel."""

    settings: Settings
    weights: Cube  # the panels of each gate of each cell
    directions: Indices  # 1, or -1 for a cell that runs in reverse
    biases: Matrix = NO_MATRIX  # a row for each cell

    @classmethod
    def of(
        cls,
        codes: tuple[int, ...],
        squares: Sequence[Matrix],
        backwards: Sequence[bool],
        transposed: bool,
        pack: Callable[[Matrix], Packed],
    ) -> "Cells":
        """From each gate's matrix. Those for a backward pass are `transposed`."""
        each = [pack(square.T if transposed else square).panels for square in squares]
        need(len({p.shape for p in each}) == 1, "a weight is not finite; serve it in float32")
        panels = pool.empty_aligned(len(each) * len(each[0]), *each[0].shape[1:])
        directions = np.array([-1 if backward else 1 for backward in backwards], np.int64)
        return cls((len(squares[0]), *codes), np.concatenate(each, out=panels), directions)

    def only(self, cell: int) -> "Cells":
        """One of the cells."""
        own, panels = slice(cell, cell + 1), _share(len(self.weights), cell, len(self.directions))
        return Cells(self.settings, self.weights[panels], self.directions[own], self.biases[own])

    def run(
        self,
        kernel: Callable[..., Any],
        offsets: Indices,
        by_token: Sequence[Matrix],
        by_sequence: Sequence[Matrix],
    ) -> Any:
        """Call `kernel(*cells, offsets, *by_token, *by_sequence)`, in pieces if that pays.

        If it returns a row of sums for each cell, so does this.
        """
        rows, count = len(by_token[0]), len(self.directions)
        threads = pool.shares(rows * self.weights.size)
        if threads == 1 and rows * self.weights.size < pool.LONGEST:
            return kernel(*self, offsets, *by_token, *by_sequence)
        # Cells go to different threads before the batch is cut, as taller blocks are quicker.
        pieces = parts(offsets, rows, threads // gcd(threads, count))
        sums: list[list[Any]] = [[None] * count for _ in pieces]

        def task(piece: int, cell: int) -> None:
            tokens, sequences, own = pieces[piece]
            matrices = [m[tokens] for m in by_token] + [m[sequences] for m in by_sequence]
            shares = (m[:, _share(m.shape[1], cell, count)] for m in matrices)
            sums[piece][cell] = kernel(*self.only(cell), own, *shares)

        pool.run([partial(task, *which) for which in np.ndindex(len(pieces), count)], threads)
        return None if sums[0][0] is None else np.sum(sums, 0)[:, 0]


class Layer:
    """Cells that start from zeros, with the projection that feeds them."""

    def __init__(self, projection: Projection, cells: Cells, kernel: Any, states: int) -> None:
        """A cell has one state or, if it is an LSTM, two."""
        self.projection, self.cells, self.kernel = projection, cells, kernel
        self.width = len(cells.directions) * cells.settings[0]
        self.work = projection.work + cells.weights.size  # multiply-adds for each token
        self.unwanted, self.firsts = (NO_MATRIX,) * (states - 1), (NO_MATRIX,) * states
        # The token counts that are worth a thread for each cell, but too small for `Cells.run` to
        # cut. Batch-1 steps are memory-bound, so count recurrent weights twice.
        recurrent = max(cells.weights.size, 1)
        least, most = pool.GRAIN // (self.work + recurrent), 2 * pool.GRAIN // recurrent
        self.worth_sharing = range(least + 1, most + 1 if len(cells.directions) > 1 else 0)

    @cached_property
    def _shares(self) -> list[tuple[Cells, Projection | None, slice, slice]]:
        """Each cell, its own projection if it has one, and its columns of inputs and of states."""
        count, gates = len(self.cells.directions), self.projection.width
        return [
            (self.cells.only(i), part, _share(gates, i, count), _share(self.width, i, count))
            for i, part in zip_longest(range(count), self.projection.cut(count))
        ]

    def hidden(self, offsets: Indices) -> Callable[[Any], OutMatrix]:
        """The function from a batch with these sequences to its hidden states alone."""
        rows = offsets.item(-1)
        if rows >= PART:
            return lambda x: self._by_parts(offsets, x)
        fill, run_recurrence = self.projection.fill, partial(self.kernel, *self.cells, offsets)
        gates, states = (rows, self.projection.width), (rows, self.width)
        absent = self.unwanted + self.firsts

        def serial(x: Any) -> OutMatrix:
            fill(x, inputs := np.empty(gates, np.float32))
            run_recurrence(inputs, NO_MATRIX, hidden := np.empty(states, np.float32), *absent)
            return hidden

        is_small = rows not in self.worth_sharing and rows * self.work < 2 * pool.GRAIN
        if is_small or pool.is_single():
            return serial
        parallel = self._by_cells if rows in self.worth_sharing else self._by_parts
        return lambda x: parallel(offsets, x) if pool.threads() > 1 else serial(x)

    def _by_parts(self, offsets: Indices, x: Any) -> OutMatrix:
        hidden = np.empty((len(x), self.width), np.float32)
        for tokens, _, own in parts(offsets, len(x), 1, PART * pool.threads()):
            by_token = [self.projection.of(x[tokens]), NO_MATRIX, hidden[tokens], *self.unwanted]
            self.cells.run(self.kernel, own, by_token, self.firsts)
        return hidden

    def _by_cells(self, offsets: Indices, x: Any) -> OutMatrix:
        """A thread for each cell, whose weights then stay in that core's cache."""

        def task(cell: Cells, projection: Projection | None, own: OutMatrix, out: Matrix) -> None:
            if projection:
                projection.fill(x, own)
            self.kernel(*cell, offsets, own, NO_MATRIX, out, *self.unwanted, *self.firsts)

        inputs = np.empty((len(x), self.projection.width), np.float32)
        hidden = np.empty((len(x), self.width), np.float32)
        if not self._shares[0][1]:
            self.projection.fill(x, inputs)
        tasks = [partial(task, c, p, inputs[:, i], hidden[:, o]) for c, p, i, o in self._shares]
        pool.run(tasks, pool.threads())
        return hidden

    def everything(self, offsets: Indices, x: Matrix) -> tuple[OutMatrix, ...]:
        """The hidden states, the activated gates and the last kind of state, for training."""
        gates = self.projection.of(x)
        states = [np.empty((len(x), self.width), np.float32) for _ in self.firsts]
        self.cells.run(self.kernel, offsets, [gates, gates, *states], self.firsts)
        return states[0], gates, states[-1]


def _share(size: int, index: int, count: int) -> slice:
    return slice(size * index // count, size * (index + 1) // count)


def given(matrix: Matrix | None) -> Matrix:
    """An optional matrix as compiled code takes it."""
    return NO_MATRIX if matrix is None else rows_of(matrix)


@helper
def need_cells(weights: Cube, width: int, gates: int) -> None:
    """Refuse weights that are not the panels of so many gates, in float32 or in 8 bits."""
    is_packed = weights.shape[1] in (width, HEADER + (width + 3) // 4)
    if not is_packed or len(weights) != gates * ((width + LANES - 1) // LANES):
        raise ValueError("the shapes do not fit")

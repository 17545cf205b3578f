"""Projecting a recurrence's input to the width of its gates."""

import threading
from functools import partial
from typing import Any

import numpy as np

from refluid.kernels import pool
from refluid.kernels.activations import IDENTITY
from refluid.kernels.jit import Indices, Matrix, OutIndices, OutMatrix, kernel
from refluid.kernels.matmul import ABSENT, Packed, columns_of, need_shape, product, rows_of
from refluid.kernels.simd import LANES, fetch_ahead, store
from refluid.kernels.tile import ROWS
from refluid.kernels.walk import take

_REMEMBERED = 1 << 23  # floats, at most, in one `Embedded`
_COPY = 16  # the multiply-adds that take as long as copying a number


class Projection:
    """What makes the gates' inputs of each token."""

    width: int
    work: int  # multiply-adds for each token

    def fill(self, x: Any, out: OutMatrix) -> None:
        """`of`, on this thread alone."""
        raise NotImplementedError

    def cut(self, count: int) -> "list[Projection]":
        """One for each of so many equal shares of the columns, or none if it cannot be cut."""
        return []

    def of(self, x: Any) -> OutMatrix:
        """The projection of each token, on the pool."""
        out, work = np.empty((len(x), self.width), np.float32), len(x) * self.work
        tasks = [partial(self.fill, x[s], out[s]) for s in pool.tapering(len(x), work, ROWS)]
        pool.run(tasks, pool.shares(work))
        return out


class Projected(Projection):
    """x @ weight + bias"""

    def __init__(self, weight: Packed, bias: Matrix) -> None:
        self.weight, self.bias = weight, bias
        self.width, self.work = weight.shape[1], weight.panels.size

    def fill(self, x: Matrix, out: OutMatrix) -> None:
        product(rows_of(x), ABSENT, self.weight.panels, self.bias, IDENTITY, out)

    def cut(self, count: int) -> list[Projection]:
        if self.width % (count * LANES):
            return []
        spans = pool.spans(self.width, count)
        return [Projected(columns_of(self.weight, span), self.bias[:, span]) for span in spans]


class Embedded(Projection):
    """table[ids] @ weight + bias, or IndexError if an id is not in the table.

    Text repeats its words, so the rows of the first few thousand ids that it meets are kept.
    A kept row has exactly the bits that computing it again would give.
    """

    def __init__(self, table: Matrix, projected: Projected) -> None:
        self.table, self.projected, width = table, projected, projected.width
        self.width, self.work = width, _COPY * width
        self.rows = np.empty((min(len(table), _REMEMBERED // width), width), np.float32)
        self.places = np.full(len(table), -1, np.int64)  # of each id's row, if it is kept
        self.count, self.keeping = 0, threading.Lock()

    def fill(self, x: Indices, out: OutMatrix) -> None:
        unknown = np.empty(len(x), np.int64)
        if count := _recall(x, self.places, self.rows, out, unknown):
            ids, rows = x[unknown[:count]], np.empty((count, self.width), np.float32)
            self.projected.fill(self.table[ids], rows)
            out[unknown[:count]] = rows
            if self.count < len(self.rows) and self.keeping.acquire(blocking=False):
                try:
                    self._keep(ids, rows)
                finally:
                    self.keeping.release()

    def _keep(self, ids: Indices, rows: Matrix) -> None:
        ids, firsts = np.unique(ids, return_index=True)
        missing = self.places[ids] < 0  # another thread may have kept some meanwhile
        ids, firsts, start = ids[missing], firsts[missing], self.count
        self.count = end = min(start + len(ids), len(self.rows))
        self.rows[start:end] = rows[firsts[: end - start]]
        self.places[ids[: end - start]] = np.arange(start, end)  # last, as other threads read it


@kernel
def _recall(
    ids: Indices, places: Indices, rows: Matrix, out: OutMatrix, unknown: OutIndices
) -> int:
    """Copy the rows that are kept. List the tokens of the others, and return how many those are."""
    need_shape(out, len(ids), rows.shape[1])
    count = 0
    for token in range(len(ids)):
        if not 0 <= ids[token] < len(places):
            raise IndexError("an id is not in the table")
        place = places[ids[token]]
        if place < 0:
            unknown[count] = token
            count += 1
        else:
            coming = ids[min(token + 2, len(ids) - 1)]  # no cache can foresee which row that is
            onward = places[coming] - place if 0 <= coming < len(places) else 0
            for column in range(0, rows.shape[1], LANES):
                fetch_ahead((out,), token, column)
                store(out, token, column, take(rows, 0, (place, onward, column, rows.shape[1])))
    return count

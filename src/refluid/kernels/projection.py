"""Projecting a recurrence's input to the width of its gates, on the calling thread."""

import threading

import numpy as np

from refluid.kernels.activations import IDENTITY
from refluid.kernels.jit import Indices, Matrix, OutIndices, OutMatrix, kernel
from refluid.kernels.matmul import ABSENT, Packed, need_shape, product, rows_of
from refluid.kernels.simd import LANES, load, store

_REMEMBERED = 1 << 22  # floats, at most, in one `Embedded`


class Projected:
    """x @ weight + bias"""

    def __init__(self, weight: Packed, bias: Matrix) -> None:
        self.panels, self.bias, self.width = weight.panels, bias, weight.shape[1]
        self.work = weight.panels.size  # multiply-adds for each row

    def of(self, x: Matrix) -> OutMatrix:
        """The projection of each row."""
        out = np.empty((len(x), self.width), np.float32)
        product(rows_of(x), ABSENT, self.panels, self.bias, IDENTITY, out)
        return out


class Embedded:
    """table[ids] @ weight + bias

    Text repeats its words, so the rows of the first few thousand ids that it meets are kept.
    A kept row has exactly the bits that computing it again would give.
    """

    work = 0

    def __init__(self, table: Matrix, projected: Projected) -> None:
        self.table, self.projected, width = table, projected, projected.width
        self.rows = np.empty((min(len(table), _REMEMBERED // width), width), np.float32)
        self.places = np.full(len(table), -1, np.int64)  # of each id's row, if it is kept
        self.count, self.keeping = 0, threading.Lock()

    def of(self, ids: Indices) -> OutMatrix:
        """The projection of each id's row. Raises IndexError if one is not in the table."""
        out = np.empty((len(ids), self.projected.width), np.float32)
        unknown = np.empty(len(ids), np.int64)
        if count := _recall(ids, self.places, self.rows, out, unknown):
            ids = ids[unknown[:count]]
            out[unknown[:count]] = rows = self.projected.of(self.table[ids])
            if self.count < len(self.rows) and self.keeping.acquire(blocking=False):
                try:
                    self._keep(ids, rows)
                finally:
                    self.keeping.release()
        return out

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
            for column in range(0, rows.shape[1], LANES):
                store(out, token, column, load(rows, place, column))
    return count

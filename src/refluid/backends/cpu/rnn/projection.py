"""Projecting a recurrence's input to the width of its gates."""

import threading
from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cpu import pool, settings
from refluid.backends.cpu.gemm.matmul import Packed, columns_of, matmul
from refluid.backends.cpu.gemm.tile import ROWS
from refluid.backends.cpu.jit import Indices, Matrix, OutIndices, OutMatrix, kernel
from refluid.backends.cpu.matrices import need_shape, rows_of
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE
from refluid.backends.cpu.rnn.schedule import take
from refluid.backends.cpu.simd import LANES, fetch_ahead, store

_PATIENCE = 8  # a full cache is emptied after this many misses for each row that it holds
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
        panels, _, product, option = self.weight
        product(rows_of(x), option, panels, self.bias, NO_EPILOGUE, out, pool.WHOLE)

    def of(self, x: Matrix) -> OutMatrix:
        return matmul(x, self.weight, self.bias if len(self.bias) else None)

    def cut(self, count: int) -> list[Projection]:
        if self.width % (count * LANES):
            return []
        spans = pool.spans(self.width, count)
        return [Projected(columns_of(self.weight, span), self.bias[:, span]) for span in spans]


class _RowCache:
    """Projected rows by id. Rows are only ever added, so readers need no lock."""

    def __init__(self, ids: int, capacity: int, width: int) -> None:
        self.rows = np.empty((capacity, width), np.float32)
        self.slots = np.full(ids, -1, np.int64)  # of each id's row, if it is kept
        self.count = self.misses = 0  # the latter since it was full

    def add(self, ids: Indices, rows: Matrix) -> None:
        ids, firsts = np.unique(ids, return_index=True)
        missing = self.slots[ids] < 0  # another thread may have added some meanwhile
        ids, firsts, start = ids[missing], firsts[missing], self.count
        self.count = end = min(start + len(ids), len(self.rows))
        self.rows[start:end] = rows[firsts[: end - start]]
        self.slots[ids[: end - start]] = np.arange(start, end)  # last, as other threads read it


class Embedded(Projection):
    """table[ids] @ weight + bias, or IndexError if an id is not in the table.

    Text repeats its words, so rows are cached, with exactly the bits that computing them gives.
    A full cache that keeps missing is evicted whole, and fills again with the words now in use.
    """

    def __init__(self, table: Matrix, projected: Projected) -> None:
        self.table, self.projected, width = table, projected, projected.width
        self.width, self.work = width, _COPY * width
        self.capacity = min(len(table), settings.embedding_cache_bytes() // (4 * width))
        self.cache, self.writing = _RowCache(len(table), self.capacity, width), threading.Lock()

    def fill(self, x: Indices, out: OutMatrix) -> None:
        cache, unknown = self.cache, np.empty(len(x), np.int64)
        if count := _recall(x, cache.slots, cache.rows, out, unknown):
            ids, rows = x[unknown[:count]], np.empty((count, self.width), np.float32)
            self.projected.fill(self.table[ids], rows)
            out[unknown[:count]] = rows
            if self.capacity and self.writing.acquire(blocking=False):
                try:
                    self._missed(ids, rows)
                finally:
                    self.writing.release()

    def _missed(self, ids: Indices, rows: Matrix) -> None:
        if self.cache.count < self.capacity:
            return self.cache.add(ids, rows)
        self.cache.misses += len(ids)
        if self.cache.misses > _PATIENCE * self.capacity:  # readers keep the old one meanwhile
            self.cache = _RowCache(len(self.table), self.capacity, self.width)


@kernel
def _recall(ids: Indices, slots: Indices, rows: Matrix, out: OutMatrix, unknown: OutIndices) -> int:
    """Copy the rows that are kept. List the tokens of the others, and return how many those are."""
    need_shape(out, len(ids), rows.shape[1])
    count = 0
    for token in range(len(ids)):
        if not 0 <= ids[token] < len(slots):
            raise IndexError("an id is not in the table")
        slot = slots[ids[token]]
        if slot < 0:
            unknown[count] = token
            count += 1
        else:
            coming = ids[min(token + 2, len(ids) - 1)]  # no cache can foresee which row that is
            onward = slots[coming] - slot if 0 <= coming < len(slots) else 0
            for column in range(0, rows.shape[1], LANES):
                fetch_ahead((out,), token, column)
                store(out, token, column, take(rows, 0, (slot, onward, column, rows.shape[1])))
    return count

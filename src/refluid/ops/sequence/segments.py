"""The few steps that sequence operators are built from."""

from collections.abc import Iterable

import numpy as np

from refluid.values import UNKNOWN, Array, Level, LoD, Spec
from refluid.values.lod import Indices


def innermost(x: Spec) -> Level:
    """The level that groups X's rows. A variable may be fed one that it does not declare."""
    return x.lod[-1] if x.lod else UNKNOWN


def uniform_level(count: int, length: int) -> Level:
    """So many sequences of one length."""
    return Level(np.arange(count + 1) * length)


def per_row(numbers: Array, like: Array) -> Array:
    """One number for each row of `like`, shaped to broadcast over it."""
    return numbers.reshape(-1, *[1] * (like.ndim - 1))


def segment_reduce(how: np.ufunc, x: Array, level: Level) -> Array:
    """Combine each sequence's rows into one. An empty sequence gives zeros."""
    if level.lengths.all():
        return how.reduceat(x, level.starts, dtype=x.dtype)
    out = np.zeros_like(x, shape=(level.count, *x.shape[1:]))
    filled = level.lengths > 0
    out[filled] = how.reduceat(x, level.starts[filled], dtype=x.dtype)
    return out


def segment_sum(x: Array, level: Level) -> Array:
    """The sum of each sequence's rows."""
    return segment_reduce(np.add, x, level)


def spread(x: Array, level: Level) -> Array:
    """Row i once for each item of sequence i. The adjoint of `segment_sum`."""
    return x.repeat(level.lengths, 0)


def gather(x: Array, index: Indices, fill: float = 0) -> Array:
    """The rows at these indices, and `fill` where an index is -1."""
    if not len(x):
        return np.full_like(x, fill, shape=(*index.shape, *x.shape[1:]))
    rows = x.take(index, 0)
    rows[index < 0] = fill
    return rows


def scatter_sum(rows: Array, index: Indices, count: int) -> Array:
    """`count` rows, to which each of `rows` is added at its index. The adjoint of `gather`."""
    rows, index = rows.reshape(index.size, *rows.shape[index.ndim :]), index.ravel()
    order = np.argsort(index, kind="stable")[np.count_nonzero(index < 0) :]
    return segment_sum(rows[order], Level.from_lengths(np.bincount(index[order], minlength=count)))


def neighbours(level: Level, offsets: Iterable[int]) -> Indices:
    """For each item, the items at these distances from it; -1 for any outside its sequence."""
    index = np.arange(level.total)[:, None] + np.fromiter(offsets, np.int64)
    outside = (index < spread(level.starts, level)[:, None]) | (
        index >= spread(level.ends, level)[:, None]
    )
    index[outside] = -1
    return index


def mirrored(level: Level) -> Indices:
    """The items, with each sequence back to front."""
    return spread(level.ends - 1, level) - level.positions


def filtered(lod: LoD, keep: Array) -> LoD:
    """The LoD that remains when only the rows marked in `keep` do."""
    kept_before = np.concatenate([[0], keep.cumsum()])
    return (*lod[:-1], Level(kept_before[lod[-1].offsets]))


def pad(rows: Array, level: Level, length: int | None = None, fill: float | Array = 0) -> Array:
    """Sequences side by side, each filled up to `length`, or to the longest."""
    length = level.longest if length is None else length
    padded = np.empty_like(rows, shape=(level.count, length, *rows.shape[1:]))
    padded[...] = fill
    padded[level.owners, level.positions] = rows
    return padded


def unpad(padded: Array, level: Level) -> Array:
    """The inverse of `pad`."""
    return padded[level.owners, level.positions]

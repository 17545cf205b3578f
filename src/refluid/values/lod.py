"""LoD: how a tensor's rows group into sequences, and those into sequences of sequences."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refluid.ir import EnforceNotMet, need
from refluid.ir.forking import cached_property
from refluid.values.device import on_host

Indices = NDArray[np.int64]


class Level:
    """One level of a LoD: sequence i spans items `offsets[i]` to `offsets[i + 1]`.

    A level never changes, so what is derived from it is computed once and shared by every
    operator that sees the batch.
    """

    known = True

    def __init__(self, offsets: ArrayLike) -> None:
        self.offsets: Indices = np.array(on_host(offsets), np.int64)
        self.count = max(len(self.offsets) - 1, 0)  # of sequences
        self.total = int(self.offsets[-1]) if len(self.offsets) else 0  # of items

    @classmethod
    def from_lengths(cls, lengths: ArrayLike) -> "Level":
        lengths = np.asarray(on_host(lengths), np.int64)
        offsets = np.zeros(len(lengths) + 1, np.int64)
        lengths.cumsum(out=offsets[1:])
        return cls(offsets)

    @property
    def starts(self) -> Indices:
        return self.offsets[:-1]

    @property
    def ends(self) -> Indices:
        return self.offsets[1:]

    @cached_property
    def lengths(self) -> Indices:
        return self.ends - self.starts

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    @cached_property
    def owners(self) -> Indices:
        """For each item, the sequence that it is in."""
        return np.arange(self.count).repeat(self.lengths)

    @cached_property
    def positions(self) -> Indices:
        """For each item, its place within its sequence."""
        return np.arange(self.total) - self.starts.repeat(self.lengths)

    @cached_property
    def by_length(self) -> Indices:
        """The sequences, longest first. Equal ones keep their order."""
        return np.argsort(-self.lengths, kind="stable")

    def select(self, sequences: Indices) -> tuple["Level", Indices]:
        """The level that these sequences form, in this order, and the items that they hold."""
        chosen = Level.from_lengths(self.lengths[sequences])
        shifts = self.starts[sequences] - chosen.starts
        return chosen, np.arange(chosen.total) + shifts.repeat(chosen.lengths)

    @cached_property
    def _key(self) -> bytes:
        return self.offsets.tobytes()

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        return isinstance(other, Level) and self.total == other.total and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return np.array2string(self.offsets, separator=", ", threshold=12) if self.known else "?"


UNKNOWN = Level([])
"""Stands for any level while a program is being built. Its count and total are -1."""
UNKNOWN.known, UNKNOWN.count, UNKNOWN.total = False, -1, -1

LoD = tuple[Level, ...]
"""Outermost level first; the last one counts rows. A plain tensor has `()`."""


def checked_lod(levels: Iterable[Any], rows: int | None) -> LoD:
    """A LoD from lists of offsets, refused unless it describes exactly `rows` rows (if given)."""
    lod = tuple(level if isinstance(level, Level) else _level(level) for level in levels)
    for level, below in zip(lod, [*(inner.count for inner in lod[1:]), rows]):
        if not len(level.offsets) or level.offsets[0] or (level.lengths < 0).any():
            raise EnforceNotMet(f"LoD offsets must start at 0 and never fall, but are {level}")
        if below is not None and level.total != below:
            items = "rows" if level is lod[-1] else "sequences in the next level"
            raise EnforceNotMet(
                f"the LoD {level} covers {level.total} {items}, but there are {below}; "
                "the lengths must add up to that"
            )
    return lod


def _level(offsets: Any) -> Level:
    array = whole_numbers(offsets)
    need(array is not None, "a LoD is a list of lists of integers, such as [[0, 2, 5]]")
    return Level(array)  # type: ignore[arg-type]


def whole_numbers(items: Any) -> Indices | None:
    """A list of integers, each of which may be a float or an array of one. None for any other."""
    if isinstance(items, list | tuple) and np.ndarray in set(map(type, items)):
        items = [item.item() if np.shape(item) == (1,) else item for item in items]
    array = np.asarray(on_host(items))
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.dtype.kind == "f" and ((array == array.round()) & (abs(array) < 2**53)).all():
        array = array.astype(np.int64)
    return array if array.ndim == 1 and array.dtype.kind in "iu" else None


def select_items(lod: LoD, items: Indices) -> tuple[Indices, LoD]:
    """The rows and the LoD of some outermost sequences. Without a LoD, each row is an item."""
    levels = []
    for level in lod:
        chosen, items = level.select(items)
        levels.append(chosen)
    return items, tuple(levels)


def concatenate_lods(lods: Iterable[LoD]) -> LoD:
    """The LoD of several batches, one after another."""
    joined = (np.concatenate([level.lengths for level in levels]) for levels in zip(*lods))
    return tuple(map(Level.from_lengths, joined))

"""A table that is too large to hold, saved and loaded a block of rows at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from refluid.ir import VarDesc
from refluid.values import Array, Spec

BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class RowBlocks:
    """Stands for an array in what is saved. Each call of `blocks` gives its rows, in order."""

    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[], Iterable[Array]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        whole = Spec(self.shape, np.dtype(dtype or self.dtype))
        return keep_rows(self.blocks(), range(self.shape[0]), whole)


@dataclass(eq=False)
class SomeRows(VarDesc):
    """A variable of `shape` that is loaded from these `rows` of a saved table of `height`."""

    rows: range = range(0)
    height: int = 0


def row_blocks(table: Spec) -> Iterator[range]:
    """The table's row numbers, in blocks of an even size: normal numbers are drawn in pairs."""
    row_bytes = math.prod(table.shape[1:]) * table.dtype.itemsize
    size = 2 * max(BLOCK_BYTES // (2 * row_bytes), 1)
    return (range(table.shape[0])[at : at + size] for at in range(0, table.shape[0], size))


def keep_rows(blocks: Iterable[Array], rows: range, table: Spec) -> Array:
    """Evenly spaced rows of a table that comes in blocks. They reach to its end."""
    kept = np.empty((len(rows), *table.shape[1:]), table.dtype)
    seen = filled = 0
    for block in blocks:
        part = block[rows.start + filled * rows.step - seen :: rows.step]
        kept[filled : filled + len(part)] = part
        seen, filled = seen + len(block), filled + len(part)
    return kept

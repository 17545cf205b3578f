"""A table in which only some rows are not zero: the gradient of an embedding."""

from dataclasses import dataclass

import numpy as np

from refluid.ir import VarType
from refluid.values.lod import Indices
from refluid.values.tensor import Array, Spec, Tensor


@dataclass(frozen=True, eq=False)
class SparseRows:
    """`values[i]` adds to row `rows[i]` of a table of `height` rows. Rows may repeat."""

    rows: Indices
    values: Array
    height: int

    def tensor(self) -> Tensor:
        shape = (self.height, *self.values.shape[1:])
        return Tensor(self, Spec(shape, self.values.dtype, (), VarType.SELECTED_ROWS))

    def merged(self) -> "SparseRows":
        """The same table with each row once, in ascending order."""
        if (self.rows[1:] > self.rows[:-1]).all():
            return self
        order = np.argsort(self.rows, kind="stable")
        rows, values = self.rows[order], self.values.take(order, 0)
        repeats = np.arange(len(rows)) - np.searchsorted(rows, rows)  # how many came before
        # Add neighbours in pairs, then those in pairs: `np.add.reduceat` is ten times slower.
        later, gap = np.flatnonzero(repeats), 1
        while len(later):
            odd = (repeats[later] & gap) > 0
            values[later[odd] - gap] += values[later[odd]]
            later, gap = later[~odd], 2 * gap
        return SparseRows(rows[repeats == 0], values.compress(repeats == 0, 0), self.height)

    def to_dense(self) -> Array:
        merged = self.merged()
        table = np.zeros_like(self.values, shape=(self.height, *self.values.shape[1:]))
        table[merged.rows] = merged.values
        return table

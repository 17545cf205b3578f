"""LoD in an ONNX graph: each level is a vector of lengths, and the rest is derived from it."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from refluid.ir import need
from refluid.ir.forking import cached_property
from refluid.onnx.graph import Term, arange, concat, constant, full, ox, vector
from refluid.values import Level


class Sequences:
    """The counterpart of `Level`, in terms. Each of them is added to the graph once."""

    def __init__(self, lengths: Term) -> None:
        self.lengths = lengths

    @classmethod
    def between(cls, offsets: Term) -> "Sequences":
        return cls(offsets.cut(1) - offsets.cut(0, -1))

    @cached_property
    def count(self) -> Term:
        return self.lengths.size(0)

    @cached_property
    def offsets(self) -> Term:
        return ox.CumSum(vector([0, self.lengths]), 0)

    @cached_property
    def starts(self) -> Term:
        return self.offsets.cut(0, -1)

    @cached_property
    def ends(self) -> Term:
        return self.offsets.cut(1)

    @cached_property
    def total(self) -> Term:
        return self.offsets.cut(-1)

    @cached_property
    def longest(self) -> Term:
        return vector([0, self.lengths]).reduce("Max", keep=True)

    @cached_property
    def owners(self) -> Term:
        """For each item, its sequence: the number of sequences that end at or before it."""
        zeros, ones = full(self.total + 1, 0, np.int64), full(self.count, 1, np.int64)
        return ox.CumSum(ox.ScatterElements(zeros, self.ends, ones, reduction="add"), 0).cut(0, -1)

    @cached_property
    def positions(self) -> Term:
        return arange(self.total) - self.spread(self.starts)

    @cached_property
    def mirrored(self) -> Term:
        """The items, with each sequence back to front."""
        return self.spread(self.ends - 1) - self.positions

    @cached_property
    def grid(self) -> Term:
        """`[sequences, steps]`: the item in each place. It has a step even if nothing needs one."""
        return self.grid_of(self.longest.at_least(1))

    @cached_property
    def time_major(self) -> Term:
        return self.grid.transpose(1, 0)

    def grid_of(self, length: Term) -> Term:
        """As `grid`, for a given number of steps. -1 is padding."""
        steps = arange(length)
        return (self.starts.unsqueeze(1) + steps).where(steps < self.lengths.unsqueeze(1), -1)

    def spread(self, x: Term) -> Term:
        """A row of x for each item of its sequence."""
        return x.take(self.owners)

    def unpad(self, padded: Term, time_major: bool = False) -> Term:
        """The rows that `grid`, or `time_major`, lays out."""
        outer, inner = (self.owners, self.positions)[:: -1 if time_major else 1]
        rows = padded.reshape(padded.size(0) * padded.size(1), padded.sizes(2))
        return rows.take(outer * padded.size(1) + inner)

    def reduce(self, how: str, x: Term, neutral: float = 0) -> Term:
        """The Sum, or the Max, of each sequence's rows."""
        return gather(x, self.grid, neutral).reduce(how, 1)

    def neighbours(self, shifts: Sequence[int]) -> Term:
        """`[items, shifts]`: the item so far from each, or -1 if that is outside its sequence."""
        places = self.positions.unsqueeze(1) + list(shifts)
        inside = (places >= 0) & (places < self.spread(self.lengths).unsqueeze(1))
        return (places + self.spread(self.starts).unsqueeze(1)).where(inside, -1)

    def select(self, chosen: Term) -> tuple["Sequences", Term]:
        """The level that some sequences form, and the items that they hold."""
        level = Sequences(self.lengths.take(chosen))
        return level, level.spread(self.starts.take(chosen)) + level.positions

    def filtered(self, keep: Term) -> "Sequences":
        """The level that is left when only some items are kept."""
        kept_before = ox.CumSum(vector([0, keep]), 0)
        return Sequences.between(kept_before.take(self.offsets))


class OpenLevel(Level):
    """How `Sequences` travel in a spec, so that operators' own shape rules pass them on."""

    known = False

    def __init__(self, sequences: Sequences) -> None:
        super().__init__([])
        self.sequences, self.count, self.total = sequences, -1, -1


def levels(x: Term) -> list[Sequences]:
    """Outermost first."""
    return [cast(OpenLevel, level).sequences for level in x.spec.lod]


def sequences(x: Term) -> Sequences:
    """The level that groups the rows of an input that must have a LoD."""
    need(x.spec.lod, "its input has no LoD; declare the model's input with lod_level=1")
    return levels(x)[-1]


def gather(x: Term, index: Term, fill: Any = 0) -> Term:
    """The rows at an index, and `fill` where that is -1."""
    return concat([x, ox.Expand(constant(0, x.dtype).like(fill), [1, x.sizes(1)])]).take(index)

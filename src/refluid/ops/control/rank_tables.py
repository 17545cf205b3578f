"""Stepping through a batch of sequences in parallel, the longest first, as DynamicRNN does."""

from dataclasses import dataclass, field

import numpy as np

from refluid.ir import VarType
from refluid.ir.forking import cached_property
from refluid.ops import Op, Slot, arrays, constant, ints, need, tensors
from refluid.ops.control.arrays import COUNT, array_of, filled, position
from refluid.ops.control.scans import padded
from refluid.values import UNKNOWN, Array, Level, LoD, PackedArray, Spec, Tensor, TensorArray, dense
from refluid.values.lod import Indices, concatenate_lods, select_items

_TABLE = Spec((), np.dtype("int64"), (), VarType.LOD_RANK_TABLE)
table = Slot(kinds=frozenset({VarType.LOD_RANK_TABLE}), constant=True)


@dataclass(frozen=True)
class RankTable:
    """The last level of `lod` has the sequences. Step t takes item t of each that has one."""

    lod: LoD
    _prefixes: dict[tuple[LoD, int], tuple[int, LoD]] = field(default_factory=dict)

    @property
    def level(self) -> Level:
        return self.lod[-1]

    @cached_property
    def steps(self) -> Level:
        """How many sequences are alive at each step. There is a first step even if none is."""
        return Level.from_lengths(np.bincount(self.level.positions, minlength=1))

    @cached_property
    def ranks(self) -> Indices:
        """For each item, the place of its sequence among all, longest first."""
        return np.argsort(self.level.by_length)[self.level.owners]

    @cached_property
    def places(self) -> Indices:
        """For each item, where it comes when the steps follow one another."""
        return self.steps.starts[self.level.positions] + self.ranks

    @cached_property
    def order(self) -> Indices:
        """The items, step after step."""
        return np.argsort(self.places)

    def items(self) -> list[tuple[int, int]]:
        """The index and the length of each sequence, longest first."""
        order = self.level.by_length
        return list(zip(order.tolist(), self.level.lengths[order].tolist()))

    def inner(self, spec: Spec) -> LoD:
        """The LoD within a tensor's items. With none, an item is a row."""
        depth = len(self.lod)
        need(
            spec.lod[depth - 1 : depth] == (self.level,),
            f"the sequences must have the LoD {self.level}, as the first step input has",
        )
        return spec.lod[depth:]

    def split(self, spec: Spec) -> list[tuple[Indices, LoD]]:
        """The rows and the LoD of each step of a tensor."""
        lod = self.inner(spec)
        return [select_items(lod, items) for items in np.split(self.order, self.steps.ends[:-1])]

    def packed(self, rows: Array) -> Tensor:
        """The steps of a tensor whose items are rows."""
        return PackedArray(rows.take(self.order, 0), self.steps).tensor()

    def unpacked(self, array: TensorArray) -> Array | None:
        """The inverse of `packed`, or None for an array of another kind."""
        if not isinstance(array, PackedArray) or array.rows != self.steps:
            return None
        return None if array.whole is None else array.whole.take(self.places, 0)

    def prefix(self, spec: Spec, step: int) -> tuple[int, LoD]:
        """The number of rows and the LoD of what is alive at a step, in a tensor in rank order."""
        alive = int(self.steps.lengths[step]) if step < self.steps.count else 0
        count = spec.lod[0].count if spec.lod else spec.shape[0]
        need(alive <= count, f"{alive} sequences are alive at step {step}, but X has only {count}")
        if not spec.lod:
            return alive, ()
        if (spec.lod, alive) not in self._prefixes:  # so that steps share their levels
            rows, lod = select_items(spec.lod, np.arange(alive))
            self._prefixes[spec.lod, alive] = len(rows), lod
        return self._prefixes[spec.lod, alive]


def _any_rows(x: Spec, depth: int) -> Spec:
    return x.replace([-1, *x.shape[1:]], lod=(UNKNOWN,) * depth)


class lod_rank_table(Op):
    """The sequences of one level of X, ranked by length."""

    inputs, outputs = {"X": constant(tensors)}, {"Out": table}
    level: int = 0

    def infer(self) -> Spec:
        return _TABLE

    def run(self, x_spec: Spec) -> Tensor:
        need(
            0 <= self.level < len(x_spec.lod), f"X has no LoD level {self.level}; feed a LoDTensor"
        )
        return Tensor(RankTable(x_spec.lod[: self.level + 1]), _TABLE)


class max_sequence_len(Op):
    inputs, outputs = {"RankTable": table}, {"Out": ints}

    def infer(self) -> Spec:
        return COUNT

    def run(self, rank_table: RankTable) -> Array:
        return np.array([rank_table.level.longest], np.int64)


class lod_tensor_to_array(Op):
    """An array with one entry for each step."""

    inputs, outputs = {"X": tensors, "RankTable": table}, {"Out": arrays}

    def infer(self, x: Spec) -> Spec:
        return array_of(_any_rows(x, max(len(x.lod) - 1, 0)))

    def run(self, x: Array, x_spec: Spec, rank_table: RankTable) -> Tensor:
        if not rank_table.inner(x_spec):
            return rank_table.packed(x)
        steps = rank_table.split(x_spec)
        return TensorArray(dense(x.take(rows, 0), lod) for rows, lod in steps).tensor()

    def backward(self, x_spec: Spec, rank_table: RankTable, d_out: TensorArray) -> Array:
        if not rank_table.inner(x_spec) and (d_x := rank_table.unpacked(d_out)) is not None:
            return d_x
        d_x = np.zeros(x_spec.shape, x_spec.dtype, like=d_out.any_array())
        steps = rank_table.split(x_spec)
        for index, entry in d_out.entries().items():
            d_x[steps[index][0]] = entry.data
        return d_x


class array_to_lod_tensor(Op):
    """The steps put back together as sequences, in the batch's first order."""

    inputs = {"X": arrays, "RankTable": table}

    def infer(self, x: Spec) -> Spec:
        return _any_rows(x, len(x.lod) + 1)

    def run(self, x: TensorArray, x_spec: Spec, rank_table: RankTable) -> Tensor:
        if rank_table.level.longest and (joined := rank_table.unpacked(x)) is not None:
            return dense(joined, rank_table.lod)
        level, steps = rank_table.level, filled(x)[: rank_table.level.longest]
        if not level.longest:
            empty = np.zeros([0, *(max(size, 0) for size in x_spec.shape[1:])], x_spec.dtype)
            return dense(empty, rank_table.lod + (Level([0]),) * len(x_spec.lod))
        counts = [step.spec.lod[0].count if step.spec.lod else len(step.data) for step in steps]
        need(
            len(steps) == level.longest and (counts >= rank_table.steps.lengths).all(),
            "each step's output must have a row or a sequence for each sequence that is alive",
        )
        items = Level.from_lengths(counts).starts[level.positions] + rank_table.ranks
        rows, lod = select_items(concatenate_lods([step.spec.lod for step in steps]), items)
        joined = np.concatenate([step.data for step in steps])
        return dense(joined.take(rows, 0), rank_table.lod + lod)

    def backward(
        self, x: TensorArray, rank_table: RankTable, out_spec: Spec, d_out: Array
    ) -> Tensor:
        if isinstance(x, PackedArray) and x.rows == rank_table.steps and not x.sequences:
            return rank_table.packed(d_out)
        gradients = []
        for step, (rows, _) in zip(
            filled(x)[: rank_table.level.longest], rank_table.split(out_spec)
        ):
            gradients.append(Tensor(padded(d_out.take(rows, 0), len(step.data)), step.spec))
        return TensorArray(gradients).tensor()


class shrink_rnn_memory(Op):
    """The leading rows or sequences of X: those of the sequences still alive at step I."""

    inputs = {"X": tensors, "RankTable": table, "I": ints}
    linear = "jointly"
    views = True

    def infer(self, x: Spec) -> Spec:
        return _any_rows(x, len(x.lod))

    def run(self, x: Array, x_spec: Spec, rank_table: RankTable, i: Array) -> Tensor:
        rows, lod = rank_table.prefix(x_spec, position(i))
        return dense(x[:rows], lod)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return padded(d_out, x_spec.shape[0])


class reorder_lod_tensor_by_rank(Op):
    """X's sequences, or rows, in the table's order."""

    inputs = {"X": tensors, "RankTable": table}
    linear = "jointly"

    def infer(self, x: Spec) -> Spec:
        return x.replace(lod=(UNKNOWN,) * len(x.lod))

    def order(self, x: Spec, rank_table: RankTable) -> tuple[Indices, LoD]:
        count, ranked = x.lod[0].count if x.lod else x.shape[0], rank_table.level.count
        need(count == ranked, f"X has {count} rows or sequences, but the batch has {ranked}")
        return select_items(x.lod, rank_table.level.by_length)

    def run(self, x: Array, x_spec: Spec, rank_table: RankTable) -> Tensor:
        rows, lod = self.order(x_spec, rank_table)
        return dense(x.take(rows, 0), lod)

    def backward(self, x_spec: Spec, rank_table: RankTable, d_out: Array) -> Array:
        d_x = np.empty_like(d_out)
        d_x[self.order(x_spec, rank_table)[0]] = d_out
        return d_x

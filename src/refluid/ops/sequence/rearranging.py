"""Operators that move, repeat or drop the rows of each sequence."""

from collections.abc import Sequence

import numpy as np

from refluid.ops import (
    Op,
    constant,
    fits,
    ints,
    many,
    need,
    numbers,
    same_dtype,
    sequences,
    shapes_fit,
    size,
    tensors,
    total,
)
from refluid.ops.sequence.segments import (
    filtered,
    gather,
    innermost,
    mirrored,
    neighbours,
    segment_sum,
    spread,
)
from refluid.ops.tagging.tokens import need_within
from refluid.values import UNKNOWN, Array, Level, LoD, Spec, Tensor, dense
from refluid.values.lod import Indices


class sequence_expand_as(Op):
    """Repeat X's i-th row as often as Y's i-th sequence is long."""

    inputs = {"X": tensors, "Y": constant(tensors)}
    linear = "jointly"

    def infer(self, x: Spec, y: Spec) -> Spec:
        level, rows = innermost(y), x.shape[0]
        need(fits(rows, level.count), f"X has {rows} rows but Y has {level.count} sequences")
        return x.replace([level.total, *x.shape[1:]], lod=y.lod)

    def run(self, x: Array, y_spec: Spec) -> Array:
        return spread(x, sequences(y_spec, "Y"))

    def backward(self, y_spec: Spec, d_out: Array) -> Array:
        return segment_sum(d_out, y_spec.lod[-1])


class sequence_reverse(Op):
    """Each innermost sequence back to front."""

    inputs, outputs = {"X": tensors}, {"Y": tensors}
    linear = "jointly"

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array, x_spec: Spec) -> Array:
        return x.take(mirrored(sequences(x_spec)), 0)

    def backward(self, x_spec: Spec, d_y: Array) -> Array:
        return d_y.take(mirrored(x_spec.lod[-1]), 0)


class sequence_concat(Op):
    """Join the inputs' i-th sequences, for each i, at the outermost level."""

    inputs = {"X": many(tensors)}
    linear = "jointly"

    def infer(self, x: list[Spec]) -> Spec:
        first = x[0]
        same_dtype(*x)
        need(all(shapes_fit(p.shape[1:], first.shape[1:]) for p in x), "the rows must be alike")
        shape = [total(part.shape[0] for part in x), *first.shape[1:]]
        if not all(innermost(part).known for part in x):
            return first.replace(shape, lod=(UNKNOWN,) * max(len(part.lod) for part in x))
        need(len({len(part.lod) for part in x}) == 1, "the inputs must have as many LoD levels")
        counts = [part.lod[0].count for part in x]
        need(len(set(counts)) == 1, f"the inputs must have as many sequences, but have {counts}")
        return first.replace(shape, lod=_interleaved(x)[0])

    def run(self, x: list[Array], x_spec: list[Spec]) -> Array:
        for part in x_spec:
            sequences(part)
        return np.concatenate(x).take(_interleaved(x_spec)[1], 0)

    def backward(self, x_spec: list[Spec], d_out: Array) -> list[Array]:
        stacked = np.empty_like(d_out)
        stacked[_interleaved(x_spec)[1]] = d_out
        return np.split(stacked, np.cumsum([part.shape[0] for part in x_spec[:-1]], dtype=int))


def _interleaved(parts: Sequence[Spec]) -> tuple[LoD, Indices]:
    """The LoD of the joined sequences, and where their rows are when the parts are stacked."""
    count, lod = parts[0].lod[0].count, []
    items = np.arange(len(parts) * count).reshape(len(parts), count).T.ravel()
    for levels in zip(*(part.lod for part in parts)):
        stacked = Level.from_lengths(np.concatenate([level.lengths for level in levels]))
        chosen, items = stacked.select(items)
        lod.append(chosen)
    return (Level(lod[0].offsets[:: len(parts)]), *lod[1:]), items


class sequence_slice(Op):
    """`Length[i]` rows of sequence i, from `Offset[i]` on."""

    inputs = {"X": tensors, "Offset": ints, "Length": ints}
    linear = "jointly"

    def infer(self, x: Spec, offset: Spec, length: Spec) -> Spec:
        count = innermost(x).count
        need(
            fits(size(offset.shape), count) and fits(size(length.shape), count),
            f"Offset and Length must have one number for each of the {count} sequences",
        )
        return x.replace([-1, *x.shape[1:]], lod=(*x.lod[:-1], UNKNOWN))

    def rows(self, x: Spec, offset: Array, length: Array) -> tuple[Level, Indices]:
        level, offset, length = sequences(x), offset.ravel(), length.ravel()
        wrong = (offset < 0) | (length < 0) | (length > level.lengths - offset)
        for i in np.flatnonzero(wrong)[:1]:
            need(
                False,
                f"sequence {i} has {level.lengths[i]} rows, "
                f"so {length[i]} cannot be taken from offset {offset[i]}",
            )
        kept = Level.from_lengths(length)
        return kept, spread(level.starts + offset, kept) + kept.positions

    def run(self, x: Array, x_spec: Spec, offset: Array, length: Array) -> Tensor:
        kept, rows = self.rows(x_spec, offset, length)
        return dense(x.take(rows, 0), (*x_spec.lod[:-1], kept))

    def backward(self, x_spec: Spec, offset: Array, length: Array, d_out: Array) -> Array:
        d_x = np.zeros_like(d_out, shape=x_spec.shape)
        d_x[self.rows(x_spec, offset, length)[1]] = d_out
        return d_x


class sequence_scatter(Op):
    """X, with the i-th sequence of Updates added to row i, at the columns in Ids."""

    inputs = {"X": numbers, "Ids": ints, "Updates": numbers}
    linear = "jointly"

    def infer(self, x: Spec, ids: Spec, updates: Spec) -> Spec:
        same_dtype(x, updates)
        need(fits(size(ids.shape[1:]), 1), "Ids must have one number in each row")
        need(fits(size(ids.shape), size(updates.shape)), "there must be one update for each id")
        count = innermost(ids).count
        need(fits(count, x.shape[0]), f"X has {x.shape[0]} rows but Ids has {count} sequences")
        return x

    def places(self, x: Spec, ids: Array, ids_spec: Spec) -> Indices:
        width = size(x.shape[1:])
        need_within("an id", ids, width - 1)
        return sequences(ids_spec, "Ids").owners * width + ids.ravel()

    def run(self, x: Array, x_spec: Spec, ids: Array, ids_spec: Spec, updates: Array) -> Array:
        out = x.flatten()
        np.add.at(out, self.places(x_spec, ids, ids_spec), updates.ravel())
        return out.reshape(x.shape)

    def backward(
        self, x_spec: Spec, ids: Array, ids_spec: Spec, updates_spec: Spec, d_out: Array
    ) -> tuple[Array, Array]:
        return d_out, d_out.take(self.places(x_spec, ids, ids_spec)).reshape(updates_spec.shape)


def need_one_id_to_a_row(x: Spec, slot: str = "X") -> None:
    """Refuse rows that are wider."""
    need(fits(size(x.shape[1:]), 1), f"{slot} must have one id in each row")


class sequence_erase(Op):
    """The ids that are not among `tokens`."""

    inputs = {"X": ints}
    tokens: list[int]

    def infer(self, x: Spec) -> Spec:
        need_one_id_to_a_row(x)
        return x.replace([-1, 1], lod=(*x.lod[:-1], UNKNOWN))

    def run(self, x: Array, x_spec: Spec) -> Tensor:
        ids = x.ravel()[: sequences(x_spec).total]  # `ctc_align` may leave a row in no sequence
        keep = ~np.isin(ids, self.tokens)
        return dense(ids[keep, None], filtered(x_spec.lod, keep))


class sequence_enumerate(Op):
    """For each id, the `win_size` ids from it on, with `pad_value` past its sequence's end."""

    inputs, outputs = {"X": ints}, {"Out": constant(ints)}
    win_size: int
    pad_value: int = 0

    def infer(self, x: Spec) -> Spec:
        need_one_id_to_a_row(x)
        need(self.win_size > 0, f"win_size is {self.win_size}, but must be positive")
        return x.replace([x.shape[0], self.win_size])

    def run(self, x: Array, x_spec: Spec) -> Array:
        index = neighbours(sequences(x_spec), range(self.win_size))
        return gather(x.ravel(), index, self.pad_value)

"""Repeating sequences."""

import numpy as np

from refluid.ops import Op, constant, fits, need, numbers, tensors
from refluid.ops.backward import backward_of
from refluid.ops.sequence.segments import segment_sum
from refluid.values import UNKNOWN, Array, Level, Spec


class sequence_expand(Op):
    """Repeat X's i-th sequence (or row) as often as Y's i-th, at `ref_level`, is long."""

    inputs = {"X": numbers, "Y": constant(tensors)}
    linear = "jointly"
    views = True
    ref_level: int = -1

    def infer(self, x: Spec, y: Spec) -> Spec:
        need(x.ndim >= 2, "X must have a rank of 2 or more")
        need(len(x.lod) <= 1, "X must have at most one LoD level")
        need(self.ref_level >= -1, f"ref_level is {self.ref_level}, but must be -1 or a level")
        if not (x.known and y.known and y.lod):
            return x.replace([-1, *x.shape[1:]], lod=(UNKNOWN,) * len(x.lod))
        counts = self.counts(y)
        if not counts.count:
            return x
        given, unit = (x.lod[0].count, "sequences") if x.lod else (x.shape[0], "rows")
        need(given == counts.count, f"X has {given} {unit} but Y has {counts.count} sequences")
        if not x.lod:
            return x.replace([counts.total, *x.shape[1:]])
        level = Level.from_lengths(x.lod[0].lengths.repeat(counts.lengths))
        return x.replace([level.total, *x.shape[1:]], lod=(level,))

    def counts(self, y: Spec) -> Level:
        """The level whose lengths say how often to repeat."""
        need(y.lod, "Y has no LoD; declare it with lod_level=1 and feed it as a LoDTensor")
        need(self.ref_level < len(y.lod), f"ref_level is {self.ref_level}, which Y does not have")
        return y.lod[self.ref_level]

    def run(self, x: Array, x_spec: Spec, y_spec: Spec) -> Array:
        counts = self.counts(y_spec)
        if not counts.count:
            return x
        return x.take(x_spec.lod[0].select(counts.owners)[1] if x_spec.lod else counts.owners, 0)

    def backward(self, x_spec: Spec, y_spec: Spec, d_out: Array) -> Array:
        counts = self.counts(y_spec)
        if not counts.count:
            return d_out
        if not x_spec.lod:
            return segment_sum(d_out, counts)
        # Bring the copies of each row together.
        level = x_spec.lod[0]
        order = np.argsort(level.select(counts.owners)[1], kind="stable")
        return segment_sum(d_out[order], Level.from_lengths(counts.lengths[level.owners]))


class sequence_expand_grad(backward_of(sequence_expand)):  # type: ignore[misc]
    """The backward kernel under Fluid's name, for programs that append it themselves."""

    def infer(self, x: Spec, y: Spec, d_out: Spec) -> Spec:
        rows = sequence_expand.infer(self, x, y).shape[0]
        need(fits(d_out.shape[0], rows), f"Out@GRAD must have {rows} rows, as X has when expanded")
        need(all(map(fits, d_out.shape[1:], x.shape[1:])), "Out@GRAD must be as wide as X")
        return x.replace(dtype=d_out.dtype)

"""Operators that look at a whole sequence at once: pooling and softmax."""

from typing import Any

import numpy as np

from refluid.ir import Long
from refluid.ops import (
    Op,
    Value,
    apply,
    constant,
    fits,
    floats,
    ints,
    maybe_unset,
    need,
    optional,
    scratch,
    sequences,
    size,
    tensors,
)
from refluid.ops.sequence.segments import (
    gather,
    innermost,
    per_row,
    scatter_sum,
    segment_reduce,
    segment_sum,
    spread,
)
from refluid.ops.tagging.tokens import need_within
from refluid.values import Array, Level, SparseRows, Spec, Tensor

SUMS = {"SUM": 0.0, "SQRT": 0.5, "AVERAGE": 1.0}
"""The pool types that add the rows, with the power of the length that they then divide by."""
POOL_TYPES = (*SUMS, "MAX", "FIRST", "LAST")


class sequence_pool(Op):
    """One row for each innermost sequence. An empty one gives `pad_value`."""

    outputs = {"Out": tensors, "MaxIndex": scratch}
    pooltype: str = "AVERAGE"
    pad_value: float = 0.0
    is_test: bool = False

    def infer(self, x: Spec) -> Any:
        if self.pooltype not in POOL_TYPES:
            need(False, f"pooltype is {self.pooltype!r}, not one of {', '.join(POOL_TYPES)}")
        out = x.replace([innermost(x).count, *x.shape[1:]], lod=x.lod[:-1])
        return (out, out.replace(dtype="int32", lod=())) if self.pooltype == "MAX" else out

    def run(self, x: Array, x_spec: Spec) -> Any:
        level = sequences(x_spec)
        if self.pooltype in SUMS:
            return self.padded(self.divided(segment_sum(x, level), level), level)
        if self.pooltype != "MAX":
            return gather(x, self.chosen(level), self.pad_value)
        out = segment_reduce(np.maximum, x, level)
        winners = _first_rows_that_reach(out, x, level) if "max_index" in self.wanted else None
        return self.padded(out, level), winners

    def grad(self, x_spec: Value, max_index: Value | None, d_out: Value) -> Value:
        rows = {"X": d_out, "Like": x_spec, "MaxIndex": max_index}
        return apply("unpool_sequences", **rows, pooltype=self.pooltype)

    def backward(self, x_spec: Spec, max_index: Array | None, d_out: Array) -> Array:
        level = x_spec.lod[-1]
        if self.pooltype in SUMS:
            return spread(self.divided(d_out, level), level)
        d_x, filled = np.zeros_like(d_out, shape=x_spec.shape), level.lengths > 0
        if max_index is None:
            d_x[self.chosen(level)[filled]] = d_out[filled]
        else:
            np.put_along_axis(d_x, max_index[filled], d_out[filled], 0)
        return d_x

    def divided(self, sums: Array, level: Level) -> Array:
        if self.pooltype == "SUM":
            return sums
        divisors = np.maximum(level.lengths, 1) ** SUMS[self.pooltype]
        return sums / per_row(divisors.astype(sums.dtype), sums)

    def padded(self, out: Array, level: Level) -> Array:
        if self.pad_value:
            out[level.lengths == 0] = self.pad_value
        return out

    def chosen(self, level: Level) -> Array:
        """The first or last row of each sequence, or -1."""
        return np.where(
            level.lengths, level.starts if self.pooltype == "FIRST" else level.ends - 1, -1
        )


class unpool_sequences(Op):
    """The gradient of pooling Like: each row of X goes back to the rows that it was made of."""

    inputs = {"X": floats, "Like": constant(floats), "MaxIndex": optional(maybe_unset(scratch))}
    linear = "jointly"
    pooltype: str = "AVERAGE"

    def infer(self, like: Spec) -> Spec:
        return like

    def run(self, x: Array, like_spec: Spec, max_index: Array | None) -> Array:
        return sequence_pool(self.attrs).backward(like_spec, max_index, x)

    def backward(self, like_spec: Spec, max_index: Array | None, d_out: Array) -> Array:
        if max_index is None:
            return sequence_pool(self.attrs).run(d_out, like_spec)
        filled = like_spec.lod[-1].lengths > 0
        d_x = np.zeros_like(d_out, shape=max_index.shape)
        d_x[filled] = np.take_along_axis(d_out, max_index[filled], 0)
        return d_x


def _first_rows_that_reach(top: Array, x: Array, level: Level) -> Array:
    rows = per_row(np.arange(len(x), dtype=np.int32), x)
    candidates = np.where(x < spread(top, level), np.int32(len(x)), rows)
    winners = segment_reduce(np.minimum, candidates, level)
    winners[level.lengths == 0] = -1
    return winners


class sequence_softmax(Op):
    """Scale exp(X), one number to a row, so that it sums to one over each sequence."""

    def infer(self, x: Spec) -> Spec:
        need(fits(size(x.shape[1:]), 1), "X must have one number in each row")
        return x

    def run(self, x: Array, x_spec: Spec) -> Array:
        level = sequences(x_spec)
        e = np.exp(x - spread(segment_reduce(np.maximum, x, level), level))
        return e / spread(segment_sum(e, level), level)

    def grad(self, out: Value, d_out: Value) -> Value:
        weighted = out * d_out
        totals = apply("sequence_pool", X=weighted, pooltype="SUM")
        return weighted - out * apply("sequence_expand_as", X=totals, Y=out)

    def backward(self, out: Array, out_spec: Spec, d_out: Array) -> Array:
        level = out_spec.lod[-1]
        return out * (d_out - spread(segment_sum(out * d_out, level), level))


class fused_embedding_seq_pool(Op):
    """The sum of each sequence's embeddings. A row of several ids gives them side by side."""

    inputs = {"W": floats, "Ids": ints}
    combiner: str = "sum"
    padding_idx: Long = Long(-1)
    is_sparse: bool = False

    def infer(self, w: Spec, ids: Spec) -> Spec:
        need(self.combiner == "sum", f"combiner is {self.combiner!r}, but only 'sum' exists")
        need(w.ndim == 2, f"W must have a rank of 2, not {w.ndim}")
        width = size([*ids.shape[1:], w.shape[1]])
        return w.replace([innermost(ids).count, width], lod=ids.lod[:-1])

    def looked_up(self, ids: Array) -> Array:
        return np.where(ids == self.padding_idx, -1, ids).ravel()

    def run(self, w: Array, ids: Array, ids_spec: Spec, out_spec: Spec) -> Array:
        level = sequences(ids_spec, "Ids")
        need_within("an id", ids, len(w) - 1)
        rows = gather(w, self.looked_up(ids))
        return segment_sum(rows.reshape(len(ids), out_spec.shape[1]), level)

    def backward(self, w_spec: Spec, ids: Array, ids_spec: Spec, d_out: Array) -> Array | Tensor:
        (height, width), index = w_spec.shape, self.looked_up(ids)
        rows = spread(d_out, ids_spec.lod[-1]).reshape(len(index), width)
        if self.is_sparse:
            return SparseRows(index[index >= 0], rows[index >= 0], height).tensor()
        return scatter_sum(rows, index, height)

"""Kinds of attention that Fluid has as single operators."""

from typing import Any

import numpy as np

from refluid.ops import (
    Op,
    Value,
    apply,
    fits,
    floats,
    ints,
    need,
    optional,
    same_dtype,
    scratch,
    sequences,
)
from refluid.ops.composite import Composite
from refluid.ops.recurrent.common import activation, count_of, need_shape, starting, steps
from refluid.ops.sequence.segments import segment_reduce, segment_sum, spread
from refluid.values import Array, Spec


class attention_lstm(Op):
    """An LSTM whose input at each step is a mean of the sequence's rows, weighted by its cell.

    LSTMWeight has the hidden state's rows, then the input's. Its gates are forget, input, output
    and candidate. No other operator loops like this, so it has a kernel of its own.
    """

    inputs = dict.fromkeys(["X", "C0", "AttentionWeight", "LSTMWeight", "LSTMBias"], floats)
    inputs |= dict.fromkeys(
        ["H0", "AttentionBias", "AttentionScalar", "AttentionScalarBias"], optional(floats)
    )
    outputs = {"Hidden": floats, "Cell": floats}
    outputs |= dict.fromkeys(["AttentionedX", "AttentionFCOut", "LSTMX", "LSTMOUT"], scratch)
    differentiable = False
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    candidate_activation: str = "tanh"

    def infer(self, *specs: Any) -> tuple[Spec, Spec]:
        same_dtype(*specs)
        given = dict(zip(self.inputs, specs))
        x, weight = given["X"], given["LSTMWeight"]
        need(x.ndim == weight.ndim == 2, "X and LSTMWeight must be matrices")
        width = weight.shape[1] // 4
        both, state = x.shape[1] + width, (count_of(x), width)
        shapes = {"C0": state, "H0": state, "AttentionWeight": (both, 1)}
        shapes |= {"LSTMWeight": (both, 4 * width), "LSTMBias": (1, 4 * width)}
        for slot in [*given][1:]:
            need_shape(slot, given[slot], *shapes.get(slot, (1, 1)))
        return (x.replace((x.shape[0], width)),) * 2

    def run(
        self,
        x: Array,
        x_spec: Spec,
        c0: Array,
        h0: Array | None,
        attention_weight: Array,
        attention_bias: Array | None,
        attention_scalar: Array | None,
        attention_scalar_bias: Array | None,
        lstm_weight: Array,
        lstm_bias: Array,
    ) -> tuple[Array, Array]:
        level, columns = sequences(x_spec), x.shape[1]
        gate, squash, candidate = (activation(name, True).of for name in self.attrs.values())
        hidden, cell = (np.empty_like(x, shape=(len(x), c0.shape[1])) for _ in range(2))
        h, c = starting(h0, level, hidden), c0.copy()
        own = x @ attention_weight[:columns] + (0 if attention_bias is None else attention_bias)
        for going, rows in steps(level):
            scores = np.maximum(own + spread(c @ attention_weight[columns:], level), 0)
            if attention_scalar is not None:
                shift = 0 if attention_scalar_bias is None else attention_scalar_bias
                scores = np.maximum(scores * attention_scalar + shift, 0)
            e = np.exp(scores - spread(segment_reduce(np.maximum, scores, level), level))
            mean = segment_sum(e * x, level)[going] / segment_sum(e, level)[going]
            gates = np.concatenate([h[going], mean], 1) @ lstm_weight + lstm_bias
            f, i, o, g = np.split(gates, 4, axis=1)
            c[going] = cell[rows] = gate(f) * c[going] + gate(i) * candidate(g)
            h[going] = hidden[rows] = gate(o) * squash(cell[rows])
        return hidden, cell


class conv_shift(Op):
    """Each row of X, as a ring, correlated with that row of Y, whose middle is no shift."""

    inputs = {"X": floats, "Y": floats}
    linear = "separately"

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        need(x.ndim == y.ndim == 2, "X and Y must be matrices")
        need(fits(x.shape[0], y.shape[0]), "X and Y must have the same number of rows")
        need(y.shape[1] % 2, f"Y has {y.shape[1]} columns, but must have an odd number")
        need(x.shape[1] < 0 or y.shape[1] <= x.shape[1], "Y must be no wider than X")
        return x

    def run(self, x: Array, y: Array) -> Array:
        return (_windows(x, y.shape[1]) * y[:, None]).sum(2)

    def backward(self, x: Array, y: Array, d_out: Array) -> tuple[Array, Array]:
        d_x = conv_shift.run(self, d_out, y[:, ::-1])
        return d_x, (_windows(x, y.shape[1]) * d_out[:, :, None]).sum(1)


def _windows(rings: Array, width: int) -> Array:
    """For each element, the `width` around it."""
    length = rings.shape[1]
    return rings.take((np.arange(length)[:, None] + np.arange(width) - width // 2) % length, 1)


class rank_attention(Composite):
    """The sum of each row's neighbours in X, each times the matrix for their pair of ranks.

    A row of RankOffset is its own rank, then MaxRank pairs of a neighbour's rank and row. Ranks
    start at 1, and a lower one means none. RankParam stacks the MaxRank^2 matrices.
    """

    inputs = {"X": floats, "RankOffset": ints, "RankParam": floats}
    MaxRank: int = 3

    def compose(self, x: Value, rank_offset: Value, rank_param: Value) -> Value:
        offsets = _as_int64(rank_offset)
        own, *pairs = apply("split", X=offsets, sections=[1] * (2 * self.MaxRank + 1), axis=1)
        ranks, rows = (apply("concat", X=pairs[first::2], axis=1) for first in (0, 1))
        present = _as_int64(apply("elementwise_min", X=ranks, Y=own) > 0)
        # Each neighbour is added at the place of its matrix, so that one product does the rest.
        places = ((own - 1) * self.MaxRank + (ranks - 1)) * present
        chosen = apply("one_hot_v2", X=places, depth=self.MaxRank**2, dtype="int64")
        ids = apply("elementwise_mul", X=chosen, Y=(rows + 1) * present, axis=0)
        table = apply("pad", X=x, paddings=[1, 0, 0, 0])  # id 0 is a row of zeros
        placed = apply("reduce_sum", X=apply("lookup_table_v2", W=table, Ids=ids), dim=[1])
        return apply("mul", X=placed, Y=rank_param)


def _as_int64(x: Value) -> Value:
    return apply("cast", X=x, in_dtype="int32", out_dtype="int64")  # only a gradient reads in_dtype

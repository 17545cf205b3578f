"""Projected recurrences that keep what their gradient needs, as a pass makes them for training."""

from typing import Any

import numpy as np

from refluid.ops import floats, scratch
from refluid.ops.math.mul import as_matrix
from refluid.ops.recurrent.gru import gru
from refluid.ops.recurrent.lstm import lstm
from refluid.ops.recurrent.projected import Projected, projected_gru, projected_lstm
from refluid.values import Array, Spec

Arrays = tuple[Array, ...]


class Trainable(Projected):
    """Like Out, Gates and Cell are those of all the recurrences, side by side."""

    inputs = {slot: kind for slot, kind in Projected.inputs.items() if slot != "Ids"}
    outputs = {"Out": floats, "Gates": scratch, "Cell": scratch}
    differentiable = True

    def forward_one(self, reverse: bool, spec: Spec, x: Array, weight: Array, bias: Any) -> Arrays:
        """One recurrence's share of each output."""
        raise NotImplementedError

    def backward_one(self, reverse: bool, spec: Spec, *values: Any) -> Any:
        """The gradients of one's gates, weight and bias, from (weight, bias, *outputs, d_out)."""
        raise NotImplementedError

    def infer(  # type: ignore[override]
        self, x: Spec, projection: list[Spec], shift: Any, weight: list[Spec], bias: Any
    ) -> tuple[Spec, ...]:
        out = super().infer(x, None, projection, shift, weight, bias)
        return out, out.replace((out.shape[0], len(weight) * weight[0].shape[1])), out

    def run(  # type: ignore[override]
        self, x: Array, projection: Any, shift: Any, weight: Any, bias: Any, out_spec: Spec
    ) -> Arrays:
        shares = [
            self.forward_one(reverse, out_spec, as_matrix(x, 1) @ p + (0 if s is None else s), w, b)
            for reverse, p, s, w, b in self.branches(projection, shift, weight, bias)
        ]
        return tuple(np.concatenate(each, 1) for each in zip(*shares))

    def backward(
        self,
        x: Array,
        x_spec: Spec,
        projection: list[Array],
        shift_spec: list[Spec],
        weight: list[Array],
        bias: list[Array],
        out: Array,
        gates: Array,
        cell: Array,
        d_out: Array,
    ) -> tuple[Any, ...]:
        shares = (np.split(each, len(weight), axis=1) for each in (out, gates, cell, d_out))
        branches = self.branches(weight, bias, *shares)
        d_gates, d_weight, d_bias = zip(
            *(self.backward_one(reverse, x_spec, *values) for reverse, *values in branches)
        )
        d_x: Any = sum(d @ p.T for d, p in zip(d_gates, projection))
        d_projection = [as_matrix(x, 1).T @ d for d in d_gates]
        d_shift = [d.sum(0).reshape(spec.shape) for d, spec in zip(d_gates, shift_spec)]
        return d_x.reshape(x.shape), d_projection, d_shift, [*d_weight], [*d_bias]


class trainable_gru(Trainable, projected_gru):
    """GRUs with their projections. A GRU's cell is its hidden state."""

    def forward_one(self, reverse: bool, spec: Spec, x: Array, weight: Array, bias: Any) -> Arrays:
        hidden, gates, *_ = gru(self.attrs | {"is_reverse": reverse}).run(
            x, spec, None, weight, bias
        )
        return hidden, gates, hidden

    def backward_one(self, reverse: bool, spec: Spec, *values: Any) -> Any:
        weight, _, hidden, gates, _, d_hidden = values
        plain = gru(self.attrs | {"is_reverse": reverse})
        d_gates, _, d_weight, d_bias = plain.backward(spec, None, weight, hidden, gates, d_hidden)
        return d_gates, d_weight, d_bias


class trainable_lstm(Trainable, projected_lstm):
    """LSTMs with their projections."""

    inputs = {slot: projected_lstm.inputs[slot] for slot in Trainable.inputs}

    def forward_one(self, reverse: bool, spec: Spec, x: Array, weight: Array, bias: Any) -> Arrays:
        plain = lstm(self.attrs | {"is_reverse": reverse})
        hidden, cell, gates, _ = plain.run(x, spec, None, None, weight, bias)
        return hidden, gates, cell

    def backward_one(self, reverse: bool, spec: Spec, *values: Any) -> Any:
        weight, bias, hidden, gates, cell, d_hidden = values
        plain = lstm(self.attrs | {"is_reverse": reverse})
        d_gates, _, _, d_weight, d_bias = plain.backward(
            spec, None, None, weight, bias, hidden, cell, gates, d_hidden
        )
        return d_gates, d_weight, d_bias

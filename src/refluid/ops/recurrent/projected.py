"""Recurrences that include the projections of their input, as a pass makes them for inference."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from refluid.ops import Op, floats, ints, many, need, optional, same_dtype, size
from refluid.ops.math.mul import as_matrix
from refluid.ops.nn.embedding import lookup_table_v2
from refluid.ops.recurrent.common import need_shape
from refluid.ops.recurrent.gru import GruCell, gru
from refluid.ops.recurrent.lstm import LstmCell, lstm
from refluid.values import Array, Spec


class Projected(Op):
    """The hidden states, side by side, of recurrences that are each fed X @ Projection + Shift.

    `backwards` says for each whether it runs in reverse. A bidirectional layer is two of them.
    With Ids, X is an embedding table, and the input is its rows for those.
    """

    inputs = {
        "X": floats,
        "Ids": optional(ints),
        "Projection": many(floats),
        "Shift": optional(many(floats)),
        "Weight": many(floats),
        "Bias": optional(many(floats)),
    }
    differentiable = False
    backwards: list[bool]

    def hidden_spec(self, gates: Spec, weight: Spec, bias: Any) -> Spec:
        raise NotImplementedError

    def hidden(self, gates: Array, spec: Spec, weight: Array, bias: Any, reverse: bool) -> Array:
        raise NotImplementedError

    def branches(self, *lists: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """For each recurrence, whether it is reversed and its entry, or None, of each list."""
        return zip_longest(self.backwards, *lists)

    def embedded(self, table: Array, ids: Array) -> Array:
        """The table's rows for the ids, refused unless it has them all."""
        return lookup_table_v2().run(table, ids, Spec((len(ids), table.shape[1]), table.dtype))

    def infer(
        self,
        x: Spec,
        ids: Spec | None,
        projection: list[Spec],
        shift: list[Spec],
        weight: list[Spec],
        bias: list[Spec],
    ) -> Spec:
        counts = {
            len(given) for given in (self.backwards, projection, shift, weight, bias) if given
        }
        need(counts == {len(self.backwards)}, "each recurrence needs one of every weight")
        need(len({w.shape for w in weight}) == 1, "the recurrences must be equally wide")
        if ids:
            need(x.ndim == 2 and size(ids.shape[1:]) in (1, -1), "Ids must have one id in each row")
            x = x.replace((ids.shape[0], x.shape[1]), lod=ids.lod)
        width = 0
        for _, p, s, w, b in self.branches(projection, shift, weight, bias):
            same_dtype(x, p, s)
            need_shape("Projection", p, size(x.shape[1:]), -1)
            need(
                not s or s.shape in (p.shape[1:], (1, p.shape[1])), "Shift must be one row of gates"
            )
            width += self.hidden_spec(x.replace((x.shape[0], p.shape[1])), w, b).shape[1]
        return x.replace((x.shape[0], width))

    def run(
        self,
        x: Array,
        ids: Array | None,
        projection: list[Array],
        shift: list[Array],
        weight: list[Array],
        bias: list[Array],
        out_spec: Spec,
    ) -> Array:
        x = as_matrix(x, 1) if ids is None else self.embedded(x, ids)
        states = [
            self.hidden(x @ p + (0 if s is None else s), out_spec, w, b, reverse)
            for reverse, p, s, w, b in self.branches(projection, shift, weight, bias)
        ]
        return np.concatenate(states, 1)


class projected_gru(Projected, GruCell):
    """GRUs with their projections."""

    activation: str = "tanh"
    gate_activation: str = "sigmoid"

    def hidden_spec(self, gates: Spec, weight: Spec, bias: Any) -> Spec:
        return self.specs(gates, weight, bias)[0]

    def hidden(self, gates: Array, spec: Spec, weight: Array, bias: Any, reverse: bool) -> Array:
        return gru(self.attrs | {"is_reverse": reverse}).run(gates, spec, None, weight, bias)[0]


class projected_lstm(Projected, LstmCell):
    """LSTMs with their projections."""

    inputs = Projected.inputs | {"Bias": many(floats)}

    def hidden_spec(self, gates: Spec, weight: Spec, bias: Any) -> Spec:
        need_shape("Weight", weight, weight.shape[0], 4 * weight.shape[0])
        return self.specs(gates, None, None, weight, bias)[0]

    def hidden(self, gates: Array, spec: Spec, weight: Array, bias: Any, reverse: bool) -> Array:
        plain = lstm(self.attrs | {"is_reverse": reverse})
        return plain.run(gates, spec, None, None, weight, bias)[0]

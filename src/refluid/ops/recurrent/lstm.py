"""Long short-term memory.

Over sequences, its gates are candidate, input, forget and output, in that order. Bias holds their
four biases and then, with `use_peepholes`, the weights by which the last three see the cell.
"""

from typing import Any

import numpy as np

from refluid.ops import Op, floats, need, optional, same_dtype, scratch, sequences
from refluid.ops.complex_step import Analytic
from refluid.ops.recurrent.common import (
    ACTIVATIONS,
    Activation,
    activation,
    count_of,
    earlier,
    need_shape,
    starting,
    steps,
)
from refluid.values import Array, Level, Spec

Arrays = tuple[Array, ...]
Firsts = tuple[Array | None, Array | None]  # the hidden state and the cell that sequences start in


def _clipped(x: Array, limit: float) -> Array:
    return x.clip(-limit, limit) if limit > 0 else x


def _unless_clipped(d: Array, y: Array, limit: float) -> Array:
    return d * (abs(y) < limit) if limit > 0 else d


class LstmCell(Op):
    """An LSTM over sequences, which may project each hidden state before it is fed back."""

    use_peepholes: bool = True
    is_reverse: bool = False
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    candidate_activation: str = "tanh"
    cell_clip = proj_clip = 0.0
    proj_activation = "identity"

    def settings(self) -> tuple[str, ...]:
        """What a kernel needs to know of the attributes."""
        return self.gate_activation, self.cell_activation, self.candidate_activation

    def activations(self) -> list[Activation]:
        """Of the gates, the cell, the candidate and the projection."""
        # Fluid squashes a projection as it does the cell, whichever activation is named for it.
        squashes = activation(self.proj_activation) is not ACTIVATIONS["identity"]
        projection = activation(self.cell_activation if squashes else "")
        return [*(activation(name, clamped=True) for name in self.settings()), projection]

    def specs(
        self, input: Spec, h0: Spec | None, c0: Spec | None, weight: Spec, bias: Spec
    ) -> tuple[Spec, Spec, Spec]:
        """Check the inputs. Returns the specs of what is fed back, the cell and the gates."""
        self.activations()
        same_dtype(input, h0, c0, weight, bias)
        fed, width, rows = weight.shape[0], weight.shape[-1] // 4, input.shape[0]
        need_shape("Weight", weight, fed, 4 * width)
        need_shape("Input", input, -1, 4 * width)
        need_shape("Bias", bias, 1, (7 if self.use_peepholes else 4) * width)
        need_shape("H0", h0, count_of(input), fed)
        need_shape("C0", c0, count_of(input), width)
        return input.replace((rows, fed)), input.replace((rows, width)), input.replace()

    def split_bias(self, bias: Array) -> tuple[Array, Array]:
        """(the gates' biases, a row of peepholes for each of three gates)"""
        rows = bias.reshape(7 if self.use_peepholes else 4, -1)
        return rows[:4].reshape(1, -1), rows[4:] if self.use_peepholes else np.zeros_like(rows[:3])

    def unroll(
        self, level: Level, x: Array, firsts: Firsts, weight: Array, bias: Array, proj: Array | None
    ) -> Arrays:
        """For each row: what is fed back, the cell, the activated gates, and the hidden state."""
        (gate, squash, candidate, projected), (bias, peep) = (
            self.activations(),
            self.split_bias(bias),
        )
        gates, fed = x + bias, np.empty((len(x), len(weight)), x.dtype, like=x)
        cell, hidden = (np.empty((len(x), peep.shape[1]), x.dtype, like=x) for _ in range(2))
        h_state, c_state = starting(firsts[0], level, fed), starting(firsts[1], level, cell)
        for going, rows in steps(level, self.is_reverse):
            g, i, f, o = np.split(gates[rows] + h_state[going] @ weight, 4, axis=1)
            c = c_state[going]
            g, i, f = candidate.of(g), gate.of(i + c * peep[0]), gate.of(f + c * peep[1])
            c_state[going] = cell[rows] = c = _clipped(g * i + c * f, self.cell_clip)
            o = gate.of(o + c * peep[2])
            hidden[rows] = h = o * squash.of(c)
            if proj is not None:
                h = _clipped(projected.of(h @ proj), self.proj_clip)
            h_state[going] = fed[rows] = h
            gates[rows] = np.concatenate([g, i, f, o], 1)
        return fed, cell, gates, hidden

    def unroll_back(
        self,
        level: Level,
        firsts: Firsts,
        weight: Array,
        bias: Array,
        proj: Array | None,
        results: tuple[Array, Array, Array],
        d_results: tuple[Array, Array | None],
    ) -> Arrays:
        """The gradients of x, both first states, the weight, the bias and each `h @ proj`."""
        (gate, squash, candidate, projected), (_, peep) = self.activations(), self.split_bias(bias)
        (fed, cell, gates), (d_fed, d_cell) = results, d_results
        old_h, old_c = (earlier(*pair, level, self.is_reverse) for pair in zip(results, firsts))
        d_h, d_c = starting(None, level, fed), starting(None, level, cell)
        d_x, d_product = np.empty_like(gates), np.empty_like(fed)
        for going, rows in reversed(steps(level, self.is_reverse)):
            g, i, f, o = np.split(gates[rows], 4, axis=1)
            d, squashed = d_h[going] + d_fed[rows], squash.of(cell[rows])
            if proj is not None:
                d = _unless_clipped(d, fed[rows], self.proj_clip) * projected.derivative(fed[rows])
                d_product[rows], d = d, d @ proj.T
            d_o = d * squashed * gate.derivative(o)
            d = d_c[going] + d * o * squash.derivative(squashed) + d_o * peep[2]
            d = _unless_clipped(
                d if d_cell is None else d + d_cell[rows], cell[rows], self.cell_clip
            )
            d_i, d_f = d * g * gate.derivative(i), d * old_c[rows] * gate.derivative(f)
            d_x[rows] = np.concatenate([d * i * candidate.derivative(g), d_i, d_f, d_o], 1)
            d_h[going], d_c[going] = d_x[rows] @ weight.T, d * f + d_i * peep[0] + d_f * peep[1]
        return d_x, d_h, d_c, old_h.T @ d_x, self.bias_gradient(d_x, old_c, cell), d_product

    def bias_gradient(self, d_x: Array, old_c: Array, cell: Array) -> Array:
        """From the gates' gradients, and each step's cell before and after."""
        seen = zip(np.split(d_x, 4, axis=1)[1:], (old_c, old_c, cell) * self.use_peepholes)
        return np.concatenate([d_x.sum(0), *(np.einsum("ij,ij->j", d, c) for d, c in seen)])[None]


_SEQUENCE_INPUTS = {"Input": floats, "H0": optional(floats), "C0": optional(floats)}


class lstm(LstmCell, Analytic):
    """An LSTM over each sequence of Input, which holds the four gates' projected inputs."""

    inputs = {**_SEQUENCE_INPUTS, "Weight": floats, "Bias": floats}
    outputs = {"Hidden": floats, "Cell": floats, "BatchGate": scratch, "BatchCellPreAct": scratch}

    def infer(self, input: Spec, h0: Spec | None, c0: Spec | None, weight: Spec, bias: Spec) -> Any:
        need_shape("Weight", weight, weight.shape[0], 4 * weight.shape[0])
        hidden, cell, gates = self.specs(input, h0, c0, weight, bias)
        return hidden, cell, gates, cell

    def run(
        self,
        input: Array,
        input_spec: Spec,
        h0: Array | None,
        c0: Array | None,
        weight: Array,
        bias: Array,
    ) -> Arrays:
        level = sequences(input_spec, "Input")
        hidden, cell, gates, _ = self.unroll(level, input, (h0, c0), weight, bias, None)
        return hidden, cell, gates, cell

    def backward(
        self,
        input_spec: Spec,
        h0: Array | None,
        c0: Array | None,
        weight: Array,
        bias: Array,
        hidden: Array,
        cell: Array,
        batch_gate: Array,
        d_hidden: Array,
        d_cell: Array | None = None,
    ) -> Arrays:
        level, results = sequences(input_spec, "Input"), (hidden, cell, batch_gate)
        return self.unroll_back(level, (h0, c0), weight, bias, None, results, (d_hidden, d_cell))[
            :5
        ]


class lstmp(LstmCell, Analytic):
    """An LSTM that feeds back, and returns, its hidden state times ProjWeight."""

    inputs = {**_SEQUENCE_INPUTS, "Weight": floats, "Bias": floats, "ProjWeight": floats}
    outputs = {
        "Projection": floats,
        "Cell": floats,
        "BatchGate": scratch,
        "BatchHidden": scratch,
        "BatchCellPreAct": scratch,
    }
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    proj_activation: str = "tanh"

    def infer(
        self,
        input: Spec,
        h0: Spec | None,
        c0: Spec | None,
        weight: Spec,
        bias: Spec,
        proj_weight: Spec,
    ) -> Any:
        projection, cell, gates = self.specs(input, h0, c0, weight, bias)
        same_dtype(input, proj_weight)
        need_shape("ProjWeight", proj_weight, cell.shape[1], projection.shape[1])
        return projection, cell, gates, cell, cell

    def run(
        self,
        input: Array,
        input_spec: Spec,
        h0: Array | None,
        c0: Array | None,
        weight: Array,
        bias: Array,
        proj_weight: Array,
    ) -> Arrays:
        level = sequences(input_spec, "Input")
        results = self.unroll(level, input, (h0, c0), weight, bias, proj_weight)
        return *results, results[1]

    def backward(
        self,
        input_spec: Spec,
        h0: Array | None,
        c0: Array | None,
        weight: Array,
        bias: Array,
        proj_weight: Array,
        projection: Array,
        cell: Array,
        batch_gate: Array,
        batch_hidden: Array,
        d_projection: Array,
        d_cell: Array | None = None,
    ) -> Arrays:
        level, results = sequences(input_spec, "Input"), (projection, cell, batch_gate)
        *gradients, d_product = self.unroll_back(
            level, (h0, c0), weight, bias, proj_weight, results, (d_projection, d_cell)
        )
        return *gradients, batch_hidden.T @ d_product


class lstm_unit(Analytic):
    """One step of an LSTM for each row. X holds the gates input, forget, output and candidate."""

    inputs, outputs = {"X": floats, "C_prev": floats}, {"C": floats, "H": floats}
    forget_bias: float = 0.0

    def infer(self, x: Spec, c_prev: Spec) -> tuple[Spec, Spec]:
        same_dtype(x, c_prev)
        need(c_prev.ndim == 2, "C_prev must be a matrix")
        need_shape("X", x, c_prev.shape[0], 4 * c_prev.shape[1])
        return c_prev.replace(lod=()), c_prev.replace(lod=())

    def gates(self, x: Array) -> Arrays:
        sigmoid = ACTIVATIONS["sigmoid"].of
        i, f, o, g = np.split(x, 4, axis=1)
        return sigmoid(i), sigmoid(f + self.forget_bias), sigmoid(o), np.tanh(g)

    def run(self, x: Array, c_prev: Array) -> Arrays:
        i, f, o, g = self.gates(x)
        c = f * c_prev + i * g
        return c, o * np.tanh(c)

    def backward(self, x: Array, c_prev: Array, c: Array, d_c: Array, d_h: Array) -> Arrays:
        (i, f, o, g), squashed = self.gates(x), np.tanh(c)
        d = d_c + d_h * o * (1 - squashed**2)
        d_i, d_f, d_o = d * g * i * (1 - i), d * c_prev * f * (1 - f), d_h * squashed * o * (1 - o)
        return np.concatenate([d_i, d_f, d_o, d * i * (1 - g**2)], 1), d * f

"""The gated recurrent unit. Its gates are update, reset and candidate, in that order."""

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
from refluid.values import Array, Spec

Gradients = tuple[Array | None, ...]


def _halves(weight: Array) -> tuple[Array, Array]:
    """The weight's memory holds one matrix for the first two gates, then one for the third."""
    width, flat = len(weight), weight.reshape(-1)
    both, candidate = flat[: 2 * width**2], flat[2 * width**2 :]
    return both.reshape(width, 2 * width), candidate.reshape(width, width)


class GruCell(Op):
    """One step of a GRU, forward and backward."""

    origin_mode: bool = False  # whether the update gate weighs the old state, not the candidate
    activation: Any
    gate_activation: Any
    clamps_sigmoid = True

    def activation_names(self) -> tuple[str, str]:
        """Of the gates, and of the candidate."""
        return self.gate_activation, self.activation

    def settings(self) -> tuple[Any, ...]:
        """What a kernel needs to know of the attributes."""
        return self.origin_mode, *self.activation_names()

    def activations(self) -> list[Activation]:
        return [activation(name, self.clamps_sigmoid) for name in self.activation_names()]

    def specs(self, input: Spec, weight: Spec, bias: Spec | None) -> tuple[Spec, Spec]:
        """Check the inputs. Returns the specs of the hidden state and of the gates."""
        self.activations()
        same_dtype(input, weight, bias)
        width = weight.shape[0]
        need_shape("Weight", weight, width, 3 * width)
        need_shape("Input", input, -1, 3 * width)
        need_shape("Bias", bias, 1, 3 * width)
        return input.replace((input.shape[0], width)), input.replace()

    def step(self, x: Array, h: Array, weight: Array) -> tuple[Array, Array, Array]:
        """(the activated gates, the state after its reset, the next state)"""
        (gate, candidate), (w_both, w_candidate), n = (
            self.activations(),
            _halves(weight),
            len(weight),
        )
        both = gate.of(x[:, : 2 * n] + h @ w_both)
        u, reset_h = both[:, :n], both[:, n:] * h
        c = candidate.of(x[:, 2 * n :] + reset_h @ w_candidate)
        following = c + u * (h - c) if self.origin_mode else h + u * (c - h)
        return np.concatenate([both, c], 1), reset_h, following

    def step_back(self, gates: Array, h: Array, weight: Array, d: Array) -> tuple[Array, Array]:
        """The gradients of a step's x and h, from that of its next state."""
        (gate, candidate), (w_both, w_candidate), n = (
            self.activations(),
            _halves(weight),
            len(weight),
        )
        u, r, c = gates[:, :n], gates[:, n : 2 * n], gates[:, 2 * n :]
        taken, d_u = (1 - u, d * (h - c)) if self.origin_mode else (u, d * (c - h))
        d_c = d * taken * candidate.derivative(c)
        d_reset_h = d_c @ w_candidate.T
        d_x = np.concatenate([d_u * gate.derivative(u), d_reset_h * h * gate.derivative(r), d_c], 1)
        return d_x, d * (1 - taken) + d_reset_h * r + d_x[:, : 2 * n] @ w_both.T

    def weight_gradient(self, gates: Array, h: Array, d_x: Array) -> Array:
        """Summed over any number of steps."""
        n = h.shape[1]
        halves = h.T @ d_x[:, : 2 * n], (gates[:, n : 2 * n] * h).T @ d_x[:, 2 * n :]
        return np.concatenate(halves, None).reshape(n, 3 * n)


class gru(GruCell, Analytic):
    """A GRU over each sequence of Input, which holds the three gates' projected inputs."""

    inputs = {"Input": floats, "H0": optional(floats), "Weight": floats, "Bias": optional(floats)}
    outputs = {
        "Hidden": floats,
        "BatchGate": scratch,
        "BatchResetHiddenPrev": scratch,
        "BatchHidden": scratch,
    }
    activation: str = "tanh"
    gate_activation: str = "sigmoid"
    is_reverse: bool = False

    def infer(self, input: Spec, h0: Spec | None, weight: Spec, bias: Spec | None) -> Any:
        hidden, gates = self.specs(input, weight, bias)
        same_dtype(input, h0)
        need_shape("H0", h0, count_of(input), hidden.shape[1])
        return hidden, gates, hidden, hidden

    def run(
        self, input: Array, input_spec: Spec, h0: Array | None, weight: Array, bias: Array | None
    ) -> tuple[Array, ...]:
        level = sequences(input_spec, "Input")
        gates = input + (0 if bias is None else bias)
        hidden, reset_h = (np.empty_like(input, shape=(len(input), len(weight))) for _ in range(2))
        state = starting(h0, level, hidden)
        for going, rows in steps(level, self.is_reverse):
            gates[rows], reset_h[rows], hidden[rows] = self.step(gates[rows], state[going], weight)
            state[going] = hidden[rows]
        return hidden, gates, reset_h, hidden

    def backward(
        self,
        input_spec: Spec,
        h0: Array | None,
        weight: Array,
        hidden: Array,
        batch_gate: Array,
        d_hidden: Array,
    ) -> Gradients:
        level = sequences(input_spec, "Input")
        old = earlier(hidden, h0, level, self.is_reverse)
        d_input, d_state = np.empty_like(batch_gate), starting(None, level, hidden)
        for going, rows in reversed(steps(level, self.is_reverse)):
            d = d_state[going] + d_hidden[rows]
            d_input[rows], d_state[going] = self.step_back(batch_gate[rows], old[rows], weight, d)
        d_weight = self.weight_gradient(batch_gate, old, d_input)
        return d_input, d_state, d_weight, d_input.sum(0, keepdims=True)


class gru_unit(GruCell, Analytic):
    """One step of a GRU for each row. Its activations are codes: identity, sigmoid, tanh, relu."""

    inputs = {"Input": floats, "HiddenPrev": floats, "Weight": floats, "Bias": optional(floats)}
    outputs = {"Gate": scratch, "ResetHiddenPrev": scratch, "Hidden": floats}
    activation: int = 2
    gate_activation: int = 1
    clamps_sigmoid = False

    def activation_names(self) -> tuple[str, str]:
        names = dict(enumerate(ACTIVATIONS))
        need({self.gate_activation, self.activation} <= names.keys(), "activations are 0 to 3")
        return names[self.gate_activation], names[self.activation]

    def infer(self, input: Spec, hidden_prev: Spec, weight: Spec, bias: Spec | None) -> Any:
        hidden, gates = self.specs(input.replace(lod=()), weight, bias)
        same_dtype(input, hidden_prev)
        need_shape("HiddenPrev", hidden_prev, *hidden.shape)
        return gates, hidden, hidden

    def run(
        self, input: Array, hidden_prev: Array, weight: Array, bias: Array | None
    ) -> tuple[Array, ...]:
        return self.step(input if bias is None else input + bias, hidden_prev, weight)

    def backward(
        self, hidden_prev: Array, weight: Array, gate: Array, d_hidden: Array
    ) -> Gradients:
        d_input, d_hidden_prev = self.step_back(gate, hidden_prev, weight, d_hidden)
        d_weight = self.weight_gradient(gate, hidden_prev, d_input)
        return d_input, d_hidden_prev, d_weight, d_input.sum(0, keepdims=True)

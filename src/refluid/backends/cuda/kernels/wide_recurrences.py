"""A GRU or an LSTM that is too wide for one block: each step is a matrix product and a kernel."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from refluid.backends.cuda.array import empty, on_device
from refluid.backends.cuda.cublas import bindings, matmul
from refluid.backends.cuda.launch import Module
from refluid.ops import sequences
from refluid.ops.recurrent.common import ACTIVATIONS, CLAMPED_SIGMOID, earlier, steps
from refluid.ops.recurrent.gru import _halves
from refluid.values import Array, Level, Spec

_STEPS = Module("steps")


def activation_codes(cell: Any) -> list[int]:
    """The numbers by which `activations.cu` knows a cell's activations."""
    known = [*ACTIVATIONS.values(), CLAMPED_SIGMOID]
    return [known.index(each) for each in cell.activations()[:3]]


class _Schedule:
    """Puts rows in the order of time and states in that of length, so a step takes only slices."""

    def __init__(self, level: Level, reverse: bool) -> None:
        rows = [np.arange(0), *(at for _, at in steps(level, reverse))]
        self.spans = [slice(*bounds) for bounds in pairwise(np.cumsum([*map(len, rows)]).tolist())]
        self._rows, self._states = on_device(np.concatenate(rows)), on_device(level.by_length)

    def by_time(self, rows: Any) -> Any:
        return None if rows is None else rows[self._rows]

    def by_length(self, first: Any, like: Array) -> Any:
        """Zeros, as wide as `like`, unless states are given."""
        if first is None:
            return np.zeros_like(like, shape=(len(self._states), like.shape[1]), order="C")
        return first[self._states]

    def rows(self, by_time: Array) -> Array:
        return _unsorted(by_time, self._rows)

    def states(self, by_length: Array) -> Array:
        return _unsorted(by_length, self._states)


def _unsorted(values: Array, order: Array) -> Array:
    out = empty(values.shape, values.dtype)
    out[order] = values
    return out


def gru_steps(
    op: Any, level: Level, reverse: bool, x: Array, h0: Any, weight: Array, bias: Any
) -> tuple[Array, ...]:
    """The hidden states, the gates, and the states after their resets."""
    schedule, (gate, candidate), n = _Schedule(level, reverse), activation_codes(op), len(weight)
    gates, (w_both, w_candidate) = (
        schedule.by_time(x if bias is None else x + bias),
        _halves(weight),
    )
    hidden, reset_h = (empty((len(x), n), x.dtype) for _ in range(2))
    h = schedule.by_length(h0, hidden)
    for at in schedule.spans:
        old, h = h[: at.stop - at.start], hidden[at]
        _STEPS.each("gru_gates", h.size, n, gate, matmul(old, w_both), old, gates[at], reset_h[at])
        product = matmul(reset_h[at], w_candidate)
        _STEPS.each("gru_state", h.size, n, candidate, op.origin_mode, product, old, gates[at], h)
    return tuple(map(schedule.rows, (hidden, gates, reset_h)))


def _lstm_settings(op: Any, bias: Array) -> tuple[Any, ...]:
    peepholes = op.split_bias(bias)[1]
    return peepholes.shape[1], *activation_codes(op), peepholes


def lstm_steps(
    op: Any, level: Level, reverse: bool, x: Array, h0: Any, c0: Any, weight: Array, bias: Array
) -> tuple[Array, ...]:
    """The hidden states, the gates, and the cells."""
    schedule, settings = _Schedule(level, reverse), _lstm_settings(op, bias)
    gates = schedule.by_time(x + op.split_bias(bias)[0])
    hidden, cell = (empty((len(x), len(weight)), x.dtype) for _ in range(2))
    h, c = schedule.by_length(h0, hidden), schedule.by_length(c0, cell)
    for at in schedule.spans:
        product, old_c, c, h = matmul(h[: at.stop - at.start], weight), c, cell[at], hidden[at]
        _STEPS.each("lstm_step", h.size, *settings, product, old_c, gates[at], c, h)
    return tuple(map(schedule.rows, (hidden, gates, cell)))


def gru_steps_back(op: Any, input: Spec) -> Callable[..., Any]:
    level, (gate, candidate), _ = sequences(input, "Input"), activation_codes(op), bindings()

    def run(h0: Any, weight: Array, hidden: Array, batch_gate: Array, d_hidden: Array) -> Any:
        schedule, old = _Schedule(level, op.is_reverse), earlier(hidden, h0, level, op.is_reverse)
        (w_both, w_candidate), n = _halves(weight), len(weight)
        gates, h, d_next = map(schedule.by_time, (batch_gate, old, d_hidden))
        d_gates, d_state = empty(gates.shape, gates.dtype), schedule.by_length(None, h)
        for at in reversed(schedule.spans):
            d_h, d_g, known = d_state[: at.stop - at.start], d_gates[at], (gates[at], h[at])
            settings = gate, candidate, op.origin_mode
            _STEPS.each("gru_state_back", d_h.size, n, *settings, *known, d_next[at], d_h, d_g)
            d_reset_h = matmul(d_g[:, 2 * n :], w_candidate.T)
            _STEPS.each("gru_gates_back", d_h.size, n, gate, *known, d_reset_h, d_h, d_g)
            d_h += matmul(d_g[:, : 2 * n], w_both.T)
        d_input = schedule.rows(d_gates)
        d_weight = op.weight_gradient(batch_gate, old, d_input)
        return d_input, schedule.states(d_state), d_weight, d_input.sum(0, keepdims=True)

    return run


def lstm_steps_back(op: Any, input: Spec) -> Callable[..., Any]:
    level, reverse, _ = sequences(input, "Input"), op.is_reverse, bindings()

    def run(
        h0: Array | None,
        c0: Array | None,
        weight: Array,
        bias: Array,
        hidden: Array,
        cell: Array,
        batch_gate: Array,
        d_hidden: Array,
        d_cell: Array | None,
    ) -> Any:
        schedule, settings = _Schedule(level, reverse), _lstm_settings(op, bias)
        old_h, old_c = earlier(hidden, h0, level, reverse), earlier(cell, c0, level, reverse)
        known = [*map(schedule.by_time, (batch_gate, old_c, cell, d_hidden, d_cell))]
        d_gates = empty(batch_gate.shape, batch_gate.dtype)
        d_h, d_c = schedule.by_length(None, hidden), schedule.by_length(None, cell)
        for at in reversed(schedule.spans):
            going, now = d_h[: at.stop - at.start], [x if x is None else x[at] for x in known]
            _STEPS.each("lstm_step_back", going.size, *settings, *now, d_h, d_c, d_gates[at])
            matmul(d_gates[at], weight.T, out=going)
        d_x = schedule.rows(d_gates)
        d_bias = op.bias_gradient(d_x, old_c, cell)
        return d_x, schedule.states(d_h), schedule.states(d_c), matmul(old_h.T, d_x), d_bias

    return run

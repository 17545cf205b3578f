"""GRU and LSTM. A step is a matrix product and a kernel, on rows that were sorted by time."""

from itertools import pairwise
from types import MethodType
from typing import Any

import numpy as np

from refluid.backends.cuda.array import DeviceArray, contiguous
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.backends.cuda.launch import Module
from refluid.ops import sequences
from refluid.ops.recurrent.common import ACTIVATIONS, CLAMPED_SIGMOID, earlier, steps
from refluid.ops.recurrent.gru import _halves, gru
from refluid.ops.recurrent.lstm import lstm
from refluid.values import Array, Level, Spec
from refluid.values.device import cupy

_STEPS = Module("steps")


class _Schedule:
    """Puts rows in the order of time and states in that of length, so a step takes only slices.

    Its methods take the operators' arrays and give CuPy's, or the other way round.
    """

    def __init__(self, level: Level, reverse: bool) -> None:
        rows = [np.arange(0), *(at for _, at in steps(level, reverse))]
        self.spans = [slice(*bounds) for bounds in pairwise(np.cumsum(list(map(len, rows))))]
        self._rows, self._states = contiguous(np.concatenate(rows)), contiguous(level.by_length)

    def by_time(self, rows: Array | None) -> Any:
        return None if rows is None else contiguous(rows).take(self._rows, 0)

    def by_length(self, first: Array | None, like: Any) -> Any:
        """Zeros, as wide as `like`, unless states are given."""
        if first is None:
            return cupy().zeros((len(self._states), like.shape[1]), like.dtype)
        return contiguous(first).take(self._states, 0)

    def rows(self, by_time: Any) -> Any:
        return _unsorted(by_time, self._rows)

    def states(self, by_length: Any) -> Any:
        return _unsorted(by_length, self._states)


def _always(*op_types: str) -> Any:
    """Register a function that is written like `run`, and needs no preparing."""

    def register(run: Any) -> Any:
        def product_for_each_step(op: Any) -> Any:
            return MethodType(run, op)

        kernel_for(*op_types)(product_for_each_step)
        return run

    return register


def _unsorted(values: Any, order: Any) -> DeviceArray:
    out = cupy().empty_like(values)
    out[order] = values
    return DeviceArray(out)


def _codes(cell: Any) -> list[int]:
    """The numbers by which `activations.cu` knows a cell's activations."""
    known = [*ACTIVATIONS.values(), CLAMPED_SIGMOID]
    return [known.index(each) for each in cell.activations()]


def _gru_step(self: Any, halves: Any, h: Any, gates: Any, reset_h: Any, following: Any) -> None:
    """Activates `gates` in place, and fills the two arrays after it."""
    (gate, candidate), shape = _codes(self), (h.size, h.shape[1])
    _STEPS.each("gru_gates", *shape, gate, h @ halves[0], h, gates, reset_h)
    product = reset_h @ halves[1]
    _STEPS.each("gru_state", *shape, candidate, self.origin_mode, product, h, gates, following)


@_always("gru_unit")
def _gru_unit(self: Any, input: Array, hidden_prev: Array, weight: Array, bias: Any) -> Any:
    gates, h = contiguous(input + (0 if bias is None else bias)), contiguous(hidden_prev)
    made = gates, cupy().empty_like(h), cupy().empty_like(h)
    _gru_step(self, _halves(contiguous(weight)), h, *made)
    return tuple(map(DeviceArray, made))


@_always("gru")
def _gru(self: gru, input: Array, input_spec: Spec, h0: Any, weight: Array, bias: Any) -> Any:
    schedule = _Schedule(sequences(input_spec, "Input"), self.is_reverse)
    gates, halves = (
        schedule.by_time(input + (0 if bias is None else bias)),
        _halves(contiguous(weight)),
    )
    hidden, reset_h = (cupy().empty((len(input), len(weight)), input.dtype) for _ in range(2))
    h = schedule.by_length(h0, hidden)
    for at in schedule.spans:
        _gru_step(self, halves, h[: at.stop - at.start], gates[at], reset_h[at], h := hidden[at])
    hidden = schedule.rows(hidden)
    return hidden, schedule.rows(gates), schedule.rows(reset_h), hidden


@_always("gru_backward")
def _gru_backward(
    self: gru,
    input_spec: Spec,
    h0: Array | None,
    weight: Array,
    hidden: Array,
    batch_gate: Array,
    d_hidden: Array,
) -> Any:
    level = sequences(input_spec, "Input")
    schedule, old = _Schedule(level, self.is_reverse), earlier(hidden, h0, level, self.is_reverse)
    gate, candidate = _codes(self)
    (w_both, w_candidate), n = _halves(contiguous(weight)), len(weight)
    gates, h, d_next = map(schedule.by_time, (batch_gate, old, d_hidden))
    d_gates, d_state = cupy().empty_like(gates), schedule.by_length(None, h)
    for at in reversed(schedule.spans):
        d_h, d_g, known = d_state[: at.stop - at.start], d_gates[at], (gates[at], h[at])
        settings = gate, candidate, self.origin_mode
        _STEPS.each("gru_state_back", d_h.size, n, *settings, *known, d_next[at], d_h, d_g)
        d_reset_h = d_g[:, 2 * n :] @ w_candidate.T
        _STEPS.each("gru_gates_back", d_h.size, n, gate, *known, d_reset_h, d_h, d_g)
        d_h += d_g[:, : 2 * n] @ w_both.T
    d_input = schedule.rows(d_gates)
    d_weight = self.weight_gradient(batch_gate, old, d_input)
    return d_input, schedule.states(d_state), d_weight, d_input.sum(0, keepdims=True)


def _lstm_settings(self: lstm, bias: Array) -> tuple[Any, ...]:
    peepholes = contiguous(self.split_bias(bias)[1])
    return peepholes.shape[1], *_codes(self)[:3], peepholes


@_always("lstm")
def _lstm(
    self: lstm, input: Array, input_spec: Spec, h0: Any, c0: Any, weight: Array, bias: Array
) -> Any:
    schedule = _Schedule(sequences(input_spec, "Input"), self.is_reverse)
    gates, w = schedule.by_time(input + self.split_bias(bias)[0]), contiguous(weight)
    hidden, cell = (cupy().empty((len(input), len(weight)), input.dtype) for _ in range(2))
    h, c, settings = (
        schedule.by_length(h0, hidden),
        schedule.by_length(c0, cell),
        _lstm_settings(self, bias),
    )
    for at in schedule.spans:
        product, old_c, c, h = h[: at.stop - at.start] @ w, c, cell[at], hidden[at]
        _STEPS.each("lstm_step", h.size, *settings, product, old_c, gates[at], c, h)
    cell = schedule.rows(cell)
    return schedule.rows(hidden), cell, schedule.rows(gates), cell


@_always("lstm_backward")
def _lstm_backward(
    self: lstm,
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
) -> Any:
    level = sequences(input_spec, "Input")
    schedule, w, settings = (
        _Schedule(level, self.is_reverse),
        contiguous(weight),
        _lstm_settings(self, bias),
    )
    old_h, old_c = (earlier(*pair, level, self.is_reverse) for pair in ((hidden, h0), (cell, c0)))
    known = list(map(schedule.by_time, (batch_gate, old_c, cell, d_hidden, d_cell)))
    d_gates = cupy().empty_like(known[0])
    d_h, d_c = schedule.by_length(None, hidden), schedule.by_length(None, cell)
    for at in reversed(schedule.spans):
        going, now = at.stop - at.start, [None if rows is None else rows[at] for rows in known]
        _STEPS.each("lstm_step_back", d_c[:going].size, *settings, *now, d_h, d_c, d_gates[at])
        d_h[:going] = d_gates[at] @ w.T
    d_x = schedule.rows(d_gates)
    d_bias = self.bias_gradient(d_x, old_c, cell)
    return d_x, schedule.states(d_h), schedule.states(d_c), old_h.T @ d_x, d_bias


@_always("projected_gru", "projected_lstm")
def _projected(
    self: Any,
    x: Array,
    ids: Any,
    projection: Any,
    shift: Any,
    weight: Any,
    bias: Any,
    out_spec: Spec,
) -> Any:
    def hidden(gates: Array, spec: Spec, w: Array, b: Any, reverse: bool) -> Any:
        attrs = self.attrs | {"is_reverse": reverse}
        if self.type == "projected_gru":
            return _gru(gru(attrs), gates, spec, None, w, b)[0]
        return _lstm(lstm(attrs), gates, spec, None, None, w, b)[0]

    return self.replace(hidden=hidden).run(x, ids, projection, shift, weight, bias, out_spec)

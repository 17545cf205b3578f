"""GRUs and LSTMs on the whole-sequence kernels."""

from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import sequences, tuned_kernel
from refluid.ops.backward import backward_of
from refluid.ops.recurrent.common import earlier
from refluid.ops.recurrent.gru import GruCell, gru, gru_unit
from refluid.ops.recurrent.lstm import LstmCell, lstm
from refluid.ops.recurrent.projected import projected_gru, projected_lstm
from refluid.ops.tuned.weights import derived
from refluid.values import Array, Spec, Tensor

# Multiply-adds. A toy is done on NumPy before Numba has loaded; one token of a real model is more.
SMALLEST = 40_000

for _op in gru, gru_unit, lstm:
    backward_of(_op)


def _worth_it(self: Any, input: Spec, weight: Spec) -> bool:
    """Also false if something reads a by-product that only the specification makes."""
    extras = {"batch_reset_hidden_prev", "reset_hidden_prev"}
    return (
        input.shape[0] * weight.shape[0] * weight.shape[1] >= SMALLEST and not extras & self.wanted
    )


def _projection_worth_it(self: Any, x: Spec, weight: list[Spec]) -> bool:
    return _worth_it(self, x, weight[0])


def _empty(rows: int, width: int) -> Array:
    return np.empty((rows, width), np.float32)


def _sum(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a + b


def _gru_settings(op: GruCell, reverse: bool) -> "kernels.gru.Settings":
    return kernels.gru.Settings(reverse, op.origin_mode, *op.activation_names())


def _run_gru(
    settings: Any, offsets: Array, x: Array, h0: Array | None, weight: Tensor, bias: Any, keep: bool
) -> tuple[Array, Array | None]:
    hidden, gates = _empty(len(x), len(weight.data)), _empty(*x.shape) if keep else None
    cell = kernels.gru.Gru(derived(weight, kernels.gru.pack), settings, hidden, h0, keep)
    layer = kernels.walk.Layer(cell, x, None, bias, gates)
    kernels.walk.run_layers([layer], offsets, weight.data.size)
    return hidden, gates


@tuned_kernel("gru", when=_worth_it)
def _gru(
    self: gru, input: Array, input_spec: Spec, h0: Any, weight_tensor: Tensor, bias: Any
) -> tuple[Any, ...]:
    settings, offsets = _gru_settings(self, self.is_reverse), sequences(input_spec, "Input").offsets
    keep = "batch_gate" in self.wanted
    hidden, gates = _run_gru(settings, offsets, input, h0, weight_tensor, bias, keep)
    return hidden, gates, None, hidden


@tuned_kernel("gru_backward", when=_worth_it)
def _gru_backward(
    self: gru,
    input_spec: Spec,
    h0: Array | None,
    weight_tensor: Tensor,
    hidden: Array,
    batch_gate: Array,
    d_hidden: Array,
) -> tuple[Array, ...]:
    level, settings = sequences(input_spec, "Input"), _gru_settings(self, self.is_reverse)
    old, weights = (
        earlier(hidden, h0, level, self.is_reverse),
        derived(weight_tensor, kernels.gru.pack, True),
    )
    d_x, d_h0, d_weight = kernels.gru.backward(
        weights, settings, level.offsets, batch_gate, old, d_hidden
    )
    return d_x, d_h0, d_weight, d_x.sum(0, keepdims=True)


@tuned_kernel("gru_unit", when=_worth_it)
def _gru_unit(
    self: gru_unit, input: Array, hidden_prev: Array, weight_tensor: Tensor, bias: Any
) -> tuple[Any, ...]:
    """Each row is a sequence of one token."""
    settings, offsets = _gru_settings(self, False), np.arange(len(input) + 1)
    keep = "gate" in self.wanted
    hidden, gates = _run_gru(settings, offsets, input, hidden_prev, weight_tensor, bias, keep)
    return gates, None, hidden


@tuned_kernel("gru_unit_backward", when=_worth_it)
def _gru_unit_backward(
    self: gru_unit, hidden_prev: Array, weight_tensor: Tensor, gate: Array, d_hidden: Array
) -> tuple[Array, ...]:
    settings, offsets = _gru_settings(self, False), np.arange(len(gate) + 1)
    weights = derived(weight_tensor, kernels.gru.pack, True)
    d_x, d_h, d_weight = kernels.gru.backward(
        weights, settings, offsets, gate, hidden_prev, d_hidden
    )
    return d_x, d_h, d_weight, d_x.sum(0, keepdims=True)


@tuned_kernel("projected_gru", when=_projection_worth_it)
def _projected_gru(
    self: projected_gru,
    x: Array,
    x_spec: Spec,
    projection_tensor: list[Tensor],
    shift: list[Array],
    weight_tensor: list[Tensor],
    bias: list[Array],
    out_spec: Spec,
) -> Array:
    x = x.reshape(len(x), -1)
    out, layers, left, work = _empty(*out_spec.shape), [], 0, 0
    for reverse, p, s, w, b in self.branches(projection_tensor, shift, weight_tensor, bias):
        hidden = out[:, left : (left := left + len(w.data))]
        cell = kernels.gru.Gru(derived(w, kernels.gru.pack), _gru_settings(self, reverse), hidden)
        layers.append(kernels.walk.Layer(cell, x, derived(p, kernels.matmul.pack), _sum(s, b)))
        work += p.data.size + w.data.size
    kernels.walk.run_layers(layers, sequences(x_spec).offsets, work)
    return out


def _lstm_settings(op: LstmCell, reverse: bool) -> "kernels.lstm.Settings":
    names = op.gate_activation, op.cell_activation, op.candidate_activation
    return kernels.lstm.Settings(reverse, *names)


def _split_bias(op: LstmCell, bias: Array) -> tuple[Array, Array | None]:
    biases, peepholes = op.split_bias(bias)
    return biases, peepholes if op.use_peepholes else None


@tuned_kernel("lstm", when=_worth_it)
def _lstm(
    self: lstm,
    input: Array,
    input_spec: Spec,
    h0: Array | None,
    c0: Array | None,
    weight_tensor: Tensor,
    bias: Array,
) -> tuple[Any, ...]:
    (biases, peepholes), keep = _split_bias(self, bias), "batch_gate" in self.wanted
    hidden, cells = (_empty(len(input), len(weight_tensor.data)) for _ in range(2))
    gates = _empty(*input.shape) if keep else None
    weights, settings = (
        derived(weight_tensor, kernels.lstm.pack),
        _lstm_settings(self, self.is_reverse),
    )
    cell = kernels.lstm.Lstm(weights, peepholes, settings, hidden, cells, h0, c0, keep)
    layer = kernels.walk.Layer(cell, input, None, biases, gates)
    kernels.walk.run_layers([layer], sequences(input_spec, "Input").offsets, weights.size)
    return hidden, cells, gates, cells


@tuned_kernel("lstm_backward", when=_worth_it)
def _lstm_backward(
    self: lstm,
    input_spec: Spec,
    h0: Array | None,
    c0: Array | None,
    weight_tensor: Tensor,
    bias: Array,
    hidden: Array,
    cell: Array,
    batch_gate: Array,
    d_hidden: Array,
    d_cell: Array | None,
) -> tuple[Array, ...]:
    level = sequences(input_spec, "Input")
    old_h, old_c = (earlier(*pair, level, self.is_reverse) for pair in ((hidden, h0), (cell, c0)))
    d_x, d_h0, d_c0 = kernels.lstm.backward(
        derived(weight_tensor, kernels.lstm.pack, True),
        _split_bias(self, bias)[1],
        _lstm_settings(self, self.is_reverse),
        *(level.offsets, batch_gate, old_c, cell, d_hidden, d_cell),
    )
    d_weight = kernels.matmul.matmul(old_h.T, d_x)
    return d_x, d_h0, d_c0, d_weight, self.bias_gradient(d_x, old_c, cell)


@tuned_kernel("projected_lstm", when=_projection_worth_it)
def _projected_lstm(
    self: projected_lstm,
    x: Array,
    x_spec: Spec,
    projection_tensor: list[Tensor],
    shift: list[Array],
    weight_tensor: list[Tensor],
    bias: list[Array],
    out_spec: Spec,
) -> Array:
    x = x.reshape(len(x), -1)
    out, layers, left, work = _empty(*out_spec.shape), [], 0, 0
    for reverse, p, s, w, b in self.branches(projection_tensor, shift, weight_tensor, bias):
        hidden, (b, peepholes) = out[:, left : (left := left + len(w.data))], _split_bias(self, b)
        weights, settings = derived(w, kernels.lstm.pack), _lstm_settings(self, reverse)
        cell = kernels.lstm.Lstm(weights, peepholes, settings, hidden, _empty(*hidden.shape))
        layers.append(kernels.walk.Layer(cell, x, derived(p, kernels.matmul.pack), _sum(s, b)))
        work += p.data.size + w.data.size
    kernels.walk.run_layers(layers, sequences(x_spec).offsets, work)
    return out

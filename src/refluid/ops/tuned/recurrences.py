"""GRUs and LSTMs on the whole-sequence kernels."""

from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import sequences, tuned_kernel
from refluid.ops.backward import backward_of
from refluid.ops.math.mul import as_matrix
from refluid.ops.recurrent.common import earlier
from refluid.ops.recurrent.gru import GruCell, gru, gru_unit
from refluid.ops.recurrent.lstm import LstmCell, lstm
from refluid.ops.recurrent.projected import Projected
from refluid.ops.tuned.weights import derived, derived_jointly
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


def _projection_worth_it(self: Any, x: Spec, ids: Spec | None, weight: list[Spec]) -> bool:
    return _worth_it(self, ids or x, weight[0])


def _gru_cell(op: GruCell, weight: Tensor, reverse: bool, transposed: bool = False) -> Any:
    settings = reverse, op.origin_mode, *op.activation_names()
    return derived(weight, kernels.gru.prepare, transposed, *settings)


def _lstm_cell(
    op: LstmCell, weight: Tensor, bias: Array, reverse: bool, transposed: bool = False
) -> Any:
    names = op.gate_activation, op.cell_activation, op.candidate_activation
    cell = derived(weight, kernels.lstm.prepare, transposed, reverse, *names)
    return cell._replace(peepholes=op.split_bias(bias)[1]) if op.use_peepholes else cell


def _run(
    cell: Any, offsets: Array, x: Array, bias: Array | None, firsts: list[Any], keep: bool
) -> tuple[Any, ...]:
    """Each of the cell's states, and then its gates if they are to be kept."""
    states = [np.empty((len(x), cell.weights.shape[1]), np.float32) for _ in firsts]
    gates = np.empty(x.shape, np.float32) if keep else None
    layer = kernels.walk.Layer(cell, kernels.walk.given(bias))
    kernels.walk.run_layers([layer], offsets, x, states, firsts, gates)
    return *states, gates


@tuned_kernel("gru", when=_worth_it)
def _gru(
    self: gru, input: Array, input_spec: Spec, h0: Any, weight_tensor: Tensor, bias: Any
) -> tuple[Any, ...]:
    cell, level = _gru_cell(self, weight_tensor, self.is_reverse), sequences(input_spec, "Input")
    hidden, gates = _run(cell, level.offsets, input, bias, [h0], "batch_gate" in self.wanted)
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
) -> tuple[Any, ...]:
    level, cell = sequences(input_spec), _gru_cell(self, weight_tensor, self.is_reverse, True)
    old = earlier(hidden, h0, level, self.is_reverse)
    gradients = kernels.gru.backward(cell, level.offsets, batch_gate, old, d_hidden)
    return *gradients, gradients[0].sum(0, keepdims=True)


@tuned_kernel("gru_unit", when=_worth_it)
def _gru_unit(
    self: gru_unit, input: Array, hidden_prev: Array, weight_tensor: Tensor, bias: Any
) -> tuple[Any, ...]:
    """Each row is a sequence of one token."""
    cell, offsets = _gru_cell(self, weight_tensor, False), np.arange(len(input) + 1)
    hidden, gates = _run(cell, offsets, input, bias, [hidden_prev], "gate" in self.wanted)
    return gates, None, hidden


@tuned_kernel("gru_unit_backward", when=_worth_it)
def _gru_unit_backward(
    self: gru_unit, hidden_prev: Array, weight_tensor: Tensor, gate: Array, d_hidden: Array
) -> tuple[Any, ...]:
    cell, offsets = _gru_cell(self, weight_tensor, False, True), np.arange(len(gate) + 1)
    of_weight = "d_weight" in self.wanted
    gradients = kernels.gru.backward(cell, offsets, gate, hidden_prev, d_hidden, of_weight)
    return *gradients, gradients[0].sum(0, keepdims=True) if "d_bias" in self.wanted else None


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
    cell = _lstm_cell(self, weight_tensor, bias, self.is_reverse)
    offsets, keep = sequences(input_spec, "Input").offsets, "batch_gate" in self.wanted
    hidden, cells, gates = _run(cell, offsets, input, self.split_bias(bias)[0], [h0, c0], keep)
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
    level, step = (
        sequences(input_spec),
        _lstm_cell(self, weight_tensor, bias, self.is_reverse, True),
    )
    old_h, old_c = (earlier(*pair, level, self.is_reverse) for pair in ((hidden, h0), (cell, c0)))
    d_x, d_h0, d_c0 = kernels.lstm.backward(
        step, level.offsets, batch_gate, old_c, cell, d_hidden, d_cell
    )
    d_weight = kernels.matmul.matmul(old_h.T, d_x)
    return d_x, d_h0, d_c0, d_weight, self.bias_gradient(d_x, old_c, cell)


def _layers(op: Projected, table: list[Tensor], *weights: list[Tensor]) -> list[Any]:
    layers, left = [], 0
    for reverse, projection, shift, weight, bias in op.branches(*weights):
        if isinstance(op, GruCell):
            cell, own = _gru_cell(op, weight, reverse), bias.data if bias else 0
        elif isinstance(op, LstmCell):
            cell, own = _lstm_cell(op, weight, bias.data, reverse), op.split_bias(bias.data)[0]
        packed = derived(projection, kernels.matmul.pack)
        biases = np.zeros((1, packed.shape[1]), np.float32) + own + (shift.data if shift else 0)
        feed: Any = kernels.projection.Projected(packed, biases)
        if table:
            feed = kernels.projection.Embedded(table[0].data, feed)
        columns = slice(left, left := left + len(weight.data))
        layers.append(kernels.walk.Layer(cell, projection=feed, columns=columns))
    return layers


@tuned_kernel("projected_gru", when=_projection_worth_it)
@tuned_kernel("projected_lstm", when=_projection_worth_it)
def _projected(
    self: Projected,
    x_tensor: Tensor,
    ids: Array | None,
    projection_tensor: list[Tensor],
    shift_tensor: list[Tensor],
    weight_tensor: list[Tensor],
    bias_tensor: list[Tensor],
    out_spec: Spec,
) -> Array:
    if ids is None:
        table, x = [], as_matrix(x_tensor.data, 1)
    else:
        table, x = [x_tensor], ids.ravel().astype(np.int64, copy=False)
    weights = table, projection_tensor, shift_tensor, weight_tensor, bias_tensor
    layers, out = derived_jointly(self, _layers, *weights), np.empty(out_spec.shape, np.float32)
    states = [out, np.empty_like(out)] if isinstance(self, LstmCell) else [out]
    try:
        kernels.walk.run_layers(layers, sequences(out_spec, "Input").offsets, x, states)
    except IndexError:
        self.embedded(x_tensor.data, x)  # raises, and says which id it is
        raise
    return out

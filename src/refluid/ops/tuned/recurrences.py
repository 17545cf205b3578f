"""GRUs and LSTMs on the whole-sequence kernels."""

from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import sequences, size, tuned_kernel
from refluid.ops.backward import backward_of
from refluid.ops.math.mul import as_matrix
from refluid.ops.recurrent.gru import GruCell, gru, gru_unit
from refluid.ops.recurrent.lstm import LstmCell, lstm
from refluid.ops.recurrent.projected import Projected
from refluid.ops.recurrent.trainable import Trainable, trainable_gru, trainable_lstm
from refluid.ops.tuned.weights import derived, derived_jointly
from refluid.ops.tuning import VARYING, Staged, stage_of
from refluid.values import Array, Spec, Tensor

# Multiply-adds. A toy is done on NumPy before Numba has loaded; one token of a real model is more.
SMALLEST = 40_000

for _op in gru, gru_unit, lstm, trainable_gru, trainable_lstm:
    backward_of(_op)


def _worth_it(self: Any, input: Spec, weight: Spec) -> bool:
    """Also false if something reads a by-product that only the specification makes."""
    extras = {"batch_reset_hidden_prev", "reset_hidden_prev"}
    return (
        input.shape[0] * weight.shape[0] * weight.shape[1] >= SMALLEST and not extras & self.wanted
    )


def _projection_worth_it(self: Any, x: Spec, ids: Spec | None, weight: list[Spec]) -> bool:
    return _worth_it(self, ids or x, weight[0])


def _training_worth_it(self: Any, x: Spec, weight: list[Spec]) -> bool:
    return _worth_it(self, x, weight[0])


def _family(op: Any) -> Any:
    return kernels.gru if isinstance(op, GruCell) else kernels.lstm


def _cell(op: Any, weight: Tensor, bias: Array | None, reverse: bool, transposed: bool) -> Any:
    cell = derived(weight, _prepare_one, _family(op), reverse, transposed, op.settings())
    return cell if bias is None else cell._replace(biases=kernels.matmul.rows_of(bias))


def _prepare_one(weight: Array, family: Any, reverse: bool, transposed: bool, settings: Any) -> Any:
    return family.prepare([weight], [reverse], transposed, *settings)


def _run(
    kernel: Any, cell: Any, offsets: Array, x: Array, firsts: list[Any], keep: bool
) -> tuple[Any, ...]:
    """Each of the cell's states, and then its gates if they are to be kept."""
    given = kernels.cells.given
    states = [np.empty((len(x), cell.weights.shape[1]), np.float32) for _ in firsts]
    gates = np.empty(x.shape, np.float32) if keep else None
    cell.run(kernel, offsets, [given(x), given(gates), *states], [*map(given, firsts)])
    return *states, gates


@tuned_kernel("gru", when=_worth_it)
def _gru(
    self: gru, input: Array, input_spec: Spec, h0: Any, weight_tensor: Tensor, bias: Any
) -> tuple[Any, ...]:
    cell = _cell(self, weight_tensor, bias, self.is_reverse, False)
    offsets, keep = sequences(input_spec, "Input").offsets, "batch_gate" in self.wanted
    hidden, gates = _run(kernels.gru.forward, cell, offsets, input, [h0], keep)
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
    cell = _cell(self, weight_tensor, None, self.is_reverse, True)
    d_input, d_h0, (d_weight,), d_bias = kernels.gru.backward(
        cell, sequences(input_spec).offsets, batch_gate, hidden, h0, d_hidden
    )
    return d_input, d_h0, d_weight, d_bias


@tuned_kernel("gru_unit", when=_worth_it)
def _gru_unit(
    self: gru_unit, input: Array, hidden_prev: Array, weight_tensor: Tensor, bias: Any
) -> tuple[Any, ...]:
    """Each row is a sequence of one token."""
    cell, offsets = _cell(self, weight_tensor, bias, False, False), np.arange(len(input) + 1)
    keep = "gate" in self.wanted
    hidden, gates = _run(kernels.gru.forward, cell, offsets, input, [hidden_prev], keep)
    return gates, None, hidden


@tuned_kernel("gru_unit_backward", when=_worth_it)
def _gru_unit_backward(
    self: gru_unit, hidden_prev: Array, weight_tensor: Tensor, gate: Array, d_hidden: Array
) -> tuple[Any, ...]:
    cell, offsets = _cell(self, weight_tensor, None, False, True), np.arange(len(gate) + 1)
    unread = hidden_prev  # in place of the states that later steps would begin with
    d_input, d_hidden_prev, d_weights, d_bias = kernels.gru.backward(
        cell, offsets, gate, unread, hidden_prev, d_hidden, "d_weight" in self.wanted
    )
    return d_input, d_hidden_prev, d_weights[0] if d_weights else None, d_bias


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
    cell = _cell(self, weight_tensor, bias, self.is_reverse, False)
    offsets, keep = sequences(input_spec, "Input").offsets, "batch_gate" in self.wanted
    hidden, memory, gates = _run(kernels.lstm.forward, cell, offsets, input, [h0, c0], keep)
    return hidden, memory, gates, memory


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
    cells = _cell(self, weight_tensor, bias, self.is_reverse, True)
    d_input, d_h0, d_c0, (d_weight,), d_bias = kernels.lstm.backward(
        cells,
        sequences(input_spec).offsets,
        batch_gate,
        (hidden, cell),
        (h0, c0),
        (d_hidden, d_cell),
    )
    return d_input, d_h0, d_c0, d_weight, d_bias


def _cells(op: Any, weights: list[Array], biases: list[Array], transposed: bool) -> Any:
    cells = _family(op).prepare(weights, op.backwards, transposed, *op.settings())
    return cells._replace(biases=np.vstack(biases)) if biases else cells


def _layer(op: Projected, *tensors: list[Tensor]) -> Any:
    table, projections, shifts, weights, biases = ([t.data for t in each] for each in tensors)
    shift = np.concatenate(shifts, None)[None] if shifts else kernels.matmul.ABSENT
    feed: Any = kernels.projection.Projected(kernels.matmul.pack(np.hstack(projections)), shift)
    if table:
        feed = kernels.projection.Embedded(table[0], feed)
    cells, states = _cells(op, weights, biases, False), 1 + isinstance(op, LstmCell)
    return kernels.cells.Layer(feed, cells, _family(op).forward, states)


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
    weights = projection_tensor, shift_tensor, weight_tensor, bias_tensor
    if ids is None:
        return _hidden(self, out_spec, [], *weights)(as_matrix(x_tensor.data, 1))
    try:
        return _hidden(self, out_spec, [x_tensor], *weights)(_flat(ids))
    except IndexError:
        self.embedded(x_tensor.data, _flat(ids))  # raises, and says which id it is
        raise


@stage_of(_projected)
def _staged(self: Projected, x: Tensor, ids: Array | None, *others: Any) -> Staged | None:
    *weights, out_spec = others
    if ids is VARYING:
        hidden = _hidden(self, out_spec, [x], *weights)
        return lambda ids: hidden(_flat(ids))
    is_plain = x.data is VARYING and x.spec.ndim == 2 and ids is None
    return _hidden(self, out_spec, [], *weights) if is_plain else None


def _hidden(op: Projected, out: Spec, *weights: list[Tensor]) -> Staged:
    return derived_jointly(op, _layer, *weights).hidden(sequences(out, "Input").offsets)


def _flat(ids: Array) -> Array:
    return ids.ravel().astype(np.int64, copy=False)


@tuned_kernel("trainable_gru", when=_training_worth_it)
@tuned_kernel("trainable_lstm", when=_training_worth_it)
def _trainable(
    self: Trainable,
    x: Array,
    x_spec: Spec,
    projection_tensor: list[Tensor],
    shift_tensor: list[Tensor],
    weight_tensor: list[Tensor],
    bias_tensor: list[Tensor],
) -> tuple[Array, ...]:
    weights = projection_tensor, shift_tensor, weight_tensor, bias_tensor
    layer = derived_jointly(self, _layer, [], *weights)
    return layer.everything(sequences(x_spec, "Input").offsets, as_matrix(x, 1))


@tuned_kernel("trainable_gru_backward", when=_training_worth_it)
@tuned_kernel("trainable_lstm_backward", when=_training_worth_it)
def _trainable_backward(
    self: Trainable,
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
    cells, offsets = _cells(self, weight, bias, True), sequences(x_spec).offsets
    if isinstance(self, GruCell):
        gradients: Any = kernels.gru.backward(cells, offsets, gates, out, None, d_out)
    else:
        pairs = (out, cell), (None, None), (d_out, None)
        gradients = kernels.lstm.backward(cells, offsets, gates, *pairs)
    d_gates, *_, d_weight, d_bias = gradients
    products: list[Any] = []
    if "d_projection" in self.wanted:
        products += [(as_matrix(x, 1).T, d, None) for d in np.hsplit(d_gates, len(weight))]
    if "d_x" in self.wanted:
        products.append((d_gates, kernels.matmul.pack(np.hstack(projection).T), None))
    d_projection = kernels.matmul.matmuls(*products)
    d_x = d_projection.pop().reshape(x.shape) if "d_x" in self.wanted else None
    d_shift = [d[: size(s.shape)].reshape(s.shape).copy() for d, s in zip(d_bias, shift_spec)]
    return d_x, d_projection, d_shift, d_weight, [*d_bias[:, None]]

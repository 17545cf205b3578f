"""GRUs and LSTMs whose input is already projected, on the whole-sequence kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cpu import rnn
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.backends.cpu.passes.precision import pack, precision_of
from refluid.backends.derived import derived
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.recurrent.gru import GruCell, gru, gru_unit
from refluid.ops.recurrent.lstm import lstm
from refluid.values import Array, Spec, Tensor

SMALLEST = 40_000  # multiply-adds: more than a toy has, and fewer than one token of a real model
_BY_PRODUCTS = frozenset(["batch_reset_hidden_prev", "reset_hidden_prev"])

Run = Callable[..., tuple[Any, ...]]


def family(op: Any) -> Any:
    """The compiled module for an operator's kind of cell."""
    return rnn.gru if isinstance(op, GruCell) else rnn.lstm


def sequence_offsets(tokens: Spec, weight: Spec) -> Array:
    """The offsets of a batch that is large enough for a compiled recurrence."""
    require(tokens.lod, "the input has no LoD")
    require_work(tokens.shape[0] * size(weight.shape), SMALLEST)
    return tokens.lod[-1].offsets


def _single_steps(tokens: Spec, weight: Spec) -> Array:
    """Offsets that make each row a sequence of one token."""
    require_work(tokens.shape[0] * size(weight.shape), SMALLEST)
    return np.arange(tokens.shape[0] + 1)


def _cell(op: Any, weight: Tensor, reverse: bool, transposed: bool) -> "rnn.cells.Cells":
    how = family(op), precision_of(op), reverse, transposed, op.settings()
    return derived(weight, _pack_one, *how)


def _pack_one(
    weight: Array, module: Any, precision: str, reverse: bool, transposed: bool, settings: Any
) -> Any:
    packer = partial(pack, precision=precision)
    return module.prepare([weight], [reverse], transposed, *settings, packer)


def _forward(op: Any, weight: Tensor, offsets: Array, reverse: bool, gates_slot: str) -> Run:
    """From (input, bias, *initial states) to the states, and the gates if something reads them."""
    require(not _BY_PRODUCTS & op.wanted, "a by-product of the reference kernel is read")
    cell, kernel, given = _cell(op, weight, reverse, False), family(op).forward, rnn.cells.given
    shape, keeps_gates = (offsets.item(-1), weight.spec.shape[0]), gates_slot in op.wanted

    def run(x: Array, bias: Array | None, *initial: Array | None) -> tuple[Any, ...]:
        states = [np.empty(shape, np.float32) for _ in initial]
        gates = np.empty(x.shape, np.float32) if keeps_gates else None
        by_token, by_sequence = [given(x), given(gates), *states], [*map(given, initial)]
        cell._replace(biases=given(bias)).run(kernel, offsets, by_token, by_sequence)
        return *states, gates

    return run


@kernel_for("gru")
def compiled_gru(op: gru, input: Spec, weight_tensor: Tensor) -> Run:
    offsets = sequence_offsets(input, weight_tensor.spec)
    forward = _forward(op, weight_tensor, offsets, op.is_reverse, "batch_gate")

    def run(input: Array, h0: Array | None, bias: Array | None) -> tuple[Any, ...]:
        hidden, gates = forward(input, bias, h0)
        return hidden, gates, None, hidden

    return run


@kernel_for("gru_backward")
def compiled_gru_backward(op: gru, input: Spec, weight_tensor: Tensor) -> Run:
    offsets = sequence_offsets(input, weight_tensor.spec)
    cell, backward = _cell(op, weight_tensor, op.is_reverse, True), rnn.gru.backward

    def run(h0: Array | None, hidden: Array, batch_gate: Array, d_hidden: Array) -> tuple[Any, ...]:
        d_x, d_h0, (d_weight,), d_bias = backward(cell, offsets, batch_gate, hidden, h0, d_hidden)
        return d_x, d_h0, d_weight, d_bias

    return run


@kernel_for("gru_unit")
def compiled_gru_step(op: gru_unit, input: Spec, weight_tensor: Tensor) -> Run:
    forward = _forward(op, weight_tensor, _single_steps(input, weight_tensor.spec), False, "gate")

    def run(input: Array, hidden_prev: Array, bias: Array | None) -> tuple[Any, ...]:
        hidden, gates = forward(input, bias, hidden_prev)
        return gates, None, hidden

    return run


@kernel_for("gru_unit_backward")
def compiled_gru_step_backward(op: gru_unit, input: Spec, weight_tensor: Tensor) -> Run:
    offsets = _single_steps(input, weight_tensor.spec)
    cell, backward = _cell(op, weight_tensor, False, True), rnn.gru.backward

    def run(hidden_prev: Array, gate: Array, d_hidden: Array) -> tuple[Any, ...]:
        unread = hidden_prev  # in place of the states that later steps would begin with
        d_input, d_hidden_prev, d_weights, d_bias = backward(
            cell, offsets, gate, unread, hidden_prev, d_hidden, "d_weight" in op.wanted
        )
        return d_input, d_hidden_prev, d_weights[0] if d_weights else None, d_bias

    return run


@kernel_for("lstm")
def compiled_lstm(op: lstm, input: Spec, weight_tensor: Tensor) -> Run:
    offsets = sequence_offsets(input, weight_tensor.spec)
    forward = _forward(op, weight_tensor, offsets, op.is_reverse, "batch_gate")

    def run(input: Array, h0: Array | None, c0: Array | None, bias: Array) -> tuple[Any, ...]:
        hidden, cell, gates = forward(input, bias, h0, c0)
        return hidden, cell, gates, cell

    return run


@kernel_for("lstm_backward")
def compiled_lstm_backward(op: lstm, input: Spec, weight_tensor: Tensor) -> Run:
    offsets = sequence_offsets(input, weight_tensor.spec)
    unbiased, backward = _cell(op, weight_tensor, op.is_reverse, True), rnn.lstm.backward

    def run(
        h0: Array | None,
        c0: Array | None,
        bias: Array,
        hidden: Array,
        cell: Array,
        batch_gate: Array,
        d_hidden: Array,
        d_cell: Array | None,
    ) -> tuple[Any, ...]:
        cells = unbiased._replace(biases=rnn.cells.given(bias))
        d_input, d_h0, d_c0, (d_weight,), d_bias = backward(
            cells, offsets, batch_gate, (hidden, cell), (h0, c0), (d_hidden, d_cell)
        )
        return d_input, d_h0, d_c0, d_weight, d_bias

    return run

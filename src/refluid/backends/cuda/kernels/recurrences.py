"""GRU and LSTM, each as one launch with a block for each sequence, unless the layer is too wide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.cublas import bindings, matmul
from refluid.backends.cuda.kernels import wide_recurrences as wide
from refluid.backends.cuda.kernels.embedding import lookup
from refluid.backends.cuda.kernels.table import kernel_for, require_floats
from refluid.backends.cuda.launch import Module
from refluid.backends.cuda.offsets import offsets
from refluid.compiler.unsupported import require
from refluid.ops import sequences
from refluid.ops.math.mul import as_matrix
from refluid.ops.recurrent.gru import GruCell, _halves
from refluid.values import Array, Level, Spec

_GRU, _LSTM = Module("gru"), Module("lstm")
MOST_THREADS = 1024
_REGISTERS = 1 << 16  # of a block
_MOST_REGISTERS, _SPARE_NUMBERS = 255, 44  # of a thread; and what it holds beside weights


def is_resident(n: int, gates: int, dtype: np.dtype) -> bool:
    """Whether a thread's weights fit in its registers. Warps get those in fours."""
    registers, threads = (n + _SPARE_NUMBERS) * dtype.itemsize // 4, -(-n * gates // 128) * 128
    return registers <= min(_REGISTERS // threads, _MOST_REGISTERS)


class _Cell:
    """The kernels of one layer, for one batch. Without a level, each row takes one step."""

    def __init__(self, op: Any, x: Spec, weight: Spec, level: Level | None) -> None:
        require_floats(x, weight)
        bindings()
        is_gru, (self.n, self.threads) = isinstance(op, GruCell), weight.shape
        self.fits, self.level, self.dtype = self.threads <= MOST_THREADS, level, weight.dtype
        self.count, self.rows = level.count if level else x.shape[0], x.shape[0]
        gates = 3 if is_gru else 4
        self._is_resident = is_resident(self.n, gates, self.dtype)
        constants = {"N": self.n, "GATES": gates, "RESIDENT": self._is_resident}
        self._function = partial(
            (_GRU if is_gru else _LSTM).function, dtype=self.dtype, **constants
        )
        self._settings = *wide.activation_codes(op), op.origin_mode if is_gru else op.use_peepholes

    def launch(self, name: str, reverse: bool, *arguments: Any) -> None:
        given = self.level and offsets(self.level), reverse, *self._settings, *arguments
        self._function(name)(self.count, *given, threads=self.threads)

    def by_row(self, *widths: int) -> list[Array]:
        return [empty((self.rows, width), self.dtype) for width in widths]

    def by_sequence(self, *widths: int) -> list[Array]:
        return [empty((self.count, width), self.dtype) for width in widths]

    def for_backward(self, weight: Array) -> Array:
        if self._is_resident:
            return weight
        self._function("transpose").each(weight.size, weight, out := empty(weight.size, self.dtype))
        return out


def _narrow(op: Any, input: Spec, weight: Spec) -> _Cell:
    is_one_step = op.type.startswith("gru_unit")
    cell = _Cell(op, input, weight, None if is_one_step else sequences(input, "Input"))
    require(cell.fits, "it is too wide for one block")
    return cell


def _gru(cell: _Cell, reverse: bool, x: Array, h0: Any, weight: Array, bias: Any) -> list[Array]:
    made = cell.by_row(cell.n, 3 * cell.n, cell.n)
    cell.launch("forward", reverse, h0, x, None, bias, weight, cell.n, 0, *made)
    return made


def _gru_back(op: Any, cell: _Cell, reverse: bool, h0: Any, weight: Array, *known: Any) -> Any:
    n = cell.n
    (before, d_x), (d_h0, d_bias) = cell.by_row(2 * n, 3 * n), cell.by_sequence(n, 3 * n)
    given = h0, cell.for_backward(weight), *known
    cell.launch("backward", reverse, *given, before, d_x, d_h0, d_bias)
    d_weight = None
    if "d_weight" in op.wanted:
        d_weight = gru_weight_gradient(before[:, :n], before[:, n:], d_x)
    return d_x, d_h0, d_weight, d_bias.sum(0, keepdims=True) if "d_bias" in op.wanted else None


def gru_weight_gradient(h: Array, reset_h: Array, d_x: Array) -> Array:
    n = h.shape[1]
    both, candidate = _halves(d_weight := empty((n, 3 * n), h.dtype))
    matmul(h.T, d_x[:, : 2 * n], out=both)
    matmul(reset_h.T, d_x[:, 2 * n :], out=candidate)
    return d_weight


@kernel_for("gru")
def gru(op: Any, input: Spec, weight: Spec) -> Callable[..., Any]:
    cell = _Cell(op, input, weight, level := sequences(input, "Input"))
    forward = partial(_gru, cell) if cell.fits else partial(wide.gru_steps, op, level)

    def run(input: Array, h0: Array | None, weight: Array, bias: Array | None) -> Any:
        hidden, gates, reset_h = forward(op.is_reverse, input, h0, weight, bias)
        return hidden, gates, reset_h, hidden

    return run


@kernel_for("gru_backward")
def gru_backward(op: Any, input: Spec, weight: Spec) -> Callable[..., Any]:
    back = partial(_gru_back, op, _narrow(op, input, weight), op.is_reverse)
    return lambda h0, weight, hidden, batch_gate, d_hidden: back(
        h0, weight, hidden, batch_gate, d_hidden
    )


@kernel_for("gru_unit")
def gru_unit(op: Any, input: Spec, weight: Spec) -> Callable[..., Any]:
    cell = _narrow(op, input, weight)

    def run(input: Array, hidden_prev: Array, weight: Array, bias: Array | None) -> Any:
        hidden, gates, reset_h = _gru(cell, False, input, hidden_prev, weight, bias)
        return gates, reset_h, hidden

    return run


@kernel_for("gru_unit_backward")
def gru_unit_backward(op: Any, input: Spec, weight: Spec) -> Callable[..., Any]:
    back = partial(_gru_back, op, _narrow(op, input, weight), False)
    return lambda hidden_prev, weight, gate, d_hidden: back(
        hidden_prev, weight, None, gate, d_hidden
    )


@kernel_for("gru_weight_gradient")
def gru_weight_gradient_of_steps(op: Any, hidden_prev: Spec) -> Callable[..., Any]:
    n, _ = hidden_prev.shape[1], bindings()

    def run(gate: Array, hidden_prev: Array, d_input: Array) -> Array:
        return gru_weight_gradient(hidden_prev, gate[:, n : 2 * n] * hidden_prev, d_input)

    return run


@kernel_for("lstm")
def lstm(op: Any, input: Spec, weight: Spec) -> Callable[..., Any]:
    cell = _Cell(op, input, weight, level := sequences(input, "Input"))

    def run(input: Array, h0: Array | None, c0: Array | None, weight: Array, bias: Array) -> Any:
        if cell.fits:
            hidden, gates, cells = made = cell.by_row(cell.n, 4 * cell.n, cell.n)
            given = h0, c0, input, None, bias, weight, cell.n, 0
            cell.launch("forward", op.is_reverse, *given, *made)
        else:
            inputs = input, h0, c0, weight, bias
            hidden, gates, cells = wide.lstm_steps(op, level, op.is_reverse, *inputs)
        return hidden, cells, gates, cells

    return run


@kernel_for("lstm_backward")
def lstm_backward(op: Any, input: Spec, weight: Spec) -> Callable[..., Any]:
    layer, n = _narrow(op, input, weight), weight.shape[0]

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
        (before, d_x), (d_h0, d_c0, d_bias) = (
            layer.by_row(n, 4 * n),
            layer.by_sequence(n, n, bias.size),
        )
        known = h0, c0, bias, layer.for_backward(weight), hidden, cell, batch_gate, d_hidden, d_cell
        layer.launch("backward", op.is_reverse, *known, before, d_x, d_h0, d_c0, d_bias)
        return d_x, d_h0, d_c0, matmul(before.T, d_x), d_bias.sum(0, keepdims=True)

    return run


kernel_for("gru_backward")(wide.gru_steps_back)
kernel_for("lstm_backward")(wide.lstm_steps_back)


@kernel_for("projected_gru", "projected_lstm")
def projected(
    op: Any, x: Spec, ids: Spec | None, weight: list[Spec], out: Spec
) -> Callable[..., Any]:
    cell = _Cell(op, out, weight[0], level := sequences(out, "Input"))
    is_gru, take = isinstance(op, GruCell), lookup(op, x, ids) if ids else None
    firsts = [None] * (1 if is_gru else 2)

    def run(x: Array, ids: Any, projection: Any, shift: Any, weight: Any, bias: Any) -> Array:
        x, hidden = take(x, ids) if take else as_matrix(x, 1), empty(out.shape, out.dtype)
        for index, (reverse, p, s, w, b) in enumerate(op.branches(projection, shift, weight, bias)):
            gates, column = matmul(x, p), index * cell.n
            if cell.fits:
                place = out.shape[1], column, hidden
                cell.launch("forward", reverse, *firsts, gates, s, b, w, *place, None, None)
            else:
                steps: Any = wide.gru_steps if is_gru else wide.lstm_steps
                states = steps(op, level, reverse, gates if s is None else gates + s, *firsts, w, b)
                hidden[:, column : column + cell.n] = states[0]
        return hidden

    return run

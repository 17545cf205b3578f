"""What each operator does to sheets. Rules ask for their arguments by name, as kernels do."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from refluid.kernels import opcodes
from refluid.ops.control.rank_tables import RankTable
from refluid.ops.gradients import ABSENT
from refluid.ops.math.broadcasting import aligned
from refluid.ops.math.mul import as_matrix
from refluid.ops.nn.softmax import LOWEST_LOGIT
from refluid.ops.sequence.pooling import SUMS
from refluid.runtime.machine.sheets import (
    FLOAT,
    Buffer,
    Sheet,
    as_sheet,
    concatenate,
    constant,
    elementwise,
    emit,
    fresh,
    is_uniform,
    require,
    uniform,
)
from refluid.values import Level, Spec, Tensor

RULES: dict[str, Callable[..., Any] | None] = {}
"""By operator type. None says that its NumPy kernel will do, as it treats every row alike."""

_FORMULAS = [
    "brelu",
    "concat",
    "exp",
    "hard_sigmoid",
    "leaky_relu",
    "lstm_unit",
    "mul",
    "relu6",
    "split",
    "stanh",
    "flatten",
    "flatten2",
    "unsqueeze",
    "unsqueeze2",
]
_FORWARD_FORMULAS = [
    "elementwise_add",
    "elementwise_div",
    "elementwise_max",
    "elementwise_min",
    "elementwise_mul",
    "elementwise_sub",
    "gru_unit",
    "scale",
    "slice",
    "sqrt",
    "square",
]
RULES |= dict.fromkeys(_FORMULAS + _FORWARD_FORMULAS + [f"{t}_backward" for t in _FORMULAS])

_ACTIVATIONS = {"sigmoid": opcodes.SIGMOID, "tanh": opcodes.TANH, "relu": opcodes.RELU}


def _rule(op_types: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(op_types.split(), rule))
        return rule

    return register


def _activated(name: str, x: Sheet) -> Sheet:
    return elementwise(_ACTIVATIONS[name], x) if name else x


@_rule("sigmoid tanh relu")
def _activation(self: Any, x: Sheet) -> Sheet:
    return _activated(self.type, x)


@_rule("sigmoid_backward tanh_backward relu_backward")
def _slope(self: Any, out: Sheet, d_out: Sheet) -> Sheet:
    opcode = _ACTIVATIONS[self.backward_for.type] - opcodes.SIGMOID + opcodes.SIGMOID_SLOPE
    return elementwise(opcode, d_out, out)


@_rule("elementwise_activation")
def _elementwise_activation(self: Any, x: Sheet, y: Sheet) -> Sheet:
    return _activated(self.unary.type, self.binary.run(x, y))


@_rule("fc")
def _fc(self: Any, input: Any, w: Sheet, bias: Any, out_spec: Spec) -> Sheet:
    out = as_matrix(input, self.in_num_col_dims).dot(w)
    out = out if bias is None else out + bias.ravel()
    return _activated(self.activation_type, out).reshape(out_spec.shape)


def _times_weight(op: Any, x: Any, y: Sheet, transposed: bool) -> Sheet:
    require(y.ndim == 2 and x.ndim > 1 and not op.transpose_X)
    out = as_matrix(x, x.ndim - 1).dot(y.T if transposed else y)
    return (out if op.alpha == 1 else out * op.alpha).reshape(*x.shape[:-1], out.shape[1])


@_rule("matmul")
def _matmul(self: Any, x: Sheet, y: Sheet) -> Sheet:
    return _times_weight(self, x, y, self.transpose_Y)


@_rule("matmul_backward")
def _matmul_backward(self: Any, x_spec: Spec, y: Sheet, d_out: Sheet) -> Sheet:
    require("d_y" not in self.wanted and x_spec.ndim > 1)
    return _times_weight(self, d_out, y, not self.transpose_Y)


@_rule("softmax")
def _row_softmax(self: Any, x: Sheet) -> Sheet:
    require(x.ndim == 2 and self.axis in (1, -1))
    powers = np.exp(np.maximum(x - emit(opcodes.LARGEST, fresh(x.rows, [1]), x), LOWEST_LOGIT))
    return powers * (1 / powers.row_sums())


@_rule("softmax_backward")
def _row_softmax_backward(self: Any, out: Sheet, d_out: Sheet) -> Sheet:
    require(out.ndim == 2 and self.axis in (1, -1))
    return (d_out - (d_out * out).row_sums()) * out


@_rule("dropout")
def _dropout(self: Any, x: Sheet, seed: Any) -> Any:
    """The masks of all steps are drawn at once. With a seed, each step would draw the same."""
    require(seed is None)
    if self.is_test:
        return x * self.factor
    count = (x.rows.longest if self.fix_seed else x.rows.total) * x.width
    drawn = Buffer(x.rows, x.width, np.dtype("uint8"), not self.fix_seed, is_fixed=self.fix_seed)
    drawn.make = lambda given: self.drawn(count)
    mask = Sheet(drawn, x.rows, x.shape[1:])
    return _masked(self, x, mask), mask


@_rule("apply_mask")
def _masked(self: Any, x: Sheet, mask: Any) -> Sheet:
    require(mask.buffer.make)
    factors, scaled = mask.view(), partial(np.multiply, self.factor, dtype=FLOAT)
    factors.buffer = replace(mask.buffer, dtype=FLOAT, make=scaled, parent=mask.buffer)
    return x * factors


@_rule("gru_unit_backward")
def _gru_step_back(
    self: Any, hidden_prev: Sheet, weight: Sheet, gate: Sheet, d_hidden: Sheet
) -> Any:
    require(not self.wanted & {"d_weight", "d_bias"})  # those are summed after the loop
    return self.step_back(gate, hidden_prev, weight, d_hidden)


@_rule("assign rnn_memory_helper")
def _same(self: Any, x_tensor: Tensor) -> Tensor:
    return x_tensor


@_rule("hollow")
def _hollow(self: Any, x: Sheet) -> Sheet:
    return Sheet(None, x.rows, x.shape[1:])


@_rule("sum")
def _sum(self: Any, x: list[Any]) -> Any:
    terms = [term for term in x if term is not None]
    require(all(term.rows == terms[0].rows for term in terms))
    return reduce(add, terms)


def _padded(x: Sheet, rows: Level) -> Sheet:
    if x.rows == rows:
        return x
    require((x.rows.lengths <= rows.lengths).all())
    return emit(opcodes.PAD, fresh(rows, x.shape[1:]), x)


def _zeros(rows: Level, tail: Any) -> Sheet:
    return _padded(as_sheet(np.zeros((0, *tail), FLOAT), rows.count), rows)


@_rule("or_zeros")
def _or_zeros(self: Any, x: Sheet | None, like: Sheet | None) -> Any:
    """A carried gradient has no rows at a step at which it is absent."""
    if like is None:
        require(x is None)
        return ABSENT
    if x is None:
        return _zeros(like.rows, like.shape[1:])
    require(
        x.rows == like.rows or not (x.rows.lengths * (x.rows.lengths - like.rows.lengths)).any()
    )
    return _padded(x, like.rows)


@_rule("fill_zeros_like")
def _fill_zeros(self: Any, x: Sheet) -> Sheet:
    return _zeros(x.rows, x.shape[1:])


@_rule("sum_like")
def _sum_like(self: Any, x: Sheet, like: Sheet) -> Sheet:
    shape, steps = aligned(like.shape, x.ndim, self.axis), x.rows.count
    if like.rows != x.rows or shape[0] != x.shape[0]:
        require(shape[0] == 1)
        one = uniform(steps, 1)  # a step's rows are one sequence
        offsets = constant(x.rows.offsets, one, stacked=True)
        x = emit(opcodes.SUMS, fresh(one, x.shape[1:]), x, offsets)
    if shape[1:] != x.shape[1:]:
        require(set(shape[1:]) == {1})
        x = x.row_sums()
    return x.reshape(like.shape)


@_rule("reduce_sum")
def _row_sums(self: Any, x: Sheet, out_spec: Spec) -> Sheet:
    require(x.ndim > 1 and sorted(self.axes(x.ndim)) == [*range(1, x.ndim)])
    return x.row_sums().reshape(out_spec.shape)


@_rule("reduce_sum_backward")
def _row_sums_backward(self: Any, x: Sheet, d_out: Sheet) -> Sheet:
    require(x.ndim > 1 and sorted(self.axes(x.ndim)) == [*range(1, x.ndim)])
    return d_out.reshape(self.kept(x.shape)) * np.ones(x.shape[1:], FLOAT)


@_rule("reshape reshape2")
def _reshape(self: Any, x: Sheet, out_spec: Spec) -> Sheet:
    require(is_uniform(x.rows) or self.shape[0] in (0, -1))
    return x.reshape(out_spec.shape)


@_rule("squeeze squeeze2")
def _squeeze(self: Any, x: Sheet, out_spec: Spec) -> Sheet:
    require(is_uniform(x.rows) or self.axes)
    return x.reshape(out_spec.shape)


RULES |= {f"{t}{v}_backward": None for t in ("reshape", "squeeze") for v in ("", "2")}


@_rule("slice_backward")
def _slice_backward(self: Any, input: Sheet, d_out: Sheet) -> Sheet:
    whole, part = input, input[self.box(input.ndim)]
    before = (part.left - whole.left) * whole.shape[1] // whole.width
    sides = before, whole.shape[1] - part.shape[1] - before
    left, right = ([_zeros(part.rows, (n, *part.shape[2:]))] if n else [] for n in sides)
    return concatenate([*left, d_out.reshape(part.shape), *right], 1)


def _leading(x: Sheet, rows: Level) -> Sheet:
    require(rows.count == x.rows.count and (rows.lengths <= x.rows.lengths).all())
    return x.view(rows)


@_rule("shrink_rnn_memory")
def _shrink(self: Any, x: Sheet, x_spec: Spec, rank_table: RankTable, i: Any) -> Tensor:
    require(type(i) is range)  # the loop's own count
    alive, lod = rank_table.steps, x_spec.lod
    if not lod:
        out = _leading(x, alive)
        return Tensor(out, x_spec.but(out.shape))
    require(x.sequences and x.sequences.count == alive.count)
    require(x.sequences and (alive.lengths <= x.sequences.lengths).all())
    out = _leading(x, Level.from_lengths(lod[0].offsets[alive.lengths]))
    out.sequences, level = alive, Level(lod[0].offsets[: alive.offsets[1] + 1])
    return Tensor(out, x_spec.but(out.shape, lod=(level,)))


@_rule("shrink_rnn_memory_backward")
def _shrink_backward(self: Any, x: Sheet, d_out: Sheet) -> Sheet:
    return _padded(d_out, x.rows)


def _offsets(grouped: Tensor) -> Sheet:
    """Of a tensor's sequences. It has as many rows as there are sequences."""
    require(type(grouped.data) is Sheet and grouped.data.sequences and grouped.spec.lod)
    sequences = grouped.data.sequences
    return constant(grouped.spec.lod[0].offsets, sequences)


def _sums(x: Sheet, grouped: Tensor) -> Sheet:
    offsets = _offsets(grouped)
    require(x.rows == grouped.data.rows)
    return emit(opcodes.SUMS, fresh(offsets.rows, x.shape[1:]), x, offsets)


def _spread(x: Sheet, grouped: Tensor) -> Sheet:
    offsets = _offsets(grouped)
    require(x.rows == offsets.rows)
    return emit(opcodes.SPREAD, fresh(grouped.data.rows, x.shape[1:]), x, offsets)


@_rule("sequence_expand sequence_expand_as")
def _expand(self: Any, x: Sheet, x_spec: Spec, y_tensor: Tensor) -> Sheet:
    require(not x_spec.lod)
    return _spread(x, y_tensor)


@_rule("sequence_expand_backward sequence_expand_as_backward")
def _expand_backward(self: Any, x_spec: Spec, y_tensor: Tensor, d_out: Sheet) -> Sheet:
    require(not x_spec.lod)
    return _sums(d_out, y_tensor)


def _divided(op: Any, x: Sheet, grouped: Tensor) -> Any:
    """Each sequence's row, as `sequence_pool` scales it."""
    require(op.pooltype in SUMS and not op.pad_value)
    if op.pooltype == "SUM":
        return x
    sequences, level = _offsets(grouped).rows, grouped.spec.lod[0]
    ones = np.ones((level.count, *[1] * (x.ndim - 1)), FLOAT)
    return constant(op.divided(ones, level), sequences) * x


@_rule("sequence_pool")
def _pool(self: Any, x_tensor: Tensor) -> Sheet:
    return _divided(self, _sums(x_tensor.data, x_tensor), x_tensor)


@_rule("sequence_pool_backward")
def _pool_backward(self: Any, x_tensor: Tensor, d_out: Sheet) -> Sheet:
    return _spread(_divided(self, d_out, x_tensor), x_tensor)


@_rule("sequence_softmax")
def _softmax(self: Any, x_tensor: Tensor) -> Sheet:
    offsets, x = _offsets(x_tensor), x_tensor.data
    return emit(opcodes.SOFTMAX, fresh(x.rows, x.shape[1:]), x.contiguous(), offsets)


@_rule("sequence_softmax_backward")
def _softmax_backward(self: Any, out_tensor: Tensor, d_out: Sheet) -> Sheet:
    out = out_tensor.data
    return out * (d_out - _spread(_sums(out * d_out, out_tensor), out_tensor))

"""Which operators a compiled scan takes, and rules for those whose `run` cannot be traced."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.compiler.fusion.evaluation import POINTWISE_RULES, Rules, Values, spread
from refluid.compiler.fusion.statements import Buffer, Store, View, constant
from refluid.compiler.fusion.steps import FLOAT, rows_by_step, sized
from refluid.compiler.fusion.tensors import VARYING, SymbolicTensor
from refluid.compiler.graph import Node
from refluid.compiler.unsupported import require
from refluid.ops import GRAD, Op
from refluid.ops.control.rank_tables import RankTable
from refluid.ops.custom import is_pointwise
from refluid.ops.gradients import ABSENT
from refluid.ops.math.broadcasting import aligned_shape
from refluid.ops.math.mul import as_matrix
from refluid.ops.sequence.pooling import SUMS
from refluid.values import Array, Level, Spec, Tensor

RULES: Rules = dict(POINTWISE_RULES)

# Besides the pointwise operators. Each of these treats all rows alike, and so does its gradient.
_TRACED_AS_WRITTEN = {
    *("concat", "split", "slice", "flatten", "flatten2", "unsqueeze", "unsqueeze2"),
    *("mul", "fc", "softmax", "layer_norm", "gru_unit", "lstm_unit", "elementwise_pow"),
    *("reshape", "reshape2", "squeeze", "squeeze2"),
}


def is_traceable(op: Op) -> bool:
    return (
        is_pointwise(op) or op.type in RULES or (op.backward_for or op).type in _TRACED_AS_WRITTEN
    )


def check_rows(node: Node, values: Values) -> None:
    """An operator's own checks saw only the first step. This makes sure of the others."""
    inputs = [value for symbol in node.reads if (value := values[symbol])]
    for slot, symbols in node.outputs.items():
        likes = node.inputs.get(slot.removesuffix(GRAD) if node.op.backward_for else "Like", [])
        for index, symbol in enumerate(symbols):
            if not (value := values[symbol]) or (tensor := value.data) is None:
                continue
            like = likes and values[likes[index]]
            require(not like or tensor.rows == like.data.rows, f"{node.op.type}: {VARYING}")
            if value.spec.lod and not tensor.sequences:  # they are those of the input with its LoD
                alike = [x.data for x in inputs if x.spec.lod == value.spec.lod]
                values[symbol] = Tensor(tensor := tensor.reshape(tensor.shape), value.spec)
                tensor.sequences = next((x.sequences for x in alike if x.rows == tensor.rows), None)
                require(tensor.sequences, f"{node.op.type} makes a LoD of its own")


def _rule(*op_types: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        RULES.update(dict.fromkeys(op_types, rule))
        return rule

    return register


def _known(like: SymbolicTensor, array: Array, rows: Level) -> SymbolicTensor:
    """An array that is the same in every run, of which each step has the leading rows."""
    shape, varying = sized(rows, array.shape[1:])
    return like.of_view(Buffer(shape, array.dtype, varying, lambda given: array).view())


def _leading(x: SymbolicTensor, rows: Level) -> SymbolicTensor:
    own = rows_by_step(x)
    require(rows.count == own.count and (rows.lengths <= own.lengths).all(), VARYING)
    shape, varying = sized(rows, x.shape[1:])
    return x.of_view(x.view._replace(shape=shape, rows=varying))


def _padded(x: SymbolicTensor, like: SymbolicTensor) -> SymbolicTensor:
    """x's rows, and then zeros up to the rows of `like`."""
    if (x.shape, x.rows) == (like.shape, like.rows):
        return x
    whole = x.of_view(Buffer(like.shape, FLOAT, like.rows, initial=0.0).view())
    x.trace.statements.append(Store(_leading(whole, rows_by_step(x)).view, x.expr))
    return whole


@_rule("assign", "rnn_memory_helper")
def _same(self: Any, x_tensor: Tensor) -> Tensor:
    return x_tensor


@_rule("shape_only")
def _shape_only(self: Any, x: SymbolicTensor | None) -> SymbolicTensor:
    require(type(x) is SymbolicTensor, "it keeps the spec of what is not a dense tensor")
    assert x is not None
    return SymbolicTensor(x.trace, x.shape, x.dtype, x.rows)


@_rule("or_zeros")
def _or_zeros(self: Any, x: SymbolicTensor | None, like: SymbolicTensor | None) -> Any:
    """A carried gradient has no rows at a step at which it is absent."""
    if like is None:
        require(x is None, "it has a gradient for what has no value")
        return ABSENT
    if x is None:
        return like.of_expr(constant(0))
    own, whole = rows_by_step(x).lengths, rows_by_step(like).lengths
    require(x.rows == like.rows or not (own * (own - whole)).any(), VARYING)
    return _padded(x, like)


@_rule("sum_like")
def _sum_like(self: Any, x: SymbolicTensor, like: SymbolicTensor) -> SymbolicTensor:
    shape = aligned_shape(like.shape, x.ndim, self.axis)
    axes = [axis for axis, size in enumerate(shape) if size != x.shape[axis]]
    axes = sorted({*axes, 0} if x.rows and not like.rows else axes)
    return (x.sum(tuple(axes), keepdims=True) if axes else x).reshape(like.shape)


@_rule("reduce_mean")
def _reduce_mean(self: Any, x: SymbolicTensor, out_spec: Spec) -> Any:
    require(not x.rows or 0 not in self.axes(x.ndim), VARYING)
    return self.run(x, out_spec)


@_rule("reduce_mean_backward")
def _reduce_mean_backward(self: Any, x: SymbolicTensor, d_out: SymbolicTensor) -> SymbolicTensor:
    require(not x.rows or 0 not in self.axes(x.ndim), VARYING)
    return spread(self.divided(d_out, x.shape).reshape(self.kept(x.shape)), x)


@_rule("reshape", "reshape2")
def _reshape(self: Any, x: SymbolicTensor, out_spec: Spec) -> SymbolicTensor:
    require(not x.rows or self.shape[0] in (0, -1), VARYING)
    return x.reshape(out_spec.shape)


@_rule("squeeze", "squeeze2")
def _squeeze(self: Any, x: SymbolicTensor, out_spec: Spec) -> SymbolicTensor:
    require(not x.rows or (self.axes and all(axis % x.ndim for axis in self.axes)), VARYING)
    return x.reshape(out_spec.shape)


@_rule("slice_backward")
def _slice_backward(self: Any, input: SymbolicTensor, d_out: SymbolicTensor) -> SymbolicTensor:
    whole = d_out.of_view(Buffer(input.shape, FLOAT, input.rows, initial=0.0).view())
    part = whole[self.box(input.ndim)]
    d_out.trace.statements.append(Store(part.view, d_out.reshape(part.shape).expr))
    return whole


def _times_weight(op: Any, x: Any, y: SymbolicTensor, transposed: bool) -> SymbolicTensor:
    require(y.ndim == 2 and x.ndim > 1 and not op.transpose_X, "it is a batch of products")
    require(op.head_number == 1, "it has several heads")
    out = as_matrix(x, x.ndim - 1).dot(y.T if transposed else y)
    return (out if op.alpha == 1 else out * op.alpha).reshape(*x.shape[:-1], out.shape[1])


@_rule("matmul")
def _matmul(self: Any, x: SymbolicTensor, y: SymbolicTensor) -> SymbolicTensor:
    return _times_weight(self, x, y, self.transpose_Y)


@_rule("matmul_backward")
def _matmul_backward(self: Any, x_spec: Spec, y: SymbolicTensor, d_out: SymbolicTensor) -> Any:
    require("d_y" not in self.wanted and x_spec.ndim > 1, "it multiplies two varying matrices")
    return _times_weight(self, d_out, y, not self.transpose_Y)


@_rule("gru_unit_backward")
def _gru_unit_backward(self: Any, hidden_prev: Any, weight: Any, gate: Any, d_hidden: Any) -> Any:
    require(not self.wanted & {"d_weight", "d_bias"}, "its weights' gradients are in the loop")
    return self.step_back(gate, hidden_prev, weight, d_hidden)


@_rule("dropout")
def _dropout(self: Any, x: Any, seed: Any) -> Any:
    """The masks of all steps are drawn at once. With a seed, each step would draw the same."""
    if self.is_test:
        return x * self.factor
    require(seed is None, "its seed is a tensor")
    rows, width = rows_by_step(x), math.prod(x.shape[1:])
    count = (rows.longest if self.fix_seed else rows.total) * width
    drawn = Buffer(x.shape, np.dtype("uint8"), x.rows, lambda given: self.drawn(count))
    drawn.stacked, drawn.invariant = not self.fix_seed, self.fix_seed
    mask = x.of_view(drawn.view())
    return x * mask * self.factor, mask


@_rule("shrink_rnn_memory")
def _shrink(self: Any, x: SymbolicTensor, x_spec: Spec, rank_table: RankTable, i: Any) -> Tensor:
    require(type(i) is range, "its step is not the loop's own count")
    alive, lod = rank_table.steps, x_spec.lod
    if not lod:
        out = _leading(x, alive)
        return Tensor(out, x_spec.replace(out.shape))
    own = x.sequences
    require(own and own.count == alive.count and (alive.lengths <= own.lengths).all(), VARYING)
    out = _leading(x, Level.from_lengths(lod[0].offsets[alive.lengths]))
    out.sequences, level = alive, Level(lod[0].offsets[: alive.offsets[1] + 1])
    return Tensor(out, x_spec.replace(out.shape, lod=(level,)))


@_rule("shrink_rnn_memory_backward")
def _shrink_backward(self: Any, x: SymbolicTensor, d_out: SymbolicTensor) -> SymbolicTensor:
    return _padded(d_out, x)


def _offsets(grouped: Tensor) -> View:
    """Of a tensor's sequences. The view has a row for each sequence."""
    x = grouped.data
    require(type(x) is SymbolicTensor and x.sequences and grouped.spec.lod, "its LoD is unknown")
    return _known(x, grouped.spec.lod[0].offsets, x.sequences).view


def _sums(x: SymbolicTensor, grouped: Tensor) -> SymbolicTensor:
    offsets = _offsets(grouped)
    require(rows_by_step(x) == rows_by_step(grouped.data), VARYING)
    return x.called("segment_sum", offsets, offsets.shape + x.shape[1:], offsets.rows)


def _spread(x: SymbolicTensor, grouped: Tensor) -> SymbolicTensor:
    offsets, like = _offsets(grouped), grouped.data
    require(rows_by_step(x) == like.sequences, VARYING)
    return x.called("segment_spread", offsets, like.shape[:1] + x.shape[1:], like.rows)


@_rule("sequence_expand", "sequence_expand_as")
def _expand(self: Any, x: SymbolicTensor, x_spec: Spec, y_tensor: Tensor) -> SymbolicTensor:
    require(not x_spec.lod, "it repeats whole sequences")
    return _spread(x, y_tensor)


@_rule("sequence_expand_backward", "sequence_expand_as_backward")
def _expand_backward(self: Any, x_spec: Spec, y_tensor: Tensor, d_out: SymbolicTensor) -> Any:
    require(not x_spec.lod, "it repeats whole sequences")
    return _sums(d_out, y_tensor)


def _divided(op: Any, x: Any, grouped: Tensor) -> Any:
    """Each sequence's row, as `sequence_pool` scales it."""
    require(op.pooltype in SUMS and not op.pad_value, "it is not a plain sum or mean")
    if op.pooltype == "SUM":
        return x
    level = grouped.spec.lod[0]
    ones = np.ones((level.count, *[1] * (x.ndim - 1)), FLOAT)
    return _known(x, op.divided(ones, level), rows_by_step(x)) * x


@_rule("sequence_pool")
def _pool(self: Any, x_tensor: Tensor) -> SymbolicTensor:
    return _divided(self, _sums(x_tensor.data, x_tensor), x_tensor)


@_rule("sequence_pool_backward")
def _pool_backward(self: Any, x_tensor: Tensor, d_out: SymbolicTensor) -> SymbolicTensor:
    return _spread(_divided(self, d_out, x_tensor), x_tensor)


@_rule("sequence_softmax")
def _softmax(self: Any, x_tensor: Tensor) -> SymbolicTensor:
    offsets, x = _offsets(x_tensor), x_tensor.data
    x = x if x.view.is_contiguous() else x.copy()
    return x.called("segment_softmax", offsets, x.shape, x.rows)


@_rule("sequence_softmax_backward")
def _softmax_backward(self: Any, out_tensor: Tensor, d_out: Any) -> SymbolicTensor:
    out = out_tensor.data
    return out * (d_out - _spread(_sums(out * d_out, out_tensor), out_tensor))

"""Making, reshaping, cutting, joining and searching tensors."""

import math
from typing import Any

import numpy as np

from refluid.ir import need
from refluid.onnx.exporters.math import never_scalar
from refluid.onnx.graph import END, Term, arange, concat, constant, full, largest, ox, vector
from refluid.onnx.lod import Sequences, levels, sequences
from refluid.onnx.table import Regrouped, export_each, exports
from refluid.ops import size
from refluid.values import Spec

_LARGEST_STORED_FILL = 64

export_each(
    {
        "assign rnn_memory_helper": lambda op, x: x,
        "assign_value fill": lambda op, out_spec: constant(op.run(out_spec)),
        "cast": lambda op, x: x.cast(op.out_dtype),
        "expand_as": lambda op, x, target_tensor: ox.Tile(x, target_tensor.sizes() / x.sizes()),
        "expand_as_v2": lambda op, x, y: ox.Expand(x, y.sizes() if y else op.target_shape),
        "fill_any_like": lambda op, x, out_spec: full(x.sizes(), op.value, out_spec.dtype),
        "fill_zeros_like": lambda op, x: full(x.sizes(), 0, x.dtype),
        "flatten flatten2": lambda op, x: ox.Flatten(x, axis=op.axis),
        "flip reverse": lambda op, x: x.flip(*op.axes(x.ndim)),
        "gather index_select": lambda op, x, index: x.take(vector(index).reshape(-1), op.dim),
        "index_sample": lambda op, x, index: ox.GatherElements(x, index, axis=1),
        "print": lambda op, in_: in_,
        "shape": lambda op, input: input.sizes().cast(np.int32),
        "size": lambda op, input: ox.Size(input).reshape(1),
        "stack": lambda op, x: concat([each.unsqueeze(op.axis) for each in x], op.axis),
        "transpose transpose2": lambda op, x: x.transpose(*(axis % x.ndim for axis in op.axis)),
        "where": lambda op, condition, x, y: x.where(condition, y),
    }
)
exports("expand", computed=["expand_times"])(lambda op, x: ox.Tile(x, vector(op.expand_times)))
exports("top_k_v2", computed=["k"])(lambda op, x: tuple(largest(x, op.k, op.axis, op.largest)))
exports("top_k", computed=["k"])(lambda op, x: tuple(largest(x, op.k)))


def _filling(op: Any) -> Any:
    return op.filled(Spec((1,), op.dtype))[0]


@exports("fill_constant", computed=["shape", "value"])
def _fill_constant(op: Any, value_tensor: Term | None, out_spec: Spec) -> Term:
    value = value_tensor.reshape() if value_tensor else _filling(op)
    if not (op.deferred or value_tensor) and 0 <= size(out_spec.shape) <= _LARGEST_STORED_FILL:
        return constant(op.filled(out_spec))  # later operators may take it as an attribute
    return full(op.shape if "shape" in op.deferred else out_spec.shape, value, op.dtype)


@exports("fill_constant_batch_size_like")
def _fill_batch(op: Any, input: Term) -> Term:
    sizes, by_sequence = list(op.shape), input.spec.lod and op.input_dim_idx == 0
    sizes[op.output_dim_idx] = (
        sequences(input).count if by_sequence else input.size(op.input_dim_idx)
    )
    return full(sizes, _filling(op), op.dtype)


@exports("range")
def _range(op: Any, start: Term, end: Term, step: Term) -> Term:
    if start.dtype.kind != "f":
        return ox.Range(start.reshape(), end.reshape(), step.reshape())
    # Range would count the steps in double precision, and could find one more.
    return start.reshape() + step.reshape() * arange(vector(ox.Ceil((end - start) / step)))


@exports("expand_v2", computed=["shape"])
def _broadcast(op: Any, x: Term) -> Term:
    sizes = vector(op.shape or [1])
    return ox.Expand(x, sizes.where(sizes >= 0, 1))


@exports("tile", computed=["repeat_times"])
def _tile(op: Any, x: Term, out_spec: Spec) -> Term:
    times = vector([*[1] * out_spec.ndim, vector(op.repeat_times)]).cut(-out_spec.ndim)
    return ox.Tile(x.unsqueeze(*range(out_spec.ndim - x.ndim)), times)


@exports("gather_v2")
def _gather(op: Any, x: Term, index: Term, out_spec: Spec) -> Term:
    places = vector(index).reshape() if op.drops_axis else vector(index).reshape(-1)
    return never_scalar(x.take(places, op.axis), out_spec)


@exports("reshape", "reshape2", computed=["shape"])
def _reshape(op: Any, x: Term, out_spec: Spec) -> Term | Regrouped:
    if op.deferred:
        return ox.Reshape(x, vector(op.shape), allowzero=0)
    if out_spec.known:
        return x.reshape(*out_spec.shape)
    sizes = [known if known > 0 else asked for known, asked in zip(out_spec.shape, op.shape)]
    row, new_row = size(x.shape[1:]), size(out_spec.shape[1:])
    if sizes[0] == 0 and row > 0 and sizes.count(-1) == 1 and 0 not in sizes[1:]:
        # With no rows, ONNX could not work out the -1.
        sizes[sizes.index(-1)] = row // -math.prod(sizes[1:])
    out = ox.Reshape(x, sizes, allowzero=0)
    return Regrouped(out, []) if row != new_row and min(row, new_row) > 0 else out


@exports("flatten_contiguous_range")
def _flatten_range(op: Any, x: Term) -> Term:
    start, end = op.start_axis % x.ndim, op.stop_axis % x.ndim + 1
    return x.reshape(x.sizes(0, start), x.sizes(start, end).reduce("Prod", keep=True), x.sizes(end))


@exports("squeeze", "squeeze2", "squeeze_v2")
def _squeeze(op: Any, x: Term, out_spec: Spec) -> Term:
    axes = {axis % x.ndim for axis in op.axes} or set(range(x.ndim))
    if op.type == "squeeze_v2" or not op.axes:  # these keep an axis unless its size is 1
        need(all(x.shape[axis] >= 0 for axis in axes), "each axis it may drop needs a fixed size")
        axes = {axis for axis in axes if x.shape[axis] == 1}
    return never_scalar(x.squeeze(*axes), out_spec)


@exports("unsqueeze", "unsqueeze2")
def _unsqueeze(op: Any, x: Term) -> Term:
    for axis in op.axes:  # each counts in the result of the one before
        x = x.unsqueeze(axis)
    return x


@exports("concat")
def _concat(op: Any, x: list[Term], out_spec: Spec) -> Term | Regrouped:
    x = [each for each in x if each.shape != (0,)] or x
    out = concat(x, op.axis)
    if op.axis % x[0].ndim or not out_spec.lod:
        return out
    joined = (concat([level.lengths for level in alike]) for alike in zip(*map(levels, x)))
    return Regrouped(out, list(map(Sequences, joined)))


@exports("split", computed=["sections"])
def _split(op: Any, x: Term, out_spec: list[Spec]) -> list[Term]:
    if op.num > 0:
        return x.split(op.num, op.axis)
    sizes = vector(op.sections)
    rest = x.size(op.axis) - sizes.at_least(0).reduce("Sum")
    offsets = Sequences(sizes.where(sizes >= 0, rest)).offsets
    return [x.cut(offsets.take([i]), offsets.take([i + 1]), op.axis) for i in range(len(out_spec))]


@exports("unstack", "unbind")
def _unstack(op: Any, x: Term) -> list[Term]:
    count = max(op.num, x.shape[op.axis])
    return [x.take(i if x.ndim > 1 else [i], op.axis) for i in range(count)]


@exports("slice", "strided_slice", computed=["starts", "ends", "strides"])
def _slice(op: Any, input: Term, out_spec: Spec) -> Term:
    starts, ends = vector(op.starts), vector(op.ends)
    strides = vector(getattr(op, "strides", [1] * len(op.axes)))
    if op.deferred:  # as `op.spans` has it: two ends mean that there is none
        dropped = constant([axis in op.decrease_axis for axis in op.axes])
        ends = ends.where(~(dropped & starts.equals(-1) & ends.equals(0)), END)
        ends = ends.where(~((strides < 0) & ends.equals(-1)), -END)
    else:
        ends = vector([END * np.sign(s.step) if s.stop is None else s.stop for s in op.spans()])
    part = ox.Slice(input, starts, ends, op.axes, strides)
    return never_scalar(part.squeeze(*op.decrease_axis), out_spec)


@exports("gather_nd")
def _gather_nd(op: Any, x: Term, index: Term, out_spec: Spec) -> Term:
    need(index.shape[-1] > 0, "its Index must have a fixed, positive number of coordinates")
    return never_scalar(ox.GatherND(x, vector(index)), out_spec)


def _padded(x: Term, pairs: Any, value: float, mode: str = "constant") -> Term:
    """Fluid lists both ends of an axis together; ONNX lists all the beginnings first."""
    pads = vector(pairs).reshape(-1, 2).transpose(1, 0).reshape(-1)
    return ox.Pad(x, pads, x.like(value), mode=mode)


@exports("pad2d", computed=["paddings"])
def _pad2d(op: Any, x: Term) -> Term:
    before = 2 if op.data_format == "NHWC" else 4
    pairs = [0] * before + [vector(op.paddings)] + [0] * (4 - before)
    return _padded(x, pairs, op.pad_value, op.mode)


exports("pad")(lambda op, x: _padded(x, op.paddings, op.pad_value))


@exports("one_hot", "one_hot_v2", computed=["depth"])
def _one_hot(op: Any, x: Term) -> Term:
    column = vector(x) if op.type == "one_hot" else vector(x).unsqueeze(-1)
    return column.equals(arange(vector([op.depth]))).cast(op.dtype)


@exports("arg_max", "arg_min")
def _arg_extreme(op: Any, x: Term, out_spec: Spec) -> Term:
    find = ox.ArgMax if op.type == "arg_max" else ox.ArgMin
    return find(x, axis=op.axis % x.ndim, keepdims=op.keepdims).cast(out_spec.dtype)


@exports("argsort")
def _argsort(op: Any, x: Term) -> tuple[Term, ...]:
    return tuple(largest(x, x.size(op.axis), op.axis, op.descending))

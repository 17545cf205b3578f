"""Quantised models. They compute in floats, as they do here, so the results are the same."""

from typing import Any

from refluid.ir import need
from refluid.onnx.graph import Term, full, ox, vector
from refluid.onnx.table import exports
from refluid.ops.quantization.grid import (
    FULL_RANGE,
    SCALE_OFFSET,
    TIES_AWAY,
    TINY_SCALE,
    highest_level,
)
from refluid.values import Spec


def _need_test(op: Any) -> None:
    need(op.is_test, "it is in training mode; quantise the graph with for_test=True")


def _along(scale: Term, x: Term, axis: int | None) -> Term:
    return x.like(scale).reshape(-1, *[1] * (0 if axis is None else x.ndim - axis % x.ndim - 1))


def _to_levels(op: Any, x: Term, scale: Term) -> Term:
    top = highest_level(op.bit_length)
    factor = top * (1 / scale.where(scale > TINY_SCALE, scale + SCALE_OFFSET))
    if op.round_type == FULL_RANGE:
        return ox.Round(factor * x).clip(-top - 1, top)
    exact = factor * x.at_least(-scale).at_most(scale)
    if op.round_type == TIES_AWAY:
        return ox.Sign(exact) * ox.Floor(ox.Abs(exact) + 0.5)
    return ox.Round(exact)


def _rounded(op: Any, x: Term, scale: Term) -> tuple[Term, Term]:
    spread = _along(scale, x, op.axis)
    levels = _to_levels(op, x, spread)
    return spread / highest_level(op.bit_length) * levels if op.restores else levels, scale


@exports(
    "fake_quantize_abs_max",
    "fake_quantize_dequantize_abs_max",
    "fake_channel_wise_quantize_abs_max",
    "fake_channel_wise_quantize_dequantize_abs_max",
)
def _by_abs_max(op: Any, x: Term) -> tuple[Term, Term]:
    others = [a for a in range(x.ndim) if op.axis is None or a != op.axis % x.ndim]
    largest = ox.Abs(x).reduce("Max", *others, keep=True) if others else ox.Abs(x)
    return _rounded(op, x, largest.at_least(0).reshape(-1))


@exports("fake_quantize_range_abs_max")
def _by_window(op: Any, x: Term, in_scale: Term, in_scales: Term | None) -> tuple[Term, ...]:
    _need_test(op)
    window = in_scales or full([op.window_size], 0, in_scale.dtype)
    return *_rounded(op, x, in_scale.reshape(1)), window


@exports("fake_quantize_moving_average_abs_max", "fake_quantize_dequantize_moving_average_abs_max")
def _by_average(op: Any, x: Term, in_scale: Term, in_state: Any, in_accum: Any) -> tuple[Term, ...]:
    _, scale, state, accum = _observer(op, x, in_scale, in_state, in_accum)
    return *_rounded(op, x, scale), state, accum


@exports("moving_average_abs_max_scale")
def _observer(op: Any, x: Term, in_scale: Any, in_state: Any, in_accum: Any) -> tuple[Term, ...]:
    _need_test(op)
    return x, *(x.like(kept or 0).reshape(1) for kept in (in_scale, in_state, in_accum))


@exports("quantize_linear")
def _quantize_linear(op: Any, x: Term, scale: Term) -> Term:
    return x if op.only_observer else _to_levels(op, x, _along(scale, x, op.axis))


@exports("dequantize_linear")
def _dequantize_linear(op: Any, x: Term, scale: Term, y_spec: Spec) -> Term:
    x = x.cast(y_spec.dtype).known_as(y_spec)
    return x if op.only_observer else _along(scale, x, op.axis) * x / highest_level(op.bit_length)


@exports("fake_dequantize_max_abs", "dequantize_abs_max")
def _dequantize(op: Any, x: Term, scale: Term, out_spec: Spec) -> Term:
    return scale.cast(out_spec.dtype).reshape(1) * x / op.max_range


@exports("fake_channel_wise_dequantize_max_abs")
def _dequantize_channels(op: Any, x: Term, scales: list[Term]) -> Term:
    scale = _along(scales[0], x, op.axis_for(scales))
    for other in scales[1:]:
        scale = scale * other.reshape(1)
    return scale * x / op.max_range(scales)


@exports("dequantize_log")
def _dequantize_log(op: Any, x: Term, dict_: Term) -> Term:
    codes = vector(x)
    magnitudes = dict_.reshape(-1).take(codes.where(codes >= 0, codes + 128))
    return magnitudes.where(codes >= 0, -magnitudes)

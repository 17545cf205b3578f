"""Rounding floats to a grid of integers, which they then hold as floats.

The operators differ in where the scale comes from, and in whether they scale the integers back.
Gradients pass straight through: rounding and clipping count as the identity, and the scale as a
constant.
"""

from typing import Any, ClassVar

import numpy as np

from refluid.ops import Op, axis_of, constant, floats, ints, maybe_unset, need, optional, tensors
from refluid.ops.quantization.grid import (
    FLUID_ROUNDING,
    FULL_RANGE,
    abs_max,
    along,
    highest_level,
    need_scales,
    nonzero,
    to_levels,
)
from refluid.ops.value import Value
from refluid.values import Array, Spec

_state = constant(floats)
_earlier = optional(maybe_unset(_state))  # what an output held before


def _one(x: Spec) -> Spec:
    return x.replace([1], lod=())


class Quantizer(Op):
    """Out is X on the grid of OutScale."""

    outputs = {"Out": floats, "OutScale": _state}
    restores: ClassVar[bool] = False  # whether the integers are scaled back to X's range
    bit_length: int = 8
    round_type: int = FLUID_ROUNDING

    @property
    def axis(self) -> int | None:
        """Along which each place has a scale of its own."""
        return None

    def rounded(self, x: Array, scale: Array) -> Array:
        scale = along(scale.astype(x.dtype), x.ndim, self.axis)
        levels = to_levels(x, scale, self.bit_length, self.round_type)
        return scale / highest_level(self.bit_length) * levels if self.restores else levels

    def backward(self, out_scale: Array, d_out: Array) -> Array:
        factor = highest_level(self.bit_length) / nonzero(out_scale.astype(d_out.dtype))
        return d_out.copy() if self.restores else d_out * along(factor, d_out.ndim, self.axis)


class fake_quantize_abs_max(Quantizer):
    """The scale is X's largest magnitude."""

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        highest_level(self.bit_length)
        count = 1 if self.axis is None else x.shape[axis_of(self.axis, x.ndim)]
        return x, x.replace([count], lod=())

    def run(self, x: Array) -> tuple[Array, Array]:
        scale = abs_max(x, self.axis)
        return self.rounded(x, scale), scale


class fake_channel_wise_quantize_abs_max(fake_quantize_abs_max):
    """Each place along `quant_axis` has its own largest magnitude for a scale."""

    quant_axis: int = 0

    @property
    def axis(self) -> int:
        return self.quant_axis


class fake_quantize_dequantize_abs_max(fake_quantize_abs_max):
    """X rounded to the grid of its largest magnitude, in its own range."""

    restores = True


class fake_channel_wise_quantize_dequantize_abs_max(fake_channel_wise_quantize_abs_max):
    """X rounded to the grid of each channel, in its own range."""

    restores = True


class fake_quantize_range_abs_max(Quantizer):
    """The scale is the largest magnitude of the last `window_size` steps, which OutScales keeps."""

    inputs = {"X": floats, "InScale": _state, "Iter": optional(ints), "InScales": _earlier}
    outputs = Quantizer.outputs | {"OutScales": optional(_state)}
    extends = {"InScales": "OutScales"}
    views = True
    window_size: int = 10000
    is_test: bool = False

    def infer(self, x: Spec, in_scale: Spec, iter: Spec | None) -> tuple[Spec, Spec, Spec]:
        highest_level(self.bit_length)
        need_scales("InScale", in_scale, x)
        need(self.window_size > 0, f"window_size is {self.window_size}, but must be positive")
        need(self.is_test or iter, "training needs the step's number in Iter")
        return x, _one(in_scale), in_scale.replace([self.window_size])

    def run(
        self, x: Array, in_scale: Array, iter: Array, in_scales: Array | None
    ) -> tuple[Array, Array, Array]:
        scale, window = in_scale.reshape(1), in_scales
        if window is None or window.shape != (self.window_size,):
            window = np.zeros_like(scale, shape=self.window_size)
        if not self.is_test:
            scale, window = self._moved_on(scale, window.copy(), abs_max(x), int(iter.item()))
        return self.rounded(x, scale), scale, window

    def _moved_on(self, scale: Array, window: Array, seen: Array, step: int) -> tuple[Array, Array]:
        place = step % self.window_size
        largest_leaves = abs(window[place] - scale[0]) < 1e-6
        window[place] = seen[0]
        if scale[0] < seen[0]:
            return seen.astype(scale.dtype), window
        return abs_max(window[: max(step, 1)]) if largest_leaves else scale, window


class MovingAverage(Op):
    """Keeps a decayed sum of largest magnitudes in Accum, and its total weight in State."""

    inputs = {"X": floats, "InAccum": optional(_state), "InState": optional(_state)}
    outputs = Quantizer.outputs | {"OutState": optional(_state), "OutAccum": optional(_state)}
    views = True
    moving_rate: float = 0.9
    is_test: bool = False

    def described(self, x: Spec, state: Spec | None, accum: Spec | None) -> tuple[Spec, ...]:
        need(self.is_test or (state and accum), "training needs InState and InAccum")
        return x, _one(x), _one(x), _one(x)

    def averaged(self, x: Array, scale: Any, state: Any, accum: Any) -> tuple[Array, Array, Array]:
        """The scale, state and sum after this batch. One that was never given starts at zero."""
        scale, state, accum = (
            np.zeros_like(x, shape=1) if each is None else each.reshape(1).astype(x.dtype)
            for each in (scale, state, accum)
        )
        if self.is_test:
            return scale, state, accum
        state, accum = self.moving_rate * state + 1, self.moving_rate * accum + abs_max(x)
        return accum / state, state, accum


class fake_quantize_moving_average_abs_max(MovingAverage, Quantizer):
    """The scale is a moving average of the batches' largest magnitudes."""

    inputs = MovingAverage.inputs | {"InScale": _state}

    def infer(self, x: Spec, in_scale: Spec, in_state: Any, in_accum: Any) -> tuple[Spec, ...]:
        highest_level(self.bit_length)
        need_scales("InScale", in_scale, x)
        return self.described(x, in_state, in_accum)

    def run(self, x: Array, in_scale: Array, in_state: Any, in_accum: Any) -> tuple[Array, ...]:
        scale, state, accum = self.averaged(x, in_scale, in_state, in_accum)
        return self.rounded(x, scale), scale, state, accum


class fake_quantize_dequantize_moving_average_abs_max(fake_quantize_moving_average_abs_max):
    """X rounded to the grid of a moving average, in its own range."""

    restores = True


class moving_average_abs_max_scale(MovingAverage):
    """X as it is, and the moving average of its largest magnitude."""

    inputs = MovingAverage.inputs | {"InScale": _earlier}
    extends = {"InScale": "OutScale"}

    def infer(self, x: Spec, in_state: Spec | None, in_accum: Spec | None) -> tuple[Spec, ...]:
        return self.described(x, in_state, in_accum)

    def run(self, x: Array, in_scale: Any, in_state: Any, in_accum: Any) -> tuple[Array, ...]:
        return x, *self.averaged(x, in_scale, in_state, in_accum)

    def grad(self, d_out: Value) -> Value:
        return d_out


class LinearGrid(Op):
    """Paddle 2's pair for inference. `quant_axis` is -1 for one scale. ZeroPoint is always 0."""

    inputs = {"X": floats, "Scale": floats, "ZeroPoint": optional(tensors)}
    outputs = {"Y": floats}
    differentiable, views = False, True
    quant_axis: int = 0
    bit_length: int = 8
    only_observer: bool = False
    is_test: bool = True

    @property
    def axis(self) -> int | None:
        return None if self.quant_axis < 0 else self.quant_axis

    def infer(self, x: Spec, scale: Spec) -> Spec:
        highest_level(self.bit_length)
        need(self.is_test, "it is in training mode; export the model for inference")
        need_scales("Scale", scale, x, self.axis)
        return x if x.dtype.kind == "f" else x.replace(dtype=scale.dtype)


class quantize_linear(LinearGrid):
    """X on the grid of a given scale."""

    round_type: int = FULL_RANGE

    def run(self, x: Array, scale: Array) -> Array:
        scale = along(scale.astype(x.dtype), x.ndim, self.axis)
        return x if self.only_observer else to_levels(x, scale, self.bit_length, self.round_type)

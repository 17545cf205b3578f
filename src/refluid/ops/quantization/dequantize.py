"""From the integers of a grid back to floats."""

import math
from typing import Any

import numpy as np

from refluid.ops import Op, constant, floats, ints, many, need, numbers, size
from refluid.ops.nn.embedding import lookup_table
from refluid.ops.quantization.grid import along, highest_level, need_scales, nonzero
from refluid.ops.quantization.quantize import LinearGrid
from refluid.values import Array, Spec


class fake_dequantize_max_abs(Op):
    """`Scale * X / max_range`."""

    inputs, outputs = {"X": floats, "Scale": constant(floats)}, {"Out": floats}
    linear = "jointly"
    max_range: float

    def infer(self, x: Spec, scale: Spec) -> Spec:
        need_scales("Scale", scale, x)
        return x if x.dtype.kind == "f" else x.replace(dtype=scale.dtype)

    def run(self, x: Array, scale: Array, out_spec: Spec) -> Array:
        return scale.reshape(1).astype(out_spec.dtype) * x.astype(out_spec.dtype) / self.max_range

    def backward(self, scale: Array, d_out: Array) -> Array:
        # Like the quantiser's, so that a weight that starts at zero still learns.
        return nonzero(scale.reshape(1).astype(d_out.dtype)) * d_out / self.max_range


class dequantize_abs_max(fake_dequantize_max_abs):
    """The same, for an X that is stored as integers."""

    inputs = {"X": ints, "Scale": constant(floats)}
    differentiable = False


class fake_channel_wise_dequantize_max_abs(Op):
    """Scales holds a weight's scales, one for each channel.

    If X is the weight, they lie along `quant_axis`. If X is the weight's product with an
    activation, the activation's scale comes second, and they lie along axis `x_num_col_dims`.
    """

    inputs, outputs = {"X": floats, "Scales": many(constant(floats))}, {"Out": floats}
    linear = "jointly"
    quant_bits: list[int] = [8]
    quant_axis: int = 0
    x_num_col_dims: int = 1

    def axis_for(self, scales: list[Any]) -> int:
        return self.quant_axis if len(scales) == 1 else max(self.x_num_col_dims, 1)

    def max_range(self, scales: list[Any]) -> int:
        return math.prod(map(highest_level, self.quant_bits[: len(scales)]))

    def infer(self, x: Spec, scales: list[Spec]) -> Spec:
        need(
            len(scales) <= min(2, len(self.quant_bits)),
            f"there are {len(scales)} Scales and {len(self.quant_bits)} quant_bits, "
            "but must be one or two of each",
        )
        self.max_range(scales)
        for scale, axis in zip(scales, [self.axis_for(scales), None]):
            need_scales("Scales", scale, x, axis)
        return x

    def run(self, x: Array, scales: list[Array]) -> Array:
        scale = math.prod(each.reshape(-1).astype(x.dtype) for each in scales)
        return along(scale, x.ndim, self.axis_for(scales)) * x / self.max_range(scales)  # type: ignore[arg-type]

    def backward(self, scales: list[Array], d_out: Array) -> Array:
        return fake_channel_wise_dequantize_max_abs.run(self, d_out, [*map(nonzero, scales)])


class dequantize_linear(LinearGrid):
    """The floats that X stands for on the grid of a given scale."""

    inputs = LinearGrid.inputs | {"X": numbers}

    def run(self, x: Array, scale: Array, y_spec: Spec) -> Array:
        x, scale = x.astype(y_spec.dtype), along(scale.astype(y_spec.dtype), x.ndim, self.axis)
        return x if self.only_observer else scale * x / highest_level(self.bit_length)


class dequantize_log(Op):
    """X holds a sign bit and a place in Dict, which lists magnitudes."""

    inputs, outputs = {"X": ints, "Dict": floats}, {"Out": floats}
    differentiable = False

    def infer(self, x: Spec, dict_: Spec) -> Spec:
        return x.replace(dtype=dict_.dtype)

    def run(self, x: Array, dict_: Array) -> Array:
        places = x & 127
        highest = int(places.max()) if x.size else -1
        need(highest < dict_.size, f"X names entry {highest}, but Dict has only {dict_.size}")
        magnitudes = dict_.take(places)
        return np.where(x < 0, -magnitudes, magnitudes)


class lookup_table_dequant(lookup_table):
    """A row of W holds its lowest and highest value, then four 8-bit levels in each float."""

    inputs = {"W": floats, "Ids": ints}
    differentiable = False

    def infer(self, w: Spec, ids: Spec) -> Spec:
        *leading, width = super().infer(w, ids).shape
        need(w.dtype == np.float32 and width >= 2, "W must be float32, with at least two columns")
        return w.replace((*leading, size([width - 2, 4])), lod=ids.lod)

    def run(self, w: Array, ids: Array, out_spec: Spec) -> Array:
        rows = super().run(w, ids, out_spec.replace((ids.size, w.shape[1])))
        low, high = rows[:, :1], rows[:, 1:2]
        levels = rows.view(np.uint8)[:, 8:]
        return ((high - low) / 256 * levels + low).reshape(out_spec.shape)

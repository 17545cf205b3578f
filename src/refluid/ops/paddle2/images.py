"""Resizing, padding and transposed convolution."""

import numpy as np

from refluid.ops import Op, need, stands_for, tensors, total
from refluid.ops.nn.convolution import conv2d_transpose
from refluid.ops.nn.resizing import bilinear_interp
from refluid.ops.nn.windows import Shape, WindowAxis, is_channels_last
from refluid.values import Array, Spec


class bilinear_interp_v2(bilinear_interp):
    """`scale` has a factor for each axis, which also spaces the pixels, however the size rounds."""

    scale: list[float] = []  # type: ignore[assignment]

    def factor(self, index: int) -> np.float32:
        """For one axis of the image; 0 if the size is given in another way."""
        given = self.scale and not self.out_size
        return np.float32(self.scale[index % len(self.scale)] if given else 0)

    def sizes(self, given: Shape) -> list[int]:
        if self.deferred or self.factor(0) <= 0:
            return bilinear_interp.sizes(self.replace(scale=0), given)
        return [-1 if n < 0 else int(np.float32(n) * self.factor(i)) for i, n in enumerate(given)]

    def ratio(self, axis: int, old: int, new: int) -> float:
        factor = self.factor(axis - (1 if is_channels_last(self.data_layout) else 2))
        by_factor = factor > 0 and new > 1 and not self.align_corners
        return 1 / float(factor) if by_factor else super().ratio(axis, old, new)


for _method in "linear", "nearest", "bicubic", "trilinear":
    bilinear_interp_v2.variant(f"{_method}_interp_v2", interp_method=_method)


class conv2d_transpose_v2(conv2d_transpose):
    """Without `output_size`, the result is larger than the smallest by `output_padding`."""

    output_padding: list[int] = []

    def geometry(self, input: Shape, filter: Shape) -> list[WindowAxis]:
        geometry = super().geometry(input, filter)
        if self.output_size or not self.output_padding:
            return geometry
        sizes = [total([axis.size, more]) for axis, more in zip(geometry, self.output_padding)]
        return conv2d_transpose.geometry(self.replace(output_size=sizes), input, filter)


_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class pad3d(Op):
    """`paddings` is left, right, top, bottom, front, back."""

    inputs = {"X": tensors, "Paddings": stands_for("paddings")}
    differentiable = False
    paddings: list[int] = []
    mode: str = "constant"
    value: float = 0.0
    data_format: str = "NCDHW"

    def widths(self) -> list[list[int]]:
        image, none = [self.paddings[i : i + 2] or [-1] for i in (4, 2, 0)], [0, 0]
        return [none, *image, none] if is_channels_last(self.data_format) else [none, none, *image]

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 5, f"X must have rank 5, but has rank {x.ndim}")
        need(self.mode in _MODES, f"mode must be one of {list(_MODES)}, not {self.mode!r}")
        is_given = len(self.paddings) == 6 and min(self.paddings) >= 0
        need(self.deferred or is_given, f"paddings {self.paddings} must be six sizes")
        return x.replace([total([n, *pair]) for n, pair in zip(x.shape, self.widths())])

    def run(self, x: Array) -> Array:
        value = {"constant_values": self.value} if self.mode == "constant" else {}
        return np.pad(x, self.widths(), _MODES[self.mode], **value)  # type: ignore[call-overload]

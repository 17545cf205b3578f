"""Resizing images of any rank, one axis after another."""

from functools import reduce
from itertools import product

import numpy as np

from refluid.ops import Op, many, need, numbers, stands_for
from refluid.ops.nn.windows import Shape, is_channels_last, join_shape, split_shape
from refluid.values import Array, Spec

_RANKS = {"linear": 1, "nearest": 2, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_CUBIC = -0.75  # the slope of the cubic kernel at a distance of one


def _cubic(distance: Array) -> Array:
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, _CUBIC * (((distance - 5) * distance + 8) * distance - 4))


class bilinear_interp(Op):
    """X resized by `interp_method`: to a size given by tensors, else by `scale`, else by `out_*`.

    With `align_corners` the first and last pixels keep their places. Otherwise the images' edges
    do: under `align_mode` 0 a pixel lies at its centre, and under 1 at its corner.
    """

    inputs = {
        "X": numbers,
        "SizeTensor": many(stands_for("out_size")),
        "OutSize": stands_for("out_size"),
        "Scale": stands_for("scale"),
    }
    outputs = {"Out": numbers}
    linear = "jointly"
    out_size: list[int] = []
    out_d: int = 0
    out_h: int = 0
    out_w: int = 0
    scale: float = 0.0
    interp_method: str = "bilinear"
    align_corners: bool = True
    align_mode: int = 1
    data_layout: str = "NCHW"

    def sizes(self, given: Shape) -> list[int]:
        if self.out_size and "out_size" not in self.deferred:
            return self.out_size
        if "scale" in self.deferred:
            return [-1] * len(given)
        if self.scale > 0:
            return [-1 if n < 0 else int(np.float32(n) * np.float32(self.scale)) for n in given]
        sizes = [self.out_d, self.out_h, self.out_w][-len(given) :]
        return [n or -1 for n in sizes] if self.deferred else sizes

    def infer(self, x: Spec) -> Spec:
        need(self.interp_method in _RANKS, f"interp_method must be one of {list(_RANKS)}")
        rank = _RANKS[self.interp_method]
        need(x.ndim == rank + 2, f"X must have rank {rank + 2}, but has rank {x.ndim}")
        batch, channels, given = split_shape(x.shape, self.data_layout)
        sizes, unsettled = self.sizes(given), self.deferred or min(given) < 0
        need(0 not in given, "the images are empty")
        need(
            len(sizes) == rank and (unsettled or min(sizes) > 0),
            f"the size of the result is {sizes}, but must be {rank} positive numbers",
        )
        return x.replace(join_shape(batch, channels, sizes, self.data_layout), lod=())

    def ratio(self, axis: int, old: int, new: int) -> float:
        """How many old pixels lie between two new ones."""
        return 0 if new == 1 else (old - self.align_corners) / (new - self.align_corners)

    def taps(self, axis: int, old: int, new: int) -> tuple[Array, Array]:
        """The old pixels that each new one is made of, and their weights, as [tap, new pixel]."""
        # In float32, as in Fluid: a rounding decides which pixel is nearest.
        ratio = np.float32(self.ratio(axis, old, new))
        places = ratio * np.arange(new, dtype=np.float32)
        if self.interp_method == "nearest":
            nearest = (places.astype(float) + self.align_corners / 2).astype(int)
            return nearest.clip(0, old - 1)[None], np.ones((1, new))
        is_cubic = self.interp_method == "bicubic"
        if not self.align_corners and (is_cubic or self.align_mode == 0):
            places = float(ratio) * (np.arange(new) + 0.5) - 0.5
        if not is_cubic:
            places = places.clip(0).astype(np.float32)
        pixels = (
            np.floor(places).astype(int) + np.array([-1, 0, 1, 2] if is_cubic else [0, 1])[:, None]
        )
        distances = abs(pixels - places)
        return pixels.clip(0, old - 1), _cubic(distances) if is_cubic else 1 - distances

    def axes(self, x: Shape, out: Shape) -> list[int]:
        """Those that change their size."""
        first = 1 if is_channels_last(self.data_layout) else 2
        return [axis for axis in range(first, first + len(x) - 2) if x[axis] != out[axis]]

    def run(self, x: Array, out_spec: Spec) -> Array:
        axes = self.axes(x.shape, out_spec.shape)
        if not axes:
            return x.copy()
        steps = []  # for each axis and tap: the axis, the pixels, and weights that broadcast
        for axis in axes:
            pixels, weights = self.taps(axis, x.shape[axis], out_spec.shape[axis])
            weights = weights.astype(np.result_type(x, np.float32))
            weights = weights.reshape(*pixels.shape, *[1] * (x.ndim - 1 - axis))
            steps.append([(axis, *tap) for tap in zip(pixels, weights)])

        def weighted(image: Array, tap: tuple[int, Array, Array]) -> Array:
            picked = image.take(tap[1], tap[0])
            return picked if self.interp_method == "nearest" else picked * tap[2]

        if x.dtype.kind == "f":
            for taps in reversed(steps):
                x = reduce(np.add, [weighted(x, tap) for tap in taps])
            return x
        # Truncation shows every rounding, so integers add up whole corners in Fluid's order.
        corners = list(product(*steps))
        if x.ndim == 4 and len(corners) == 4:
            corners[1:3] = corners[2], corners[1]
        return reduce(np.add, [reduce(weighted, corner, x) for corner in corners]).astype(x.dtype)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        for axis in self.axes(x_spec.shape, d_out.shape):
            old, new = x_spec.shape[axis], d_out.shape[axis]
            pixels, weights = self.taps(axis, old, new)
            matrix = np.zeros_like(d_out, shape=(new, old))
            np.add.at(matrix, (np.arange(new), pixels), weights)
            d_out = np.moveaxis(np.tensordot(d_out, matrix, (axis, 0)), -1, axis)
        return np.ascontiguousarray(d_out, like=d_out)


for _method in "nearest", "bicubic", "trilinear":
    bilinear_interp.variant(f"{_method}_interp")

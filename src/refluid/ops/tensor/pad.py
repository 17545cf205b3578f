"""Adding a border to a tensor."""

from collections.abc import Sequence

import numpy as np

from refluid.ops import Op, Value, apply, constant, need, stands_for, tensors, total
from refluid.values import Array, Spec

MODES = ("constant", "reflect", "edge")


def bordered(x: Array, before: Sequence[int], shape: Sequence[int], value: float) -> Array:
    """x inside a tensor of this shape, which holds `value` elsewhere."""
    out = np.full_like(x, value, shape=shape, order="C")
    out[tuple(slice(at, at + n) for at, n in zip(before, x.shape))] = x
    return out


def _padded_shape(shape: Sequence[int], paddings: Sequence[int]) -> list[int]:
    return list(map(total, zip(shape, paddings[::2], paddings[1::2])))


class pad(Op):
    """`paddings` holds the sizes before and after each axis in turn."""

    inputs = {"X": tensors}
    paddings: list[int]
    pad_value: float = 0.0

    def infer(self, x: Spec) -> Spec:
        need(
            len(self.paddings) == 2 * x.ndim and min(self.paddings) >= 0,
            f"paddings {self.paddings} must be {2 * x.ndim} sizes, two for each axis",
        )
        lod = () if any(self.paddings[:2]) else x.lod
        return x.replace(_padded_shape(x.shape, self.paddings), lod=lod)

    def run(self, x: Array, out_spec: Spec) -> Array:
        return bordered(x, self.paddings[::2], out_spec.shape, self.pad_value)

    def grad(self, x_spec: Value, d_out: Value) -> Value:
        return apply("crop", X=d_out, Y=x_spec, offsets=self.paddings[::2])


class pad_constant_like(Op):
    """Y, padded at the end of each axis to X's shape."""

    inputs = {"X": constant(tensors), "Y": tensors}
    pad_value: float = 0.0

    def infer(self, x: Spec, y: Spec) -> Spec:
        smaller = all(whole < 0 or n <= whole for whole, n in zip(x.shape, y.shape))
        need(x.ndim == y.ndim and smaller, "Y must have the rank of X, and no larger size")
        return x.replace(dtype=y.dtype)

    def run(self, y: Array, out_spec: Spec) -> Array:
        return bordered(y, [0] * y.ndim, out_spec.shape, self.pad_value)

    def grad(self, y_spec: Value, d_out: Value) -> Value:
        return apply("crop", X=d_out, Y=y_spec)


class ImageBorder(Op):
    """`paddings` is [top, bottom, left, right]. A negative one cuts that much off."""

    inputs = {"X": tensors, "Paddings": stands_for("paddings")}
    paddings: list[int] = []
    mode: str = "constant"
    data_format: str = "NCHW"

    @property
    def every_axis(self) -> list[int]:
        """The paddings as `pad` takes them."""
        if self.data_format == "NHWC":
            return [0, 0, *self.paddings, 0, 0]
        return [0, 0, 0, 0, *self.paddings]

    @property
    def added_and_cut(self) -> tuple[Array, Array]:
        """For each axis, how much is added before and after it, and how much is then cut off."""
        pairs = np.reshape(self.every_axis, (4, 2))
        return np.maximum(pairs, 0), np.maximum(-pairs, 0)

    @property
    def growth(self) -> list[int]:
        return list(map(sum, zip(self.every_axis[::2], self.every_axis[1::2])))

    def passed_to(self, op_type: str, x: Value) -> Value:
        options = {"mode": self.mode, "data_format": self.data_format}
        return apply(op_type, X=x, paddings=self.paddings, **options)


class pad2d(ImageBorder):
    """The border holds `pad_value`, the image's mirror image, or its edge."""

    pad_value: float = 0.0

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 4, "X must have four axes")
        need(self.mode in MODES, f"mode is {self.mode!r}, not one of {MODES}")
        need(self.data_format in ("NCHW", "NHWC"), f"{self.data_format!r} is not NCHW or NHWC")
        need(
            len(self.paddings) == 4,
            f"paddings {self.paddings} must be four sizes: top, bottom, left and right",
        )
        if self.deferred:
            return x.replace(_padded_shape(x.shape, self.every_axis))
        shape = [-1 if n < 0 else max(n + more, 0) for n, more in zip(x.shape, self.growth)]
        need(0 not in shape or 0 in x.shape, f"paddings {self.paddings} leave nothing of X")
        return x.replace(shape)

    def run(self, x: Array) -> Array:
        added, cut = self.added_and_cut
        if self.mode == "constant":
            out = bordered(
                x, added[:, 0].tolist(), (x.shape + added.sum(1)).tolist(), self.pad_value
            )
        else:
            out = np.pad(x, added, self.mode)  # type: ignore[call-overload]
        box = tuple(slice(first, n - last) for n, (first, last) in zip(out.shape, cut.tolist()))
        return np.ascontiguousarray(out[box], like=x)

    def grad(self, d_out: Value) -> Value:
        return self.passed_to("unpad2d", d_out)


class unpad2d(ImageBorder):
    """Takes the border off, and adds each line of it to the one that it was copied from."""

    views = True

    def infer(self, x: Spec) -> Spec:
        sizes = zip(x.shape, self.growth)
        return x.replace([-1 if n < 0 or self.deferred else n - more for n, more in sizes])

    def run(self, x: Array) -> Array:
        added, cut = self.added_and_cut
        if cut.any():
            x = bordered(x, cut[:, 0].tolist(), (x.shape + cut.sum(1)).tolist(), 0)
        for axis, (before, after) in enumerate(added):
            lines = x.swapaxes(0, axis)
            inner = lines[before : len(lines) - after]
            if self.mode != "constant" and before + after:
                inner = inner.copy("K")
                sources = np.pad(np.arange(len(inner)), (before, after), self.mode)  # type: ignore[call-overload]
                for line in (*range(before), *range(-after, 0)):
                    inner[sources[line]] += lines[line]
            x = inner.swapaxes(0, axis)
        return np.ascontiguousarray(x, like=x)

    def grad(self, d_out: Value) -> Value:
        return self.passed_to("pad2d", d_out)

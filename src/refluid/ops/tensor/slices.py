"""Cutting a box out of a tensor."""

import numpy as np

from refluid.ops import Op, axis_of, constant, many, need, optional, stands_for, tensors
from refluid.values import Array, Spec


def embedded(part: Array, shape: tuple[int, ...], box: tuple[slice, ...]) -> Array:
    """Zeros, with `part` in a box."""
    whole = np.zeros(shape, part.dtype)
    whole[box] = part.reshape(whole[box].shape)
    return whole


class slice_(Op):
    """`starts[i]:ends[i]` on `axes[i]`, as in Python. The axes in `decrease_axis` are dropped."""

    inputs = {
        "Input": tensors,
        "StartsTensor": stands_for("starts"),
        "EndsTensor": stands_for("ends"),
        "StartsTensorList": many(stands_for("starts")),
        "EndsTensorList": many(stands_for("ends")),
    }
    views, linear = True, "jointly"
    axes: list[int]
    starts: list[int] = []
    ends: list[int] = []
    infer_flags: list[int] = []  # -1 for an axis whose bounds are known only at run time
    decrease_axis: list[int] = []

    def spans(self) -> list[slice]:
        return list(map(slice, self.starts, self.ends))

    def box(self, ndim: int) -> tuple[slice, ...]:
        box = [slice(None)] * ndim
        for axis, span in zip(self.axes, self.spans()):
            box[axis] = span
        return tuple(box)

    def infer(self, input: Spec) -> Spec:
        shape, axes = list(input.shape), [axis_of(axis, input.ndim) for axis in self.axes]
        for name in {"starts", "ends", "strides"} & self.attrs.keys() - self.deferred:
            bounds = getattr(self, name)
            need(len(bounds) == len(axes), f"{name} {bounds} must be as long as axes {self.axes}")
        spans = self.spans()
        flags = (self.infer_flags or [-1] * len(axes)) if self.deferred else []
        for i, axis in enumerate(axes):
            is_open = i >= len(spans) or flags[i : i + 1] == [-1] or shape[axis] < 0
            shape[axis] = -1 if is_open else len(range(shape[axis])[spans[i]])
        dropped = [axis_of(axis, input.ndim) for axis in self.decrease_axis]
        for axis in dropped:
            need(
                abs(shape[axis]) == 1,
                f"the index is out of range for axis {axis}, of size {input.shape[axis]}",
            )
        kept = [n for axis, n in enumerate(shape) if axis not in dropped]
        return input.but(kept or [1], lod=() if 0 in axes else input.lod)

    def run(self, input: Array, out_spec: Spec) -> Array:
        return np.ascontiguousarray(input[self.box(input.ndim)]).reshape(out_spec.shape)

    def backward(self, input_spec: Spec, d_out: Array) -> Array:
        return embedded(d_out, input_spec.shape, self.box(input_spec.ndim))


class strided_slice(slice_):
    """`slice` with steps, which may be negative."""

    inputs = slice_.inputs | {
        "StridesTensor": stands_for("strides"),
        "StridesTensorList": many(stands_for("strides")),
    }
    strides: list[int] = []

    def spans(self) -> list[slice]:
        need(0 not in self.strides, f"strides {self.strides} must not be 0")
        spans = list(map(slice, self.starts, self.ends, self.strides))
        for i, (axis, span) in enumerate(zip(self.axes, spans)):
            if axis in self.decrease_axis and (span.start, span.stop) == (-1, 0):
                spans[i] = slice(-1, None)
        return spans


class crop_tensor(Op):
    """A box of `shape` at `offsets`. A size of -1 takes the rest of its axis."""

    inputs = {
        "X": tensors,
        "ShapeTensor": many(stands_for("shape")),
        "Shape": stands_for("shape"),
        "OffsetsTensor": many(stands_for("offsets")),
        "Offsets": stands_for("offsets"),
    }
    views, linear = True, "jointly"
    offsets: list[int] = []
    shape: list[int] = []

    def cropped(self, x: Spec, shape: list[int]) -> Spec:
        offsets = self.offsets or [-1 if "offsets" in self.deferred else 0] * x.ndim
        shape = shape or [-1] * x.ndim * ("shape" in self.deferred)
        box = f"the shape {shape} at the offsets {offsets}"
        need(len(shape) == len(offsets) == x.ndim, f"{box} must cover all {x.ndim} axes of X")
        if self.deferred:
            return x.but(shape, lod=())
        sizes = []
        for whole, offset, n in zip(x.shape, offsets, shape):
            sizes.append(whole - offset if n == -1 and whole >= 0 else n)
            inside = whole < 0 or 0 <= sizes[-1] <= whole - offset
            need(offset >= 0 and inside, f"{box} does not lie inside X")
        return x.but(sizes, lod=())

    def infer(self, x: Spec) -> Spec:
        return self.cropped(x, self.shape)

    def box(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.offsets or [0] * len(shape), shape))

    def run(self, x: Array, out_spec: Spec) -> Array:
        return np.ascontiguousarray(x[self.box(out_spec.shape)])

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return embedded(d_out, x_spec.shape, self.box(d_out.shape))


class crop(crop_tensor):
    """The shape is Y's, if that is given."""

    inputs = {"X": tensors, "Y": optional(constant(tensors)), "Offsets": stands_for("offsets")}

    def infer(self, x: Spec, y: Spec | None) -> Spec:  # type: ignore[override]
        return self.cropped(x, list(y.shape) if y else self.shape)

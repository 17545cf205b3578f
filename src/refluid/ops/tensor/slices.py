"""Cutting a box out of a tensor."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from refluid.ir import VarType
from refluid.ops import (
    Op,
    Slot,
    arrays,
    axis_of,
    constant,
    many,
    need,
    optional,
    stands_for,
    tensors,
)
from refluid.ops.tensor.reshape import in_shape
from refluid.values import Array, Spec, Tensor, TensorArray

_TENSOR_OR_ARRAY = Slot(kinds=tensors.kinds | arrays.kinds)


def embedded(part: Array, shape: tuple[int, ...], box: tuple[slice, ...]) -> Array:
    """Zeros, with `part` in a box."""
    whole = np.zeros(shape, part.dtype, like=part)
    whole[box] = part.reshape(whole[box].shape)
    return whole


class slice_(Op):
    """`starts[i]:ends[i]` on `axes[i]`, as in Python. The axes in `decrease_axis` are dropped."""

    inputs = {
        "Input": _TENSOR_OR_ARRAY,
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
        spans, steps = [], self.attrs.get("strides") or repeat(1)
        for axis, start, end, step in zip(self.axes, self.starts, self.ends, steps):
            is_last = axis in self.decrease_axis and (start, end) == (-1, 0)  # from `x[variable]`
            spans.append(slice(start, None if is_last or (step < 0 and end == -1) else end, step))
        return spans

    def box(self, ndim: int) -> tuple[slice, ...]:
        box = [slice(None)] * ndim
        for axis, span in zip(self.axes, self.spans()):
            box[axis] = span
        return tuple(box)

    def infer(self, input: Spec) -> Spec:
        if input.kind == VarType.LOD_TENSOR_ARRAY:
            need(self.axes == [0], f"an array has only the axis 0, not {self.axes}")
            return input.replace() if self.decrease_axis else input
        shape, axes = list(input.shape), [axis_of(axis, input.ndim) for axis in self.axes]
        for name in {"starts", "ends", "strides"} & self.attrs.keys() - self.deferred:
            bounds = getattr(self, name)
            need(len(bounds) == len(axes), f"{name} {bounds} must be as long as axes {self.axes}")
        spans = self.spans()
        flags = (self.infer_flags or [-1] * len(axes)) if self.deferred else []
        for i, axis in enumerate(axes):
            is_open = i >= len(spans) or flags[i : i + 1] == [-1] or shape[axis] < 0
            shape[axis] = -1 if is_open else len(range(shape[axis])[spans[i]])
            if axis in axes[:i] and not is_open:
                # Fluid takes the last span, cut to the length of the one before.
                is_uncut = shape[axis] == len(range(input.shape[axis])[spans[i]])
                need(is_uncut, f"axes {self.axes} has an axis twice; slice it in two calls")
        dropped = [axis_of(axis, input.ndim) for axis in self.decrease_axis]
        for axis in dropped:
            need(
                abs(shape[axis]) == 1,
                f"the index is out of range for axis {axis}, of size {input.shape[axis]}",
            )
        kept = [n for axis, n in enumerate(shape) if axis not in dropped]
        keeps_lod = axes[:1] != [0] and 0 not in dropped
        return in_shape(input if keeps_lod else input.replace(lod=()), kept or [1])

    def entries(self, array: TensorArray) -> Tensor | None:
        chosen = array.tolist()[self.spans()[0]]
        if not self.decrease_axis:
            return TensorArray(chosen).tensor()
        need(chosen, f"the index is out of range for an array of {array.length}")
        return chosen[0]

    def run(self, input: Array | TensorArray, out_spec: Spec) -> Array | Tensor | None:
        if isinstance(input, TensorArray):
            return self.entries(input)
        return np.ascontiguousarray(input[self.box(input.ndim)], like=input).reshape(out_spec.shape)

    def backward(self, input_spec: Spec, d_out: Array) -> Array:
        need(input_spec.shape, "a slice of an array has no gradient; use layers.array_read")
        return embedded(d_out, input_spec.shape, self.box(input_spec.ndim))


class strided_slice(slice_):
    """`slice` with steps. With a negative one, the end -1 means "through the first element"."""

    inputs = slice_.inputs | {
        "StridesTensor": stands_for("strides"),
        "StridesTensorList": many(stands_for("strides")),
    }
    strides: list[int] = []

    def infer(  # type: ignore[override]
        self, input: Spec, starts_tensor: Spec, ends_tensor: Spec, strides_tensor: Spec
    ) -> Spec:
        need(0 not in self.strides, f"strides {self.strides} must not be 0")
        out = super().infer(input)
        is_open = self.deferred and (starts_tensor or ends_tensor or strides_tensor)
        return out.replace([-1] * out.ndim) if is_open else out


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

    def cropped(self, x: Spec, shape: Sequence[int]) -> Spec:
        offsets, sizes = self.offsets or [0] * x.ndim, []
        box = f"the shape {list(shape)} at the offsets {offsets}"
        need(len(shape) == len(offsets) == x.ndim, f"{box} must cover all {x.ndim} axes of X")
        for whole, offset, n in zip(x.shape, offsets, shape):
            is_known = min(whole, offset) >= 0
            sizes.append(whole - offset if n == -1 and is_known else n)
            inside = offset >= 0 and (whole < 0 or 0 <= sizes[-1] <= whole - offset)
            need(inside or self.deferred, f"{box} does not lie inside X")
        return x.replace([n or -1 for n in sizes] if "shape" in self.deferred else sizes, lod=())

    def infer(self, x: Spec, shape: Spec | None) -> Spec:
        # While a program is built, 0 stands for a size that a tensor will give.
        return self.cropped(x, [0] * x.ndim if shape and self.deferred else self.shape)

    def box(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.offsets or [0] * len(shape), shape))

    def run(self, x: Array, out_spec: Spec) -> Array:
        return np.ascontiguousarray(x[self.box(out_spec.shape)], like=x)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return embedded(d_out, x_spec.shape, self.box(d_out.shape))


class crop(crop_tensor):
    """The shape is Y's, if that is given."""

    inputs = {"X": tensors, "Y": optional(constant(tensors)), "Offsets": stands_for("offsets")}

    def infer(self, x: Spec, y: Spec | None) -> Spec:
        return self.cropped(x, y.shape if y else self.shape)

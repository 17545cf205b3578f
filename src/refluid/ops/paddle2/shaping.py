"""The same elements in another shape, or repeated."""

from collections.abc import Sequence

import numpy as np

from refluid.ops import (
    Op,
    axis_of,
    constant,
    fits,
    ints,
    many,
    need,
    optional,
    size,
    stands_for,
    tensors,
)
from refluid.ops.math.broadcasting import sum_to
from refluid.ops.tensor.reshape import WITH_XSHAPE, Reshaping
from refluid.values import Array, Spec


class flatten_contiguous_range(Reshaping):
    """Merges the axes from `start_axis` to `stop_axis`, both included."""

    outputs = WITH_XSHAPE
    start_axis: int = 1
    stop_axis: int = 1

    def reshaped(self, shape: Sequence[int]) -> list[int]:
        start, stop = (axis_of(axis, len(shape)) for axis in (self.start_axis, self.stop_axis))
        need(start <= stop, f"start_axis {start} lies after stop_axis {stop}")
        return [*shape[:start], size(shape[start : stop + 1]), *shape[stop + 1 :]]


class squeeze_v2(Reshaping):
    """Drops those of `axes`, or of all axes, that have the size 1."""

    outputs = WITH_XSHAPE
    axes: list[int] = []

    def reshaped(self, shape: Sequence[int]) -> list[int]:
        named = {axis_of(axis, len(shape)) for axis in self.axes} or range(len(shape))
        return [n for axis, n in enumerate(shape) if n != 1 or axis not in named]


class Broadcasting(Op):
    """X broadcast as NumPy does it. In the target, -1 keeps the size of X."""

    linear = "jointly"

    def spread(self, x: Spec, target: Sequence[int]) -> Spec:
        cause = f"X cannot be broadcast to the shape {list(target)}"
        need(len(target) >= x.ndim, cause)
        own = (1,) * (len(target) - x.ndim) + x.shape
        need(all(a == 1 or fits(a, b) for a, b in zip(own, target)), cause)
        kept = [-1 if a == 1 and self.deferred else a for a in own]
        return x.replace([a if b < 0 else b for a, b in zip(kept, target)], lod=())

    def run(self, x: Array, out_spec: Spec) -> Array:
        return np.broadcast_to(x, out_spec.shape).copy()

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return sum_to(d_out, x_spec.shape, -1)


class expand_v2(Broadcasting):
    inputs = {
        "X": tensors,
        "Shape": stands_for("shape"),
        "expand_shapes_tensor": many(stands_for("shape")),
    }
    shape: list[int] = []

    def infer(self, x: Spec) -> Spec:
        return self.spread(x, self.shape or [1])


class expand_as_v2(Broadcasting):
    """To the shape of Y. Early models give only `target_shape`."""

    inputs = {"X": tensors, "Y": optional(constant(tensors))}
    target_shape: list[int] = []

    def infer(self, x: Spec, y: Spec | None) -> Spec:
        return self.spread(x, y.shape if y else self.target_shape)


class tile(Op):
    """NumPy's `tile`."""

    inputs = {
        "X": tensors,
        "RepeatTimes": stands_for("repeat_times"),
        "repeat_times_tensor": many(stands_for("repeat_times")),
    }
    differentiable = False
    repeat_times: list[int] = []

    def infer(self, x: Spec) -> Spec:
        times = self.repeat_times
        need(self.deferred or min(times, default=0) >= 0, f"repeat_times {times} is negative")
        pairs = zip([1] * (len(times) - x.ndim) + [*x.shape], [1] * (x.ndim - len(times)) + times)
        return x.replace(map(size, pairs), lod=())

    def run(self, x: Array) -> Array:
        return np.tile(x, self.repeat_times)


class repeat_interleave(Op):
    """NumPy's `repeat`: each slice across `dim` a number of times, or its own number."""

    inputs = {"X": tensors, "RepeatsTensor": optional(ints)}
    differentiable = False
    Repeats: int = 0
    dim: int = 0

    def infer(self, x: Spec, repeats_tensor: Spec | None) -> Spec:
        shape, axis = list(x.shape), axis_of(self.dim, x.ndim)
        shape[axis] = -1 if repeats_tensor else size([shape[axis], self.Repeats])
        return x.replace(shape, lod=())

    def run(self, x: Array, repeats_tensor: Array | None) -> Array:
        return x.repeat(self.Repeats if repeats_tensor is None else repeats_tensor, self.dim)

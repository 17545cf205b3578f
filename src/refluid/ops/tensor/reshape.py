"""The same elements in another shape, and a tensor's shape as a value."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from refluid.ops import (
    Op,
    axis_of,
    constant,
    fits,
    many,
    need,
    scratch,
    size,
    sparse,
    stands_for,
    tensors,
)
from refluid.values import Array, SparseRows, Spec


def in_shape(x: Spec, shape: Sequence[int]) -> Spec:
    """A spec with another shape. The LoD stays if the number of rows does."""
    return x.replace(shape, lod=x.lod if tuple(shape[:1]) == x.shape[:1] else ())


class Reshaping(Op):
    """A subclass gives the shape. As in Fluid, one made from separate tensors drops the LoD."""

    inputs = {"X": tensors}
    views, linear = True, "jointly"

    def reshaped(self, shape: Sequence[int]) -> list[int]:
        raise NotImplementedError

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        return in_shape(x, self.reshaped(x.shape) or [1]), x.replace([0, *x.shape])

    def run(self, x: Array, out_spec: Spec) -> Array:
        return x.reshape(out_spec.shape)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return d_out.reshape(x_spec.shape)


class reshape(Reshaping):
    """In `shape`, 0 copies the size of that axis of X, and one -1 takes what is left."""

    inputs = {"X": tensors, "ShapeTensor": many(stands_for("shape")), "Shape": stands_for("shape")}
    shape: list[int] = []

    def infer(self, x: Spec, shape_tensor: list[Spec]) -> tuple[Spec, Spec]:  # type: ignore[override]
        return super().infer(x.replace(lod=()) if shape_tensor else x)

    def reshaped(self, shape: Sequence[int]) -> list[int]:
        asked = f"the shape {self.shape}"
        need(0 not in self.shape[len(shape) :], f"{asked} has a 0 past the last axis of X")
        sizes = [n or shape[axis] for axis, n in enumerate(self.shape)]
        if self.deferred:
            return sizes
        need(min(self.shape, default=-2) >= -1, f"{asked} must list sizes, with 0 or -1 for some")
        need(self.shape.count(-1) <= 1, f"{asked} may have only one -1")
        count, rest = size(shape), size([n for n, own in zip(sizes, self.shape) if own != -1])
        if -1 in self.shape and count >= 0 and rest >= 0:
            # Copied axes cancel out, so that an empty batch keeps its width.
            others = size(
                [n for n, own in zip_longest(shape, self.shape[: len(shape)]) if own != 0]
            )
            sizes[self.shape.index(-1)] = others // size([n for n in self.shape if n > 0])
        need(fits(size(sizes), count), f"{asked} cannot hold the {count} elements of X")
        return sizes


class squeeze(Reshaping):
    """Drops `axes`, which must have the size 1, or else all axes of that size."""

    axes: list[int] = []

    def reshaped(self, shape: Sequence[int]) -> list[int]:
        named = {axis_of(axis, len(shape)) for axis in self.axes}
        if not named:
            return [n for n in shape if n != 1]
        need(all(fits(shape[axis], 1) for axis in named), f"axes {self.axes} must have the size 1")
        return [n for axis, n in enumerate(shape) if axis not in named]


class unsqueeze(Reshaping):
    """Inserts an axis of size 1 at each of `axes` in turn."""

    inputs = {
        "X": tensors,
        "AxesTensorList": many(stands_for("axes")),
        "AxesTensor": stands_for("axes"),
    }
    axes: list[int] = []

    def infer(  # type: ignore[override]
        self, x: Spec, axes_tensor: Spec | None, axes_tensor_list: list[Spec]
    ) -> tuple[Spec, Spec]:
        return super().infer(x.replace(lod=()) if axes_tensor or axes_tensor_list else x)

    def reshaped(self, shape: Sequence[int]) -> list[int]:
        if self.deferred:
            return [-1] * (len(shape) + len(self.axes))
        sizes = list(shape)
        for axis in self.axes:
            sizes.insert(axis_of(axis, len(sizes) + 1), 1)
        return sizes


class flatten(Reshaping):
    """A matrix whose rows are the axes before `axis`."""

    axis: int = 1

    def reshaped(self, shape: Sequence[int]) -> list[int]:
        need(0 <= self.axis <= len(shape), f"axis {self.axis} must be from 0 to {len(shape)}")
        return [size(shape[: self.axis]), size(shape[self.axis :])]


WITH_XSHAPE = {"Out": tensors, "XShape": scratch}
for _first in (reshape, squeeze, unsqueeze, flatten):
    _first.variant(f"{_first.type}2", outputs=WITH_XSHAPE)


class shape(Op):
    """Of sparse rows, the shape of those that are stored."""

    inputs = {"Input": constant(sparse(tensors))}

    def infer(self, input: Spec) -> Spec:
        return Spec((input.ndim,), np.dtype("int32"))

    def run(self, input: Array | SparseRows) -> Array:
        return np.array((input.values if isinstance(input, SparseRows) else input).shape, np.int32)


class size_(Op):
    inputs = {"Input": constant(tensors)}

    def infer(self) -> Spec:
        return Spec((1,), np.dtype("int64"))

    def run(self, input_spec: Spec) -> Array:
        return np.array([size(input_spec.shape)], np.int64)


class is_empty(Op):
    inputs = {"X": constant(tensors)}

    def infer(self) -> Spec:
        return Spec((1,), np.dtype("bool"))

    def run(self, x_spec: Spec) -> Array:
        return np.array([0 in x_spec.shape])

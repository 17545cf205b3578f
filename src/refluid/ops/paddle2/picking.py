"""Choosing elements, and replacing them."""

from typing import Any

import numpy as np

from refluid.ir import Longs
from refluid.ops import (
    Op,
    axis_of,
    bools,
    ints,
    many,
    need,
    optional,
    size,
    stands_for,
    tensors,
)
from refluid.ops.tensor.search import top_k
from refluid.values import Array, Spec


class gather_v2(Op):
    """The slices across `axis` that Index lists. With `drops_axis`, Index is one scalar."""

    inputs = {"X": tensors, "Index": ints, "Axis": stands_for("axis")}
    differentiable = False
    axis: int = 0
    drops_axis: bool = False

    def infer(self, x: Spec, index: Spec) -> Spec:
        axis, count = axis_of(self.axis, x.ndim), [] if self.drops_axis else [size(index.shape)]
        shape = [*x.shape[:axis], *count, *x.shape[axis + 1 :]] or [1]
        return x.replace([-1] * len(shape) if self.deferred else shape, lod=())

    def run(self, x: Array, index: Array, out_spec: Spec) -> Array:
        return x.take(index.ravel(), self.axis).reshape(out_spec.shape)


class take_along_axis(Op):
    inputs, outputs = {"Input": tensors, "Index": ints}, {"Result": tensors}
    differentiable = False
    Axis: int = 0

    def infer(self, input: Spec, index: Spec) -> Spec:
        need(input.ndim == index.ndim, "Input and Index must have the same rank")
        return input.replace(index.shape, lod=())

    def run(self, input: Array, index: Array) -> Array:
        places: list[Array] = list(np.indices(index.shape, sparse=True))
        places[axis_of(self.Axis, input.ndim)] = index
        return input[tuple(places)]


class masked_select(Op):
    inputs, outputs = {"X": tensors, "Mask": bools}, {"Y": tensors}
    differentiable = False

    def infer(self, x: Spec) -> Spec:
        return Spec((-1,), x.dtype)

    def run(self, x: Array, mask: Array) -> Array:
        x, mask = np.broadcast_arrays(x, mask)
        return x[mask]


class top_k_v2(top_k):
    """The k largest or smallest along any axis, in order."""

    axis: int = -1
    largest: bool = True  # type: ignore[assignment]

    def swapped(self, x: Spec) -> Spec:
        shape, axis = list(x.shape), axis_of(self.axis, x.ndim)
        shape[axis], shape[-1] = shape[-1], shape[axis]
        return x.replace(shape, lod=())

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        out, indices = super().infer(self.swapped(x))
        return self.swapped(out), self.swapped(indices)

    def run(self, x: Array) -> tuple[Array, Array]:
        keys = x if self.largest else -x if x.dtype.kind == "f" else ~x
        order = top_k(self.attrs).run(keys.swapaxes(self.axis, -1))[1]
        order = np.ascontiguousarray(order.swapaxes(self.axis, -1), like=order)
        return np.take_along_axis(x, order, self.axis), order


class set_value(Op):
    """`Input[slices] = value`, on a copy. The value is ValueTensor, or `values` in `shape`."""

    inputs = {
        "Input": tensors,
        "ValueTensor": optional(tensors),
        "StartsTensorList": many(stands_for("starts")),
        "EndsTensorList": many(stands_for("ends")),
        "StepsTensorList": many(stands_for("steps")),
    }
    differentiable = False
    axes: Longs = Longs()
    starts: Longs = Longs()
    ends: Longs = Longs()
    steps: Longs = Longs()
    decrease_axes: Longs = Longs()
    shape: Longs = Longs()
    values: list[float] = []
    int64_values: Longs = Longs()

    def upgrade_attrs(self, attrs: dict[str, Any]) -> dict[str, Any]:
        lists = (value for name, value in attrs.items() if name.endswith("values") and value)
        values: list[Any] = next(lists, [])
        whole = all(isinstance(value, int) for value in values)
        return attrs | {"int64_values" if whole else "values": values}

    def infer(self, input: Spec) -> Spec:
        counts = {len(self.starts), len(self.ends), len(self.steps), len(self.axes)}
        need(self.deferred or len(counts) == 1, "each axis needs a start, an end and a step")
        return input

    def run(self, input: Array, value_tensor: Array | None) -> Array:
        value = value_tensor
        if value is None:
            value = np.reshape(self.int64_values or self.values, self.shape)
        index = [slice(None)] * input.ndim
        for axis, *limits in zip(self.axes, self.starts, self.ends, self.steps):
            start, end, step = limits
            index[axis] = slice(start, None if (start, end, step) == (-1, 0, 1) else end, step)
        out = input.copy()
        out[tuple(index)].squeeze(tuple(self.decrease_axes))[...] = value
        return out

"""Finding the largest elements, the order of elements, and the distinct ones."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refluid.ir import Long
from refluid.ops import (
    Op,
    Value,
    apply,
    axis_of,
    constant,
    ints,
    need,
    numbers,
    stands_for,
    tensors,
)
from refluid.values import Array, Spec, Tensor, dense


class ArgExtreme(Op):
    """The place of the first extreme along an axis. That of a vector has no axis, as in Fluid."""

    inputs, outputs = {"X": constant(numbers)}, {"Out": ints}
    axis: Long
    keepdims: bool = False
    dtype: np.dtype | None = None
    find: ClassVar[Callable[..., Any]]

    def infer(self, x: Spec) -> Spec:
        axis = axis_of(self.axis, x.ndim)
        need(x.shape[axis], f"axis {axis} is empty, so it has no extreme")
        shape = [*x.shape[:axis], *[1] * self.keepdims, *x.shape[axis + 1 :]]
        return x.replace(shape, self.dtype or "int64", lod=())

    def run(self, x: Array, out_spec: Spec) -> Tensor:
        places = type(self).find(x, self.axis, keepdims=self.keepdims)
        return dense(np.asarray(places, out_spec.dtype, like=x))


ArgExtreme.variant("arg_max", find=np.argmax)
ArgExtreme.variant("arg_min", find=np.argmin)


def _reversed_order(x: Array) -> Array:
    """Keys that sort the other way. Negating an integer could overflow."""
    return -x if x.dtype.kind == "f" else ~x


class Ordering(Op):
    """Out holds the elements of X at Indices. Equal ones keep their order."""

    inputs, outputs = {"X": numbers}, {"Out": numbers, "Indices": ints}

    def grad(self, x_spec: Value, indices: Value, d_out: Value) -> Value:
        axis = self.attrs.get("axis", -1)
        return apply("put_along_axis", X=d_out, Indices=indices, Like=x_spec, axis=axis)


class argsort(Ordering):
    axis: int = -1
    descending: bool = False

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        axis_of(self.axis, x.ndim)
        return x, x.replace(dtype="int64")

    def run(self, x: Array) -> tuple[Array, Array]:
        order = np.argsort(_reversed_order(x) if self.descending else x, self.axis, kind="stable")
        return np.take_along_axis(x, order, self.axis), order


class top_k(Ordering):
    """The k largest along the last axis, largest first."""

    inputs = {"X": numbers, "K": stands_for("k")}
    k: int = 1

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        k, width = -1 if self.deferred else self.k, x.shape[-1]
        allowed = self.deferred or 1 <= k <= (k if width < 0 else width)
        need(allowed, f"k is {k}, but must be from 1 to the size of the last axis, {width}")
        out = x.replace([*x.shape[:-1], k])
        out = out if x.ndim > 1 else out.replace(lod=())
        return out, out.replace(dtype="int64")

    def run(self, x: Array) -> tuple[Array, Array]:
        order = x.argmax(-1, keepdims=True) if self.k == 1 else self.largest(x)
        return np.take_along_axis(x, order, -1), order

    def largest(self, x: Array) -> Array:
        keys = _reversed_order(x).reshape(-1, x.shape[-1])
        # Only what reaches the k-th largest of its row is sorted. NaN sorts last.
        limit = np.partition(keys, self.k - 1)[:, self.k - 1, None]
        rows, columns = np.divmod(np.flatnonzero(~(keys > limit)), x.shape[-1])
        columns = columns[np.lexsort((keys[rows, columns], rows))]
        firsts = rows.searchsorted(np.arange(len(keys)))
        return columns[firsts[:, None] + np.arange(self.k)].reshape(*x.shape[:-1], self.k)


class put_along_axis(Op):
    """Zeros shaped as Like, with X at Indices, which are distinct along the axis."""

    inputs = {"X": numbers, "Indices": ints, "Like": constant(tensors)}
    linear = "jointly"
    axis: int = -1

    def infer(self, x: Spec, like: Spec) -> Spec:
        return like.replace(dtype=x.dtype)

    def run(self, x: Array, indices: Array, like_spec: Spec) -> Array:
        out = np.zeros_like(x, shape=like_spec.shape)
        np.put_along_axis(out, indices, x, self.axis)
        return out

    def backward(self, indices: Array, d_out: Array) -> Array:
        return np.take_along_axis(d_out, indices, self.axis)


class unique(Op):
    """The distinct elements in the order in which they first appear, and each one's place there."""

    inputs, outputs = {"X": constant(numbers)}, {"Out": numbers, "Index": ints}
    dtype: np.dtype

    def infer(self, x: Spec) -> tuple[Spec, Spec, Spec]:
        need(x.ndim == 1, "X must be a vector")
        need(self.dtype.kind == "i", f"dtype must be int32 or int64, not {self.dtype}")
        return Spec((-1,), x.dtype), Spec(x.shape, self.dtype), Spec((-1,), self.dtype)

    def run(self, x: Array) -> tuple[Array, Array, Array]:
        values, firsts, places, counts = np.unique(x, True, True, True)
        order = firsts.argsort()
        ranks = order.argsort().astype(self.dtype)
        return values[order], ranks[places], counts[order].astype(self.dtype)


unique.variant("unique_with_counts", outputs=unique.outputs | {"Count": ints})


class where_index(Op):
    """A row of coordinates for each element that is not zero."""

    inputs = {"Condition": constant(tensors)}

    def infer(self, condition: Spec) -> Spec:
        return Spec((-1, condition.ndim), np.dtype("int64"))

    def run(self, condition: Array) -> Array:
        return np.stack(condition.nonzero(), 1)

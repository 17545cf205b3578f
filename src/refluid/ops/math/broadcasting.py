"""Fluid's broadcasting: the operand of lower rank lines up with the other from `axis`."""

from functools import lru_cache

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.ops import Op, Value, apply, constant, tensors
from refluid.values import Array, Spec

Shape = tuple[int, ...]
FIRST_OR_LAST = -100  # as an axis: the first axes line up if their sizes fit, and else the last


def aligned_shape(shape: Shape, ndim: int, axis: int) -> Shape:
    """A shape padded with ones to a rank. With axis -1, the last axes line up."""
    if len(shape) == ndim:
        return shape
    axis = ndim - len(shape) if axis == -1 else axis
    if not 0 <= axis < ndim or any(size != 1 for size in shape[ndim - axis :]):
        raise EnforceNotMet(f"the shape {list(shape)} does not fit in rank {ndim} from axis {axis}")
    return ((1,) * axis + shape + (1,) * ndim)[:ndim]


def broadcasts(x: Shape, y: Shape, axis: int) -> bool:
    """Whether two shapes may fit from axis 0 or -1."""
    pairs = zip(x, y) if axis == 0 else zip(reversed(x), reversed(y))
    return all(a == b or a in (1, -1) or b in (1, -1) for a, b in pairs)


def _resolved(axis: int, x: Shape, y: Shape) -> int:
    if axis != FIRST_OR_LAST:
        return axis
    return 0 if broadcasts(x, y, 0) else -1


def broadcast_shape(x: Shape, y: Shape, axis: int) -> Shape:
    if x == y:
        return x
    ndim, axis, shape = max(len(x), len(y)), _resolved(axis, x, y), []
    for a, b in zip(aligned_shape(x, ndim, axis), aligned_shape(y, ndim, axis)):
        if a != b and a not in (1, -1) and b not in (1, -1):
            raise EnforceNotMet(
                f"the shapes {list(x)} and {list(y)} do not broadcast from axis {axis}: "
                f"{a} meets {b}"
            )
        shape.append(b if a == 1 or (a == -1 and b != 1) else a)
    return tuple(shape)


def line_up(x: Array, y: Array, axis: int) -> tuple[Array, Array]:
    """Views of two operands on which NumPy broadcasts as Fluid does."""
    if axis == -1 or x.ndim == y.ndim or 0 <= axis == x.ndim - y.ndim:
        return x, y
    ndim, axis = max(x.ndim, y.ndim), _resolved(axis, x.shape, y.shape)
    return x.reshape(aligned_shape(x.shape, ndim, axis)), y.reshape(
        aligned_shape(y.shape, ndim, axis)
    )


def sum_to(x: Array, shape: Shape, axis: int) -> Array:
    """Undo the broadcasting of an operand of this shape."""
    if x.shape == shape:
        return x
    axes = _spread_axes(shape, x.ndim, _resolved(axis, x.shape, shape))
    return x.sum(axes, x.dtype).reshape(shape)


@lru_cache(1024)
def _spread_axes(shape: Shape, ndim: int, axis: int) -> tuple[int, ...]:
    return tuple(i for i, size in enumerate(aligned_shape(shape, ndim, axis)) if size == 1)


class sum_like(Op):
    """X summed over the axes along which Like broadcasts into it."""

    inputs = {"X": tensors, "Like": constant(tensors)}
    views = pointwise = True
    axis: int = -1

    def infer(self, x: Spec, like: Spec) -> Spec:
        return like.replace(dtype=x.dtype)

    def run(self, x: Array, like_spec: Spec) -> Array:
        return sum_to(x, like_spec.shape, self.axis)

    def grad(self, x_spec: Value, d_out: Value) -> Value:
        return apply("broadcast_like", X=d_out, Like=x_spec, axis=self.axis)


class broadcast_like(sum_like):
    """X broadcast to the shape of Like."""

    def run(self, x: Array, like_spec: Spec) -> Array:
        axis = _resolved(self.axis, x.shape, like_spec.shape)
        lined_up = x.reshape(aligned_shape(x.shape, like_spec.ndim, axis))
        return np.ascontiguousarray(np.broadcast_to(lined_up, like_spec.shape), like=x)

    def grad(self, x_spec: Value, d_out: Value) -> Value:
        return apply("sum_like", X=d_out, Like=x_spec, axis=self.axis)


class reshape_like(sum_like):
    """X's elements in the shape of Like."""

    pointwise = False

    def run(self, x: Array, like_spec: Spec) -> Array:
        return x.reshape(like_spec.shape)

    def grad(self, x_spec: Value, d_out: Value) -> Value:
        return apply("reshape_like", X=d_out, Like=x_spec)

"""Norms and distances, and clipping by value or by norm."""

import math
from typing import Any

import numpy as np

from refluid.ops import Op, Value, apply, floats, need, same_dtype, sparse, stands_for
from refluid.ops.math.broadcasting import broadcast_shape
from refluid.ops.math.formulas import call, only
from refluid.ops.math.reductions import Reduction
from refluid.values import Array, SparseRows, Spec


def _norm(x: Array, order: float, axes: tuple[int, ...] | None) -> Array:
    size = np.abs(x)
    if order == 0:
        return (size != 0).sum(axes, x.dtype, keepdims=True)
    if order == math.inf:
        return size.max(axes, keepdims=True, initial=0)
    if order == -math.inf:
        return size.min(axes, keepdims=True, initial=math.inf)
    return (size**order).sum(axes, keepdims=True) ** (1 / order)


def _norm_derivative(x: Value, norm: Value, order: float) -> Value:
    """The derivative of a norm that has been spread to x's shape. It is zero at zero."""
    size, sign = call("abs", x), call("sign", x)
    if order == 0:
        return sign * 0
    if math.isinf(order):
        return only(sign, size >= norm, size <= norm)
    ones = apply("fill_any_like", X=x, value=1)
    ratio = x / (norm + only(ones, norm <= 0))
    if order == 2:
        return ratio
    return sign * call("pow", call("abs", ratio) + only(ones, size <= 0), factor=order - 1)


class frobenius_norm(Reduction):
    inputs = {"X": floats}

    def run(self, x: Array, out_spec: Spec) -> Array:
        norm = _norm(x.astype(out_spec.dtype, copy=False), 2, self.axes(x.ndim))
        return norm.reshape(out_spec.shape)

    def grad(self, x: Value, out: Value, d_out: Value) -> Value:
        return _norm_derivative(x, self.spread(out, x), 2) * self.spread(d_out, x)


class p_norm(Op):
    """The norm of order `porder` along one axis."""

    porder: float = 2.0
    axis: int = -1
    keepdim: bool = False

    @property
    def reduction(self) -> Reduction:
        return Reduction({"dim": [self.axis], "keep_dim": self.keepdim})

    def infer(self, x: Spec) -> Spec:
        return self.reduction.infer(x).replace(lod=())

    def run(self, x: Array, out_spec: Spec) -> Array:
        return _norm(x, self.porder, (self.axis,)).reshape(out_spec.shape)

    def grad(self, x: Value, out: Value, d_out: Value) -> Value:
        spread = self.reduction.spread
        return _norm_derivative(x, spread(out, x), self.porder) * spread(d_out, x)


class dist(Op):
    """The norm of order `p` of `X - Y`, which broadcast."""

    inputs = {"X": floats, "Y": floats}
    p: float = 2.0

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        broadcast_shape(x.shape, y.shape, -1)
        return x.replace([1], lod=())

    def run(self, x: Array, y: Array) -> Array:
        return _norm(x - y, self.p, None).reshape(1)

    def grad(self, x: Value, y: Value, out: Value, d_out: Value) -> tuple[Value, Value]:
        gap = x - y
        d_gap = _norm_derivative(gap, apply("broadcast_like", X=out, Like=gap), self.p) * d_out
        return apply("sum_like", X=d_gap, Like=x), -apply("sum_like", X=d_gap, Like=y)


class l1_norm(Op):
    def infer(self, x: Spec) -> Spec:
        return x.replace([1], lod=())

    def run(self, x: Array) -> Array:
        return np.abs(x).sum().reshape(1)

    def grad(self, x: Value, d_out: Value) -> Value:
        return call("sign", x) * d_out


def _sum_of_squares(x: Array) -> Array:
    return np.square(x).sum().reshape(1)


class squared_l2_norm(l1_norm):
    inputs = {"X": sparse(floats)}

    def run(self, x: Any) -> Array:
        return _sum_of_squares(x.merged().values if isinstance(x, SparseRows) else x)

    def grad(self, x: Value, d_out: Value) -> Value:
        return d_out * 2 * x


class Clipping(Op):
    """Sparse rows are added up before they are clipped, and stay sparse."""

    inputs = {"X": sparse(floats)}

    def clipped(self, x: Array) -> Array:
        raise NotImplementedError

    def run(self, x: Any) -> Any:
        if isinstance(x, SparseRows):
            x = x.merged()
            return SparseRows(x.rows, self.clipped(x.values), x.height).tensor()
        return self.clipped(x)


class clip(Clipping):
    inputs = Clipping.inputs | {"Min": stands_for("min"), "Max": stands_for("max")}
    pointwise = True
    min: float = -math.inf
    max: float = math.inf

    def infer(self, x: Spec) -> Spec:
        need(self.deferred or self.min <= self.max, f"min {self.min} is above max {self.max}")
        return x

    def clipped(self, x: Array) -> Array:
        return x.clip(self.min, self.max)

    def grad(self, x: Value, d_out: Value) -> Value:
        return only(d_out, apply("strictly_between", X=x, min=self.min, max=self.max))


class strictly_between(Op):
    """Where `clip` passes a gradient."""

    inputs = clip.inputs | {"X": floats}
    differentiable, pointwise = False, True
    min: float = -math.inf
    max: float = math.inf

    def infer(self, x: Spec) -> Spec:
        return x.replace(dtype=bool)

    def run(self, x: Array) -> Array:
        return (x > self.min) & (x < self.max)


class clip_by_norm(Clipping):
    """X, scaled down if its Euclidean norm is above `max_norm`."""

    max_norm: float

    def infer(self, x: Spec) -> Spec:
        need(self.max_norm > 0, f"max_norm is {self.max_norm}, but must be positive")
        return x

    def clipped(self, x: Array) -> Array:
        return x * (self.max_norm / np.maximum(np.sqrt(_sum_of_squares(x)), self.max_norm))

    def grad(self, x: Value, d_out: Value) -> Value:
        squared, least = call("squared_l2_norm", x), self.max_norm**2
        inverse = call("rsqrt", call("clip", squared, min=least))
        along = apply("reduce_sum", X=d_out * x, reduce_all=True) * inverse * inverse
        return (d_out - only(along, squared > least) * x) * (inverse * self.max_norm)

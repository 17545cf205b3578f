"""Sums, means, extremes and tests over some axes of a tensor, or over all."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refluid.ops import (
    Op,
    Value,
    apply,
    axis_of,
    bools,
    constant,
    floats,
    need,
    numbers,
    same_dtype,
    shapes_fit,
)
from refluid.ops.math.elementwise import quotient
from refluid.ops.math.formulas import call, only
from refluid.values import Array, Spec


class Reduction(Op):
    """Over the axes `dim`, or all of them. The LoD stays if the rows do."""

    inputs = {"X": numbers}
    dim: list[int] = [0]
    keep_dim: bool = False
    reduce_all: bool = False
    out_dtype: np.dtype | None = None
    function: ClassVar[Callable[..., Any]]

    def axes(self, ndim: int) -> tuple[int, ...]:
        if self.reduce_all or not self.dim:
            return tuple(range(ndim))
        return tuple({axis_of(axis, ndim) for axis in self.dim})

    def kept(self, shape: tuple[int, ...]) -> list[int]:
        """The shape with ones for the reduced axes."""
        axes = self.axes(len(shape))
        return [1 if axis in axes else size for axis, size in enumerate(shape)]

    def infer(self, x: Spec) -> Spec:
        axes = self.axes(x.ndim)
        rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
        shape = self.kept(x.shape) if self.keep_dim else rest
        return x.replace(shape or [1], self.out_dtype, () if 0 in axes else x.lod)

    def run(self, x: Array, out_spec: Spec) -> Array:
        reduced = type(self).function(x, self.axes(x.ndim), out_spec.dtype, keepdims=True)
        return reduced.reshape(out_spec.shape)

    def spread(self, reduced: Value, x: Value) -> Value:
        """A value shaped like Out, repeated to the shape of X."""
        return apply("unreduce", X=reduced, Like=x, dim=self.dim, reduce_all=self.reduce_all)

    def repeated(self, reduced: Array, x: Spec) -> Array:
        """`spread`, on an array."""
        out = np.empty_like(reduced, x.dtype, "C", shape=x.shape)
        out[...] = reduced.reshape(self.kept(x.shape))
        return out


class unreduce(Reduction):
    """The adjoint of a sum: X repeated along the axes that Like lost."""

    inputs = {"X": numbers, "Like": constant(numbers)}
    linear, pointwise = "jointly", True

    def infer(self, like: Spec) -> Spec:
        return like

    def run(self, x: Array, like_spec: Spec) -> Array:
        return self.repeated(x, like_spec)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return d_out.sum(self.axes(d_out.ndim), x_spec.dtype, keepdims=True).reshape(x_spec.shape)


class reduce_sum(Reduction):
    function = np.add.reduce
    linear, pointwise = "jointly", True

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return self.repeated(d_out, x_spec)


class reduce_mean(reduce_sum):
    pointwise = False  # its formula has a size in it

    def divided(self, total: Array, shape: tuple[int, ...]) -> Array:
        count = math.prod(shape[axis] for axis in self.axes(len(shape)))
        return (
            total / count
            if total.dtype.kind == "f"
            else quotient(total, np.array(count, total.dtype))
        )

    def run(self, x: Array, out_spec: Spec) -> Array:
        return self.divided(super().run(x, out_spec), x.shape)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        return self.repeated(self.divided(d_out, x_spec.shape), x_spec)


class mean(Op):
    """The mean of all elements."""

    linear = "jointly"

    def infer(self, x: Spec) -> Spec:
        return x.replace([1], lod=())

    def run(self, x: Array) -> Array:
        return np.add.reduce(x.reshape(-1), keepdims=True) / x.size

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        count = math.prod(x_spec.shape)
        return (d_out / count).repeat(count).reshape(x_spec.shape)


class Extreme(Reduction):
    """Every element that ties for the extreme gets the whole gradient."""

    reaches: ClassVar[str]

    def infer(self, x: Spec) -> Spec:
        out = super().infer(x)
        need(all(x.shape[axis] for axis in self.axes(x.ndim)), "an axis to reduce is empty")
        return out

    def grad(self, x: Value, out: Value, d_out: Value) -> Value:
        return only(self.spread(d_out, x), apply(self.reaches, X=x, Y=self.spread(out, x)))


Extreme.variant("reduce_max", function=np.maximum.reduce, reaches="greater_equal")
Extreme.variant("reduce_min", function=np.minimum.reduce, reaches="less_equal")
Reduction.variant("reduce_all", function=np.logical_and.reduce, inputs={"X": bools})
Reduction.variant("reduce_any", function=np.logical_or.reduce, inputs={"X": bools})


class reduce_prod(Reduction):
    function = np.multiply.reduce

    def grad(self, x: Value, d_out: Value) -> Value:
        """The product of the others. Zeros cannot be divided out, so they are counted apart."""

        def over_all(op_type: str, term: Value) -> Value:
            return self.spread(apply(op_type, X=term, dim=self.dim, reduce_all=self.reduce_all), x)

        ones = apply("fill_any_like", X=x, value=1)
        is_zero = only(ones, x >= 0, x <= 0)
        zeros, others = x * is_zero, x * (1 - is_zero) + is_zero
        count = over_all("reduce_sum", is_zero) - is_zero
        lone_zero = only(over_all("reduce_sum", zeros) - zeros, count < 2)  # it has a derivative
        product = over_all("reduce_prod", others) / others * (only(ones, count < 1) + lone_zero)
        return self.spread(d_out, x) * product


class cumsum(Op):
    """Running sums along `axis`. With `exclusive`, each leaves its own element out."""

    inputs = {"X": numbers}
    axis: int = -1
    exclusive: bool = False
    reverse: bool = False

    def infer(self, x: Spec) -> Spec:
        axis_of(self.axis, x.ndim)
        return x

    def run(self, x: Array) -> Array:
        out = np.zeros_like(x, order="C")
        terms, sums = (a.swapaxes(self.axis, 0)[:: -1 if self.reverse else 1] for a in (x, out))
        if self.exclusive:
            terms, sums = terms[:-1], sums[1:]
        terms.cumsum(0, x.dtype, out=sums)
        return out

    def grad(self, d_out: Value) -> Value:
        return call("cumsum", d_out, **self.attrs | {"reverse": not self.reverse})


class Check(Op):
    """One answer for the whole tensor."""

    inputs = {"X": numbers}
    differentiable = False
    function: ClassVar[Callable[..., Any]]

    def infer(self, x: Spec) -> Spec:
        return x.replace([1], bool, ())

    def run(self, x: Array) -> Array:
        return type(self).function(x).reshape(1)


Check.variant("isfinite", function=lambda x: np.isfinite(x).all())
Check.variant("isinf", function=lambda x: np.isinf(x).any())
Check.variant("isnan", function=lambda x: np.isnan(x).any())


class allclose(Op):
    """Whether `|Input - Other| <= atol + rtol * |Other|` everywhere."""

    inputs = {"Input": floats, "Other": floats}
    differentiable = False
    rtol: float = 1e-5
    atol: float = 1e-8
    equal_nan: bool = False

    def infer(self, input: Spec, other: Spec) -> Spec:
        same_dtype(input, other)
        need(shapes_fit(input.shape, other.shape), "Input and Other must have the same shape")
        return input.replace([1], bool, ())

    def run(self, input: Array, other: Array) -> Array:
        return np.isclose(input, other, self.rtol, self.atol, self.equal_nan).all().reshape(1)

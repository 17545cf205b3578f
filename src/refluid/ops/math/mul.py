"""`mul`, the matrix product of flattened tensors; its gradient operators; and `fc`."""

import math
from typing import Any

import numpy as np

from refluid.ir.forking import cached_property
from refluid.ops import (
    Op,
    Value,
    add_values,
    apply,
    fits,
    floats,
    lookup,
    need,
    optional,
    same_dtype,
    shapes_fit,
    size,
)
from refluid.ops.backward import backward_of
from refluid.values import Array, Spec


def as_matrix(x: Array, num_col_dims: int) -> Array:
    """The first axes as rows and the others as columns, without a copy."""
    if x.ndim == 2 and num_col_dims == 1:
        return x
    return x.reshape(math.prod(x.shape[:num_col_dims]), math.prod(x.shape[num_col_dims:]))


class mul(Op):
    """X flattened at `x_num_col_dims` times Y flattened at `y_num_col_dims`, with X's LoD."""

    inputs = {"X": floats, "Y": floats}
    linear = "separately"
    x_num_col_dims: int = 1
    y_num_col_dims: int = 1

    def infer(self, x: Spec, y: Spec) -> Spec:
        i, j = self.x_num_col_dims, self.y_num_col_dims
        need(0 < i < x.ndim, f"x_num_col_dims is {i}, but must be from 1 to X's rank less one")
        need(0 < j < y.ndim, f"y_num_col_dims is {j}, but must be from 1 to Y's rank less one")
        columns, rows = size(x.shape[i:]), size(y.shape[:j])
        need(fits(columns, rows), f"X has {columns} columns but Y has {rows} rows")
        same_dtype(x, y)
        return x.replace(x.shape[:i] + y.shape[j:])

    def run(self, x: Array, y: Array) -> Array:
        if x.ndim == y.ndim == 2:
            return x.dot(y)
        i, j = self.x_num_col_dims, self.y_num_col_dims
        return as_matrix(x, i).dot(as_matrix(y, j)).reshape(x.shape[:i] + y.shape[j:])

    def backward(self, x: Array, y: Array, d_out: Array) -> tuple[Array | None, ...]:
        if x.ndim == y.ndim == 2:
            d_x = d_out.dot(y.T) if "d_x" in self.wanted else None
            return d_x, x.T.dot(d_out) if "d_y" in self.wanted else None
        i, j = self.x_num_col_dims, self.y_num_col_dims
        d_x, d_y = mul.backward(self, as_matrix(x, i), as_matrix(y, j), as_matrix(d_out, i))
        return tuple(d if d is None else d.reshape(v.shape) for d, v in ((d_x, x), (d_y, y)))


def _check_gradient(name: str, gradient: Spec | None, value: Spec) -> None:
    same_dtype(value, gradient)
    if gradient:
        need(shapes_fit(gradient.shape, value.shape), f"{name} must be {list(value.shape)}")


class mul_grad(backward_of(mul)):  # type: ignore[misc]
    """The backward kernel under Fluid's name, for programs that append it themselves."""

    def infer(self, x: Spec, y: Spec, d_out: Spec) -> tuple[Spec, Spec]:
        _check_gradient("Out@GRAD", d_out, mul.infer(self, x, y))
        return x, y


class mul_grad_grad(Op):
    """The gradient of `mul_grad`, from DDX and DDY, the gradients of its outputs."""

    inputs = {
        "X": floats,
        "Y": floats,
        "DOut": floats,
        "DDX": optional(floats),
        "DDY": optional(floats),
    }
    outputs = {"DX": floats, "DY": floats, "DDOut": floats}
    x_num_col_dims: int = 1
    y_num_col_dims: int = 1

    def infer(
        self, x: Spec, y: Spec, d_out: Spec, ddx: Spec | None, ddy: Spec | None
    ) -> tuple[Spec, ...]:
        _check_gradient("DOut", d_out, mul(self.attrs).infer(x, y))
        _check_gradient("DDX", ddx, x)
        _check_gradient("DDY", ddy, y)
        return x, y, d_out

    def run(
        self, x: Array, y: Array, d_out: Array, ddx: Array | None, ddy: Array | None
    ) -> tuple[Array | None, ...]:
        ddx, ddy = (np.zeros_like(v) if dd is None else dd for dd, v in ((ddx, x), (ddy, y)))
        wanted = {f"d_{name[1]}" for name in self.wanted & {"dx", "dy"}}
        product = mul(self.attrs).replace(wanted=wanted)
        dd_out = product.run(ddx, y) + product.run(x, ddy) if "dd_out" in self.wanted else None
        return *product.backward(ddx, ddy, d_out), dd_out

    def grad(
        self,
        x: Value,
        y: Value,
        d_out: Value,
        ddx: Value | None,
        ddy: Value | None,
        d_dx: Value,
        d_dy: Value,
        d_dd_out: Value,
    ) -> tuple[Value, ...]:
        def adjoints(left: Value, right: Value, gradient: Value) -> Any:
            return apply("mul_grad", X=left, Y=right, **{"Out@GRAD": gradient}, **self.attrs)

        ddx, ddy = apply("or_zeros", X=ddx, Like=x), apply("or_zeros", X=ddy, Like=y)
        crossed = [apply("mul", X=a, Y=b, **self.attrs) for a, b in ((d_dx, ddy), (ddx, d_dy))]
        by_dd = map(add_values, zip(adjoints(d_dx, d_dy, d_out), adjoints(x, y, d_dd_out)))
        return *adjoints(ddx, ddy, d_dd_out), add_values(crossed), *by_dd


FC_PADDING = 4  # what Fluid's predictor adds to a weight whose sizes are multiples of 128


def unpadded(weight: Array) -> Array:
    return weight[:-FC_PADDING, :-FC_PADDING]


class fc(Op):
    """`activation(Input W + Bias)`: what a pass makes of `mul`, an addition and an activation."""

    inputs = {"Input": floats, "W": floats, "Bias": optional(floats)}
    in_num_col_dims: int = 1
    activation_type: str = ""
    padding_weights: bool = False  # whether W ends in rows and columns that are not read

    def infer(self, input: Spec, w: Spec, bias: Spec | None) -> Spec:
        need(w.ndim == 2, "W must be a matrix")
        if self.padding_weights:
            need(min(w.shape) > FC_PADDING, f"W must have {FC_PADDING} spare rows and columns")
            w = w.replace([n - FC_PADDING for n in w.shape])
        need(self.activation_type in ("", "relu", "tanh", "sigmoid"), "unknown activation_type")
        if bias:
            same_dtype(w, bias)
            need(size(bias.shape) == w.shape[1], f"Bias must have {w.shape[1]} elements")
        return self.product.infer(input, w)

    @cached_property
    def product(self) -> mul:
        return mul({"x_num_col_dims": self.in_num_col_dims})

    @cached_property
    def activation(self) -> Any:
        return lookup(self.activation_type)()

    def run(self, input: Array, w: Array, bias: Array | None, out_spec: Spec) -> Array:
        out = as_matrix(input, self.in_num_col_dims).dot(unpadded(w) if self.padding_weights else w)
        if bias is not None:
            out += bias.ravel()
        if self.activation_type:
            out = self.activation.run(out)
        return out if input.ndim == 2 else out.reshape(out_spec.shape)

    def grad(
        self, input: Value, w: Value, bias_spec: Value | None, out: Value, d_out: Value
    ) -> tuple[Value | None, ...]:
        if self.activation_type:
            d_out = self.activation.grad(out, d_out)
        if self.padding_weights:
            w = apply("slice", Input=w, axes=[0, 1], starts=[0, 0], ends=[-FC_PADDING] * 2)
        d_x, d_w = apply("mul_grad", X=input, Y=w, **{"Out@GRAD": d_out}, **self.product.attrs)
        if self.padding_weights:
            d_w = apply("pad", X=d_w, paddings=[0, FC_PADDING] * 2)
        return d_x, d_w, bias_spec and apply("sum_like", X=d_out, Like=bias_spec)

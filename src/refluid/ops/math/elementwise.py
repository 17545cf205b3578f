"""Arithmetic on two tensors, element by element."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refluid.ops import Op, Value, apply, numbers, same_dtype
from refluid.ops.math.broadcasting import broadcast_shape, line_up
from refluid.values import Array, Spec


class Elementwise(Op):
    """Out has the broadcast shape and X's LoD."""

    inputs = {"X": numbers, "Y": numbers}
    axis: int = -1
    function: ClassVar[Callable[..., Any]]

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        return x.but(broadcast_shape(x.shape, y.shape, self.axis))

    def run(self, x: Array, y: Array) -> Array:
        return type(self).function(*line_up(x, y, self.axis))

    def combine(self, op_type: str, x: Value, y: Value) -> Value:
        """Another elementwise operator, on operands that line up as this one's do."""
        return apply(op_type, X=x, Y=y, axis=self.axis)

    def summed(self, gradient: Value, operand: Value) -> Value:
        return apply("sum_like", X=gradient, Like=operand, axis=self.axis)


class elementwise_add(Elementwise):
    function = np.add

    def grad_x(self, x_spec: Value, d_out: Value) -> Value:
        return self.summed(d_out, x_spec)

    def grad_y(self, y_spec: Value, d_out: Value) -> Value:
        return self.summed(d_out, y_spec)


class elementwise_sub(elementwise_add):
    function = np.subtract

    def grad_y(self, y_spec: Value, d_out: Value) -> Value:
        return -self.summed(d_out, y_spec)


class elementwise_mul(Elementwise):
    function = np.multiply

    def grad_x(self, x_spec: Value, y: Value, d_out: Value) -> Value:
        return self.summed(self.combine("elementwise_mul", d_out, y), x_spec)

    def grad_y(self, x: Value, y_spec: Value, d_out: Value) -> Value:
        return self.summed(self.combine("elementwise_mul", d_out, x), y_spec)

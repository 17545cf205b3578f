"""Arithmetic, comparisons and logic on two tensors, element by element."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from refluid.ir import VarType
from refluid.ops import (
    Op,
    Value,
    apply,
    bools,
    fits,
    need,
    numbers,
    same_dtype,
    size,
    sparse,
    tensors,
)
from refluid.ops.math.broadcasting import FIRST_OR_LAST, broadcast_shape, line_up
from refluid.ops.math.formulas import call, only
from refluid.values import Array, SparseRows, Spec


class Elementwise(Op):
    """Out has the broadcast shape, and X's LoD if it has X's rows."""

    inputs = {"X": numbers, "Y": numbers}
    pointwise = True
    axis: int = -1
    function: ClassVar[Callable[..., Any]]

    def upgrade_attrs(self, attrs: dict[str, Any]) -> dict[str, Any]:
        is_either = attrs.get("or_last_axes") and attrs.get("axis") == 0
        return attrs | {"axis": FIRST_OR_LAST} if is_either else attrs

    @property
    def stored_attrs(self) -> dict[str, Any]:
        """Fluid must still read axis 0 where the last axes are allowed too."""
        attrs = super().stored_attrs
        return attrs | {"axis": 0, "or_last_axes": True} if self.axis == FIRST_OR_LAST else attrs

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        shape = broadcast_shape(x.shape, y.shape, self.axis)
        return x.replace(shape, lod=x.lod if all(map(fits, x.shape[:1], shape)) else ())

    def run(self, x: Array, y: Array) -> Array:
        return type(self).function(*line_up(x, y, self.axis))

    def combine(self, op_type: str, x: Value, y: Value) -> Value:
        """Another elementwise operator, on operands that line up as this one's do."""
        return apply(op_type, X=x, Y=y, axis=self.axis)

    def summed(self, gradient: Value, operand: Value) -> Value:
        return apply("sum_like", X=gradient, Like=operand, axis=self.axis)


class elementwise_add(Elementwise):
    function: ClassVar[np.ufunc] = np.add

    def grad_x(self, x_spec: Value, d_out: Value) -> Value:
        return self.summed(d_out, x_spec)

    def grad_y(self, y_spec: Value, d_out: Value) -> Value:
        return self.summed(d_out, y_spec)


class elementwise_sub(elementwise_add):
    function = np.subtract

    def grad_y(self, y_spec: Value, d_out: Value) -> Value:
        return -self.summed(d_out, y_spec)


class minus(elementwise_sub):
    """The oldest models' name for subtraction."""


class elementwise_mul(Elementwise):
    """Sparse rows times a single number stay sparse."""

    inputs = {"X": sparse(numbers), "Y": numbers}
    function = np.multiply

    def infer(self, x: Spec, y: Spec) -> Spec:
        out = super().infer(x, y)
        return x if x.kind == VarType.SELECTED_ROWS and size(y.shape) == 1 else out

    def run(self, x: Any, y: Array) -> Any:
        if isinstance(x, SparseRows):
            if y.size == 1:
                return SparseRows(x.rows, x.values * y.reshape(()), x.height).tensor()
            x = x.to_dense()
        return np.multiply(*line_up(x, y, self.axis))

    def grad_x(self, x_spec: Value, y: Value, d_out: Value) -> Value:
        return self.summed(self.combine("elementwise_mul", d_out, y), x_spec)

    def grad_y(self, x: Value, y_spec: Value, d_out: Value) -> Value:
        return self.summed(self.combine("elementwise_mul", d_out, x), y_spec)


def _remainder(x: Array, y: Array) -> Array:
    """As in Fluid, that of floats has the sign of y, and that of integers the sign of x."""
    if x.dtype.kind == "f":
        return np.mod(x, y)
    need(y.all(), "Y holds a zero, and integers cannot be divided by it")
    return np.fmod(x, y)


def quotient(x: Array, y: Array) -> Array:
    """`x / y`. That of integers is rounded towards zero, as in C."""
    return x / y if x.dtype.kind == "f" else (x - _remainder(x, y)) // y


def _whole_quotient(x: Array, y: Array) -> Array:
    return np.trunc(x / y) if x.dtype.kind == "f" else quotient(x, y)


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f" or (y >= 0).all():
        return np.power(x, y)
    return np.power(x, y, dtype=float).astype(x.dtype)


class elementwise_mod(Elementwise):
    function, differentiable, pointwise = _remainder, False, False


class elementwise_floordiv(Elementwise):
    function, differentiable = _whole_quotient, False


class elementwise_div(Elementwise):
    function = quotient

    def grad_x(self, x_spec: Value, y: Value, d_out: Value) -> Value:
        return self.summed(self.combine("elementwise_div", d_out, y), x_spec)

    def grad_y(self, y: Value, out: Value, d_out: Value) -> Value:
        return -self.summed(d_out * out, y) / y


class elementwise_pow(Elementwise):
    function = _power
    pointwise = False  # NumPy is far quicker on an exponent that is one small number

    def grad_x(self, x: Value, y: Value, d_out: Value) -> Value:
        # x ** 0 is flat, also where x ** -1 is infinite.
        ones = apply("fill_any_like", X=y, value=1)
        lower = self.combine("elementwise_pow", x, y - ones + only(ones, y >= 0, y <= 0))
        return self.summed(self.combine("elementwise_mul", d_out * lower, y), x)

    def grad_y(self, x: Value, y_spec: Value, out: Value, d_out: Value) -> Value:
        # 0 ** y is flat too, though log(0) is infinite.
        ones = apply("fill_any_like", X=x, value=1)
        log = call("log", x + only(ones, x >= 0, x <= 0))
        return self.summed(self.combine("elementwise_mul", d_out * out, log), y_spec)


class Choice(Elementwise):
    """One of the operands, which then gets the gradient. Y wins a tie."""

    x_wins: ClassVar[str]

    def grad_x(self, x: Value, y: Value, d_out: Value) -> Value:
        return self.summed(only(d_out, self.combine(self.x_wins, x, y)), x)

    def grad_y(self, x: Value, y: Value, d_out: Value) -> Value:
        return self.summed(only(d_out, call("logical_not", self.combine(self.x_wins, x, y))), y)


Choice.variant("elementwise_max", function=np.maximum, x_wins="greater_than")
Choice.variant("elementwise_min", function=np.minimum, x_wins="less_than")


class Comparison(Elementwise):
    inputs, outputs = {"X": tensors, "Y": tensors}, {"Out": bools}
    differentiable = False

    def infer(self, x: Spec, y: Spec) -> Spec:
        return super().infer(x, y).replace(dtype=bool)


def _equal(x: Array, y: Array) -> Array:
    """To Fluid, floats that are less than 1e-8 apart are equal."""
    return (x == y) | (np.abs(x - y) < 1e-8) if x.dtype.kind == "f" else x == y


Comparison.variant("less_than", function=np.less)
Comparison.variant("less_equal", function=np.less_equal)
Comparison.variant("greater_than", function=np.greater)
Comparison.variant("greater_equal", function=np.greater_equal)
Comparison.variant("equal", function=_equal)
Comparison.variant("not_equal", function=lambda x, y: ~_equal(x, y))


class equal_reduce(Comparison):
    """Whether all elements are equal."""

    pointwise = False

    def infer(self, x: Spec, y: Spec) -> Spec:
        return super().infer(x, y).replace([1], lod=())

    def run(self, x: Array, y: Array) -> Array:
        return _equal(*line_up(x, y, self.axis)).all().reshape(1)


class Logical(Elementwise):
    inputs = {"X": bools, "Y": bools}


Logical.variant("logical_and", function=np.logical_and)
Logical.variant("logical_or", function=np.logical_or)
Logical.variant("logical_xor", function=np.logical_xor)


class logical_not(Op):
    inputs = {"X": bools}
    pointwise = True

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array) -> Array:
        return ~x

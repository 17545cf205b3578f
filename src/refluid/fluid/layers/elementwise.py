"""Arithmetic, comparisons and logic, element by element."""

from collections.abc import Callable, Sequence
from typing import Any

from refluid.fluid.framework import Variable, in_dygraph_mode
from refluid.fluid.layer_helper import LayerHelper
from refluid.ops import apply
from refluid.ops.attributes import scalar

__all__ = [
    "addcmul", "elementwise_add", "elementwise_div", "elementwise_equal", "elementwise_floordiv",
    "elementwise_max", "elementwise_min", "elementwise_mod", "elementwise_mul", "elementwise_pow",
    "elementwise_sub", "equal", "greater_equal", "greater_than", "increment", "less_equal",
    "less_than", "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal", "scale",
    "sum", "sums",
]  # fmt: skip

Layer = Callable[..., Variable]


def named(layer: Layer, name: str, doc: str) -> Layer:
    """One layer of a family, under its own name and docstring."""
    layer.__name__ = layer.__qualname__ = name
    layer.__doc__ = doc
    return layer


def _trimmed(y: Variable, x: Variable, axis: int) -> Variable:
    """Fluid drops y's trailing ones, so `[3, 1]` lines up with axis 1 even of another matrix."""
    if not (
        isinstance(axis, int) and axis > 0 and isinstance(x, Variable) and isinstance(y, Variable)
    ):
        return y
    if len(x.shape) != len(y.shape) or x.shape == y.shape or set(y.shape[-axis:]) != {1}:
        return y
    kept = y.shape[:-axis]
    if not kept or kept[0] <= 1 or kept[0] != x.shape[axis]:
        return y
    return apply("reshape2", X=y, shape=[0] * len(kept))


def _arithmetic(op_type: str, formula: str) -> Layer:
    def layer(
        x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable:
        if x is None or y is None:
            raise AssertionError(f"{op_type} needs two Variables, but one is None")
        if act is None and isinstance(axis, int) and axis == -1 and in_dygraph_mode():
            return apply(op_type, X=x, Y=y)  # imperative results take no name from their layer
        helper, y = LayerHelper(op_type, act=act, name=name), _trimmed(y, x, axis)
        return helper.append_activation(helper.apply(op_type, X=x, Y=y, axis=axis))

    doc = f"{formula}. The operand of lower rank lines up with the other from `axis`."
    return named(layer, op_type, doc)


elementwise_add = _arithmetic("elementwise_add", "`x + y`")
elementwise_sub = _arithmetic("elementwise_sub", "`x - y`")
elementwise_mul = _arithmetic("elementwise_mul", "`x * y`")
elementwise_div = _arithmetic("elementwise_div", "`x / y`, rounded towards zero for integers")
elementwise_floordiv = _arithmetic("elementwise_floordiv", "`x / y`, rounded towards zero")
elementwise_mod = _arithmetic("elementwise_mod", "The remainder of `x / y`")
elementwise_pow = _arithmetic("elementwise_pow", "`x ** y`")
elementwise_max = _arithmetic("elementwise_max", "The larger of x and y")
elementwise_min = _arithmetic("elementwise_min", "The smaller of x and y")


def _comparison(op_type: str, symbol: str) -> Layer:
    def layer(x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
        return apply(op_type, None, cond, X=x, Y=y)

    return named(layer, op_type, f"`x {symbol} y` as booleans, written to `cond` if it is given.")


equal = _comparison("equal", "==")
not_equal = _comparison("not_equal", "!=")
less_equal = _comparison("less_equal", "<=")
greater_than = _comparison("greater_than", ">")
greater_equal = _comparison("greater_equal", ">=")


def less_than(
    x: Variable, y: Variable, force_cpu: bool | None = None, cond: Variable | None = None
) -> Variable:
    """`x < y` as booleans, written to `cond` if it is given."""
    if isinstance(force_cpu, Variable):
        raise TypeError("less_than: the third argument is force_cpu; pass the Variable as cond=")
    return apply("less_than", None, cond, X=x, Y=y)


def elementwise_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """`x == y` as booleans."""
    return LayerHelper("elementwise_equal", name=name).apply("equal", X=x, Y=y)


def _logical(op_type: str, meaning: str) -> Layer:
    def layer(
        x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
    ) -> Variable:
        return apply(op_type, name, out, X=x, Y=y)

    return named(layer, op_type, f"Where {meaning} true, written to `out` if it is given.")


logical_and = _logical("logical_and", "both x and y are")
logical_or = _logical("logical_or", "x or y is")
logical_xor = _logical("logical_xor", "exactly one of x and y is")


def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """Where x is false, written to `out` if it is given."""
    return apply("logical_not", name, out, X=x)


def _float(value: Any) -> float:
    """Also from an imperative variable, or from text: YAML reads `1e-4` as a string."""
    return float(scalar(value))


def increment(x: Variable, value: float = 1.0, in_place: bool = True) -> Variable:
    """Add `value` to a variable of one element."""
    return apply("increment", None, x if in_place else None, X=x, step=_float(value))


def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """`scale * x + bias`, or `scale * (x + bias)` without `bias_after_scale`."""
    layer = LayerHelper("scale", act=act, name=name)
    scale, bias = scale if isinstance(scale, Variable) else _float(scale), _float(bias)
    out = layer.apply("scale", X=x, scale=scale, bias=bias, bias_after_scale=bias_after_scale)
    return layer.append_activation(out)


def sums(input: Variable | Sequence[Variable], out: Variable | None = None) -> Variable:
    """The sum of several tensors of one shape, written to `out` if it is given."""
    return apply("sum", None, out, X=input)


def sum(x: Variable | Sequence[Variable]) -> Variable:
    """The sum of several tensors of one shape."""
    return sums(x)


def addcmul(
    input: Variable,
    tensor1: Variable,
    tensor2: Variable,
    value: float = 1.0,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`input + value * tensor1 * tensor2`, written to `out` if it is given."""
    total = elementwise_add(input, elementwise_mul(tensor1, tensor2) * value)
    return total if out is None else apply("assign", None, out, X=total)

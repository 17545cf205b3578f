"""Functions of one tensor, element by element, and clipping."""

from typing import Any

import numpy as np

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.creation import freeze_variables
from refluid.fluid.layers.elementwise import Layer, named
from refluid.ops import apply

__all__ = [
    "abs", "acos", "asin", "atan", "brelu", "ceil", "clamp", "clip", "clip_by_norm", "cos", "elu",
    "erf", "exp", "floor", "gelu", "hard_shrink", "hard_sigmoid", "hard_swish", "leaky_relu", "log",
    "log1p", "logsigmoid", "mish", "pow", "reciprocal", "relu", "relu6", "round", "rsqrt", "selu",
    "sigmoid", "sign", "sin", "soft_relu", "softplus", "softshrink", "softsign", "sqrt", "square",
    "stanh", "swish", "tanh", "tanh_shrink", "thresholded_relu",
]  # fmt: skip


def _unary(op_type: str, formula: str) -> Layer:
    def layer(x: Variable, name: str | None = None) -> Variable:
        return apply(op_type, name, X=x)

    return named(layer, op_type, f"{formula}, for each element of x.")


abs = _unary("abs", "The absolute value")
acos = _unary("acos", "The inverse cosine")
asin = _unary("asin", "The inverse sine")
atan = _unary("atan", "The inverse tangent")
ceil = _unary("ceil", "The nearest whole number that is not smaller")
cos = _unary("cos", "The cosine")
exp = _unary("exp", "The exponential")
floor = _unary("floor", "The nearest whole number that is not larger")
log = _unary("log", "The natural logarithm")
logsigmoid = _unary("logsigmoid", "`log(sigmoid(x))`")
reciprocal = _unary("reciprocal", "`1 / x`")
relu = _unary("relu", "`max(x, 0)`")
round = _unary("round", "The nearest whole number, or the even one of two")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`")
sin = _unary("sin", "The sine")
softplus = _unary("softplus", "`log(1 + exp(x))`")
softsign = _unary("softsign", "`x / (1 + |x|)`")
sqrt = _unary("sqrt", "The square root")
square = _unary("square", "`x * x`")
tanh = _unary("tanh", "The hyperbolic tangent")
tanh_shrink = _unary("tanh_shrink", "`x - tanh(x)`")


def log1p(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """`log(1 + x)`, accurate for small x."""
    return apply("log1p", name, out, X=x)


def erf(x: Variable) -> Variable:
    """The error function."""
    return apply("erf", X=x)


def sign(x: Any) -> Variable:
    """-1, 0 or 1 for each element of a variable or an array."""
    if isinstance(x, np.ndarray):
        from refluid.fluid import layers

        x = layers.assign(x)
    return apply("sign", X=x)


def pow(x: Variable, factor: float | Variable = 1.0, name: str | None = None) -> Variable:
    """`x ** factor`."""
    freeze_variables(factor)
    return apply("pow", name, X=x, factor=factor)


def gelu(x: Variable, approximate: bool = False) -> Variable:
    """x times the normal distribution function of x; with `approximate`, its fit by a tanh."""
    return apply("gelu", X=x, approximate=approximate)


def elu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    """x where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return apply("elu", name, X=x, alpha=alpha)


def selu(
    x: Variable, scale: float | None = None, alpha: float | None = None, name: str | None = None
) -> Variable:
    """`scale * elu(x, alpha)`. The defaults keep a mean of 0 and a variance of 1."""
    return apply("selu", name, X=x, scale=scale, alpha=alpha)


def leaky_relu(x: Variable, alpha: float = 0.02, name: str | None = None) -> Variable:
    """`max(x, alpha * x)`."""
    return apply("leaky_relu", name, X=x, alpha=alpha)


def relu6(x: Variable, threshold: float = 6.0, name: str | None = None) -> Variable:
    """x kept between 0 and `threshold`."""
    return apply("relu6", name, X=x, threshold=threshold)


def brelu(
    x: Variable, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None
) -> Variable:
    """x kept between `t_min` and `t_max`."""
    return apply("brelu", name, X=x, t_min=t_min, t_max=t_max)


def soft_relu(x: Variable, threshold: float = 40.0, name: str | None = None) -> Variable:
    """`softplus` of x kept within `threshold` of zero."""
    return apply("soft_relu", name, X=x, threshold=threshold)


def thresholded_relu(x: Variable, threshold: float | None = None) -> Variable:
    """x where it is above `threshold` (by default 1), and zero elsewhere."""
    return apply("thresholded_relu", X=x, threshold=threshold)


def hard_shrink(x: Variable, threshold: float | None = None) -> Variable:
    """Zero where x is within `threshold` (by default 0.5) of zero, and x elsewhere."""
    return apply("hard_shrink", X=x, threshold=threshold)


def softshrink(x: Variable, alpha: float | None = None) -> Variable:
    """x moved towards zero by at most `alpha` (by default 0.5)."""
    return apply("softshrink", None, None, X=x, **{"lambda": alpha})


def hard_sigmoid(
    x: Variable, slope: float = 0.2, offset: float = 0.5, name: str | None = None
) -> Variable:
    """`slope * x + offset`, kept between 0 and 1."""
    return apply("hard_sigmoid", name, X=x, slope=slope, offset=offset)


def hard_swish(
    x: Variable,
    threshold: float = 6.0,
    scale: float = 6.0,
    offset: float = 3.0,
    name: str | None = None,
) -> Variable:
    """`x * relu6(x + offset, threshold) / scale`."""
    return apply("hard_swish", name, X=x, threshold=threshold, scale=scale, offset=offset)


def swish(x: Variable, beta: float = 1.0, name: str | None = None) -> Variable:
    """`x * sigmoid(beta * x)`."""
    return apply("swish", name, X=x, beta=beta)


def mish(x: Variable, threshold: float = 20, name: str | None = None) -> Variable:
    """`x * tanh(softplus(x))`. Past `threshold`, softplus is taken as its asymptote."""
    if threshold <= 0:
        raise AssertionError(f"mish: threshold is {threshold}, but must be positive")
    return apply("mish", name, X=x, threshold=threshold)


def stanh(
    x: Variable, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None
) -> Variable:
    """`scale_b * tanh(scale_a * x)`."""
    return apply("stanh", name, X=x, scale_a=scale_a, scale_b=scale_b)


def called(name: str | None) -> Variable | None:
    """The output of one of the few layers whose `name` is the whole name of the result."""
    return None if name is None else LayerHelper("", name=name).create_variable(name=name)


def clip(x: Variable, min: float, max: float, name: str | None = None) -> Variable:
    """x kept between `min` and `max`."""
    return apply("clip", name, called(name), X=x, min=min, max=max)


def clamp(
    input: Variable,
    min: float | Variable | None = None,
    max: float | Variable | None = None,
    output: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`clip`, with bounds that may be variables, and of which one may be left out."""
    if min is None and max is None:
        raise AssertionError("clamp needs min, max or both")
    freeze_variables(min, max)
    return LayerHelper("clamp", name=name).apply("clip", out=output, X=input, min=min, max=max)


def clip_by_norm(x: Variable, max_norm: float, name: str | None = None) -> Variable:
    """x, scaled down if its Euclidean norm is above `max_norm`."""
    return apply("clip_by_norm", name, called(name), X=x, max_norm=max_norm)

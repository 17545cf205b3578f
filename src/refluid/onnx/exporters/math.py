"""Activations, elementwise arithmetic, reductions and products."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from refluid.ir import need
from refluid.onnx.graph import Term, ox
from refluid.onnx.table import EXPORTERS, export_each, exports
from refluid.ops.math.mul import FC_PADDING
from refluid.values import Spec

_SAME_NAME = (
    "abs acos asin atan ceil cos erf floor log reciprocal relu round sigmoid sign sin "
    "softplus softsign sqrt tanh"
)


def activated(name: str, x: Term) -> Term:
    """One of the activations that ONNX has under the same name, or none."""
    return x if name in ("", "identity") else getattr(ox, name.capitalize())(x)


def _in_floats(function: Callable[[Term], Term], x: Term) -> Term:
    return function(x) if x.dtype.kind == "f" else function(x.cast(np.float64)).cast(x.dtype)


def _gelu(op: Any, x: Term) -> Term:
    if op.approximate:
        return (ox.Tanh((x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi)) + 1) * x * 0.5
    return x * (ox.Erf(x / math.sqrt(2)) + 1) * 0.5


def _mish(op: Any, x: Term) -> Term:
    soft = ox.Softplus(x)
    if op.threshold > 0:
        soft = soft.where(x <= op.threshold, x).where(x >= -op.threshold, ox.Exp(x))
    return x * ox.Tanh(soft)


export_each(
    {
        _SAME_NAME: lambda op, x: activated(op.type, x),
        "brelu": lambda op, x: x.clip(op.t_min, op.t_max),
        "elu": lambda op, x: ox.Elu(x, alpha=op.alpha),
        "exp": lambda op, x: _in_floats(ox.Exp, x),
        "gelu": _gelu,
        "hard_shrink": lambda op, x: x.where(ox.Abs(x) > op.threshold),
        "hard_sigmoid": lambda op, x: ox.HardSigmoid(x, alpha=op.slope, beta=op.offset),
        "hard_swish": lambda op, x: (x + op.offset).clip(0, op.threshold) * x / op.scale,
        "increment": lambda op, x: x + op.step,
        "leaky_relu": lambda op, x: (
            ox.LeakyRelu(x, alpha=op.alpha) if op.alpha <= 1 else x.at_least(x * op.alpha)
        ),
        "log1p": lambda op, x: ox.Log(x + 1),
        "logical_not": lambda op, x: ~x,
        "logsigmoid": lambda op, x: -ox.Softplus(-x),
        "log_softmax": lambda op, x: ox.LogSoftmax(x, axis=op.axis),
        "mish": _mish,
        "relu6": lambda op, x: x.clip(0, op.threshold),
        "rsqrt": lambda op, x: 1 / ox.Sqrt(x),
        "selu": lambda op, x: ox.Selu(x, alpha=op.alpha, gamma=op.scale),
        "soft_relu": lambda op, x: ox.Softplus(x.clip(-op.threshold, op.threshold)),
        "softshrink": lambda op, x: x - x.clip(-op.attrs["lambda"], op.attrs["lambda"]),
        "square": lambda op, x: x * x,
        "stanh": lambda op, x: ox.Tanh(x * op.scale_a) * op.scale_b,
        "swish silu": lambda op, x: ox.Sigmoid(x * op.beta) * x,
        "tanh_shrink": lambda op, x: x - ox.Tanh(x),
        "thresholded_relu": lambda op, x: x.where(x > op.threshold),
    }
)
exports("clip", computed=["min", "max"])(lambda op, x: x.clip(op.min, op.max))
exports("pow", computed=["factor"])(lambda op, x: _in_floats(lambda v: v ** x.like(op.factor), x))


@exports("scale", computed=["scale"])
def _scale(op: Any, x: Term) -> Term:
    if not op.bias:
        return x if op.scale == 1 else x * op.scale
    return x * op.scale + op.bias if op.bias_after_scale else (x + op.bias) * op.scale


def _equal(x: Term, y: Term) -> Term:
    return x.equals(y) | (ox.Abs(x - y) < 1e-8) if x.dtype.kind == "f" else x.equals(y)


def _remainder(x: Term, y: Term) -> Term:
    """With the sign of y for floats, and that of x for integers."""
    if x.dtype.kind != "f":
        return x - x / y * y
    rest = ox.Mod(x, y, fmod=1)
    return (rest + y).where(ox.Sign(rest) * y < 0, rest)


def _whole_quotient(x: Term, y: Term) -> Term:
    quotient = x / y
    return ox.Sign(quotient) * ox.Floor(ox.Abs(quotient)) if x.dtype.kind == "f" else quotient


_BINARY: dict[str, Callable[[Term, Term], Term]] = {
    "elementwise_add": operator.add,
    "elementwise_sub": operator.sub,
    "elementwise_mul": operator.mul,
    "elementwise_div": operator.truediv,
    "elementwise_pow": operator.pow,
    "elementwise_max": ox.Max,
    "elementwise_min": ox.Min,
    "elementwise_mod": _remainder,
    "elementwise_floordiv": _whole_quotient,
    "minus": operator.sub,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
    "equal": _equal,
    "not_equal": lambda x, y: ~_equal(x, y),
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
}


def aligned_to_axis(x: Term, ndim: int, axis: int) -> Term:
    """x with its first axis at `axis` of `ndim`, when broadcast from the right."""
    if axis == -1 or x.ndim == ndim:
        return x
    return x.squeeze(*range(ndim - axis, x.ndim)).unsqueeze(*range(x.ndim, ndim - axis))


@exports(*_BINARY)
def _elementwise(op: Any, x: Term, y: Term) -> Term:
    ndim = max(x.ndim, y.ndim)
    axis = op.stored_attrs["axis"]  # as Fluid reads it: ONNX cannot choose at run time
    return _BINARY[op.type](aligned_to_axis(x, ndim, axis), aligned_to_axis(y, ndim, axis))


@exports("fused_elemwise_activation")
def _fused(op: Any, x: Term, y: Term) -> dict[str, Term]:
    unary = EXPORTERS[op.unary.type].function
    if op.unary_last:
        inner = _elementwise(op.binary, x, y)
        return {"Out": unary(op.unary, inner), "IntermediateOut": inner}
    inner = unary(op.unary, y).known_as(y.spec)
    return {"Out": _elementwise(op.binary, x, inner), "IntermediateOut": inner}


def never_scalar(x: Term, spec: Spec) -> Term:
    """Where ONNX leaves no axis, Fluid leaves one of size 1."""
    return x.reshape(1) if spec.shape == (1,) else x


_REDUCTIONS = {
    "reduce_sum": "Sum",
    "reduce_mean": "Mean",
    "reduce_max": "Max",
    "reduce_min": "Min",
    "reduce_prod": "Prod",
    "reduce_all": "Min",
    "reduce_any": "Max",
    "frobenius_norm": "L2",
}


@exports(*_REDUCTIONS)
def _reduce(op: Any, x: Term, out_spec: Spec) -> Term:
    terms = x.cast(np.int32 if x.dtype == bool else out_spec.dtype)
    reduced = terms.reduce(_REDUCTIONS[op.type], *op.axes(x.ndim), keep=op.keep_dim)
    return never_scalar(reduced > 0 if x.dtype == bool else reduced, out_spec)


@exports("mul")
def _mul(op: Any, x: Term, y: Term) -> Term:
    i, j = op.x_num_col_dims, op.y_num_col_dims
    if i == x.ndim - 1 and y.ndim == 2:
        return x @ y
    product = ox.Flatten(x, axis=i) @ (y if y.ndim == 2 else ox.Flatten(y, axis=j))
    return product.reshape(x.sizes(0, i), y.sizes(j))


@exports("fc")
def _fc(op: Any, input: Term, w: Term, bias: Term | None) -> Term:
    if op.padding_weights:
        w = w.cut(0, -FC_PADDING).cut(0, -FC_PADDING, axis=1)
    product = _mul(op.product, input, w)
    return activated(op.activation_type, product + bias.reshape(-1) if bias else product)


def _matrices(x: Term, transposed: bool, new_axis: int) -> Term:
    ndim, x = max(x.ndim, 2), x.unsqueeze(new_axis) if x.ndim == 1 else x
    return x.transpose(*range(ndim - 2), ndim - 1, ndim - 2) if transposed else x


@exports("matmul", "bmm")
def _matmul(op: Any, x: Term, y: Term, out_spec: Spec) -> Term:
    need(op.head_number == 1, "ONNX has no product by heads")
    if op.pairs_up(x.shape, y.shape):
        y = y.reshape(*map(x.size, range(x.ndim - 2)), y.sizes(y.ndim - 2))
    product = _matrices(x, op.transpose_X, 0) @ _matrices(y, op.transpose_Y, 1)
    sides = (-2, x, op.transpose_X), (-1, y, op.transpose_Y)
    added = [a for a, of, flipped in sides if of.shape == (1,) or (of.ndim == 1 and not flipped)]
    scaled = product if op.alpha == 1 else product * op.alpha
    return never_scalar(scaled.squeeze(*added), out_spec)


exports("matmul_v2")(lambda op, x, y, out_spec: _matmul(op.for_ranks(x, y), x, y, out_spec))


@exports("cos_sim")
def _cos_sim(op: Any, x: Term, y: Term) -> Term:
    def row_sums(rows: Term) -> Term:
        return ox.Flatten(rows).reduce("Sum", 1, keep=True)

    x_norm, y_norm = (ox.Sqrt(row_sums(each * each).at_least(op.FLOOR)) for each in (x, y))
    return row_sums(x * y) / (x_norm * y_norm)


@exports("sum")
def _sum(op: Any, x: list[Term]) -> Term:
    return reduce(operator.add, [each for each in x if each.shape != (0,)] or x[:1])


export_each(
    {
        "addmm": lambda op, input, x, y: x @ y * op.Alpha + input * op.Beta,
        "cumsum": lambda op, x: ox.CumSum(x, op.axis, exclusive=op.exclusive, reverse=op.reverse),
        "dot": lambda op, x, y: (x * y).reduce("Sum", x.ndim - 1, keep=True),
        "mean": lambda op, x: x.reduce("Mean").reshape(1),
    }
)

"""NumPy's ufuncs as functions of expressions."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from refluid.compiler.fusion.statements import Expr, constant
from refluid.compiler.unsupported import require

_LARGEST_UNROLLED = 8  # whole exponent


def as_float(x: Expr) -> Expr:
    return Expr("float", x) if x.is_bool else x


def _on_floats(op: str) -> Callable[..., Expr]:
    return lambda *operands: Expr(op, *map(as_float, operands))


def _on_booleans(op: str) -> Callable[..., Expr]:
    def logic(*operands: Expr) -> Expr:
        require(all(x.is_bool for x in operands), "it takes numbers for booleans")
        return Expr(op, *operands)

    return logic


_less, _less_equal, _multiply, _divide = map(
    _on_floats, ["less", "less_equal", "multiply", "divide"]
)


def _extreme(a: Expr, b: Expr, is_beyond: Callable[[Expr, Expr], Expr]) -> Expr:
    """b if it is beyond a, and otherwise a. NaN wins, as in NumPy."""
    a, b = map(as_float, (b, a) if a.op == "constant" else (a, b))
    take_b = is_beyond(b, a)
    if b.op != "constant" or math.isnan(b.source):
        take_b = Expr("or", take_b, Expr("not_equal", b, b))
    return Expr("where", take_b, b, a)


def _sign(x: Expr) -> Expr:
    x, zero = as_float(x), constant(0)
    return Expr(
        "where", _less(zero, x), constant(1), Expr("where", _less(x, zero), constant(-1), x)
    )


def _power(x: Expr, y: Expr) -> Expr:
    x, exponent = as_float(x), y.source if y.op == "constant" else math.nan
    if abs(exponent) == 0.5:
        power = Expr("sqrt", x)
    elif exponent.is_integer() and 0 < abs(exponent) <= _LARGEST_UNROLLED:
        power = reduce(_multiply, [x] * int(abs(exponent) - 1), Expr("copy", x))
    else:
        return Expr("power", x, as_float(y))
    return power if exponent > 0 else _divide(constant(1), power)


_PRIMITIVES = """
    add subtract multiply divide negative absolute sqrt floor ceil rint trunc
    exp expm1 log log1p tanh sin cos arcsin arccos arctan less less_equal equal not_equal
"""

UFUNCS: dict[np.ufunc, Callable[..., Expr]] = {
    **{getattr(np, name): _on_floats(name) for name in _PRIMITIVES.split()},
    **{getattr(np, f"logical_{op}"): _on_booleans(op) for op in ("and", "or", "xor", "not")},
    **{getattr(np, f"bitwise_{op}"): _on_booleans(op) for op in ("and", "or", "xor", "not")},
    np.greater: lambda a, b: _less(b, a),
    np.greater_equal: lambda a, b: _less_equal(b, a),
    np.maximum: lambda a, b: _extreme(a, b, lambda x, y: _less(y, x)),
    np.minimum: lambda a, b: _extreme(a, b, _less),
    np.power: _power,
    np.reciprocal: lambda x: _divide(constant(1), x),
    np.sign: _sign,
    np.square: lambda x: _multiply(x, x),
}

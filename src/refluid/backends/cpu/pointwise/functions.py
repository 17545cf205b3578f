"""exp, log and their kin on vectors, good to a few units in the last place. NaN stays NaN."""

import math
from collections.abc import Sequence

from refluid.backends.cpu.pointwise.vectors import FLOATS, INTS, Vector

_LN2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = (
    1.5 * 2**23 + 126
)  # adding this leaves, in the lowest bits, the exponent field of 2^n / 2
_SQRT_HALF_BITS, _SMALLEST_NORMAL = 0x3F3504F3, 2.0**-126

# A minimax fit of -log(erfc(x)) / x from 0 to 4, weighted so that erf is within 4e-8 of itself.
_ERF = (1.12837921, 0.636616492, 0.102814442, -0.0193218029, 2.05834745e-4, 1.25166324e-3)
_ERF_TOP = (-3.80971905e-4, 4.07040993e-5)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    *lower, highest = coefficients
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def _reduced(x: Vector, low: float, high: float) -> tuple[Vector, Vector]:
    """(h, a small r) such that exp(x) = 2 h exp(r), with x first held within low..high.

    The power of two is halved so that it is finite wherever the result is.
    """
    x = (x < low).where(low, x)
    x = (x > high).where(high, x)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    n = rounded - _ROUNDER
    half = (rounded.converted("bitcast", INTS) << 23).converted("bitcast", FLOATS)
    return half, x - n * _LN2_HIGH - n * _LN2_LOW


def exp(x: Vector) -> Vector:
    """It is 0 below -87, where the true value is under 2e-38."""
    half, r = _reduced(x, -87.3, 89.0)
    return half * _polynomial(r, [2 / math.factorial(k) for k in range(8)])


def expm1(x: Vector) -> Vector:
    half, r = _reduced(x, -30.0, 89.0)
    small = r * _polynomial(r, [1 / math.factorial(k) for k in range(1, 8)])
    return (half * small + (half - 0.5)) * 2


def tanh(x: Vector) -> Vector:
    """By Pade's exp(r) = (even + odd) / (even - odd), whose division this needs anyway."""
    half, r = _reduced(x + x, -20.0, 20.0)
    square = r * r
    even, odd = square * 12 + 120, r * (square + 60)
    less, more = half - 0.5, half + 0.5  # in this form, nothing cancels near zero
    return (less * even + more * odd) / (more * even + less * odd)


def log(x: Vector) -> Vector:
    is_tiny = x < _SMALLEST_NORMAL
    bits = is_tiny.where(x * 2.0**23, x).converted("bitcast", INTS)
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    mantissa = (bits - (exponent << 23)).converted("bitcast", FLOATS)
    n = exponent.converted("sitofp", FLOATS) - is_tiny.where(23, 0)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    edge = (x < 0).where(math.nan, (x < 1).where(-math.inf, x))
    return ((x > 0) & (x < math.inf)).where(n * _LN2_HIGH + (n * _LN2_LOW + series), edge)


def log1p(x: Vector) -> Vector:
    u = x + 1
    rounding = (x - (u - 1)) / u
    return log(u) + ((u > 0) & (u < math.inf)).where(rounding, 0)


def erf(x: Vector) -> Vector:
    size = x.intrinsic("fabs")
    size = (size > 4).where(4, size)
    fit = _polynomial(size, [-coefficient for coefficient in (*_ERF, *_ERF_TOP)])
    return expm1(size * fit).intrinsic("copysign", x)


FUNCTIONS = {function.__name__: function for function in (exp, expm1, tanh, log, log1p, erf)}

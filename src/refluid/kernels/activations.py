"""exp, sigmoid, tanh and relu on vectors, good to a few units in the last place. NaN stays NaN."""

import math

from refluid.kernels.jit import helper, inlined
from refluid.kernels.simd import Vector, Vectors, low_bits_as_exponent, splat, where_greater

IDENTITY, SIGMOID, TANH, RELU = range(4)
CODES = {"": IDENTITY, "identity": IDENTITY, "sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 127  # adding this leaves a whole number, biased, in the lowest bits


@inlined
def _exp_parts(x: Vector, limit: float) -> tuple[Vector, Vector]:
    """(2^n, p) such that exp(x) = 2^n (1 + p), with x first held within -limit..limit + 1."""
    low, high = splat(-limit), splat(limit) + 1
    x = where_greater(low, x, low, x)
    x = where_greater(x, high, high, x)
    rounded = x * _LOG2_E + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    square = r * r
    tail = (1 / 2 + r * (1 / 6)) + square * (1 / 24 + r * (1 / 120) + square * (1 / 720))
    return low_bits_as_exponent(rounded), r + square * tail


@inlined
def exp(x: Vector) -> Vector:
    """e to the x. It is 0 below -87.7 and infinite above 88.4."""
    power, rest = _exp_parts(x, 88.0)
    return power * (1 + rest)


@inlined
def activated(code: int, x: Vector) -> Vector:
    """The activation with this code, of x."""
    if code == SIGMOID:
        return 1 / (1 + exp(0 - x))
    if code == TANH:
        power, rest = _exp_parts(x + x, 20.0)
        less_one = power * rest + (power - 1)  # exp(2x) - 1, with its digits kept near zero
        return less_one / (less_one + 2)
    return where_greater(0, x, 0, x) if code == RELU else x


@inlined
def slope(code: int, y: Vector) -> Vector:
    """The derivative of an activation, at the point where it gave y."""
    if code == SIGMOID:
        return y * (1 - y)
    if code == TANH:
        return 1 - y * y
    return where_greater(y, 0, 1, 0) if code == RELU else splat(1)


@helper
def activate(code: int, block: Vectors, count: int) -> None:
    """Apply an activation to `count` vectors in place."""
    for i in range(count):
        block[i] = activated(code, block[i])

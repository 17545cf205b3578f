"""exp, sigmoid, tanh and relu on vectors, good to a few units in the last place. NaN stays NaN."""

import math

from refluid.backends.cpu.jit import inlined
from refluid.backends.cpu.simd import Vector, low_bits_as_exponent, splat, where_greater

IDENTITY, SIGMOID, TANH, RELU = range(4)
CODES = {"": IDENTITY, "identity": IDENTITY, "sigmoid": SIGMOID, "tanh": TANH, "relu": RELU}

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 355 / 512  # so few bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23 + 127  # adding this leaves a whole number, biased, in the lowest bits


@inlined
def _reduced(x: Vector, low: float, high: float) -> tuple[Vector, Vector]:
    """(2^n, a small r) such that exp(x) = 2^n exp(r), with x first held within low..high."""
    x = where_greater(low, x, low, x)
    x = where_greater(x, high, high, x)
    rounded = x * _LOG2_E + _ROUNDER
    n = rounded - _ROUNDER
    return low_bits_as_exponent(rounded), x - n * _LN2_HIGH - n * _LN2_LOW


@inlined
def exp(x: Vector) -> Vector:
    """e to the x. It is 0 below -87.7 and infinite above 88.4."""
    power, r = _reduced(x, -88.0, 89.0)
    square = r * r
    tail = (1 / 2 + r * (1 / 6)) + square * (1 / 24 + r * (1 / 120) + square * (1 / 720))
    return power * (1 + (r + square * tail))


@inlined
def _pade(r: Vector) -> tuple[Vector, Vector]:
    """exp(r) is (even + odd) / (even - odd). That division is free to whoever divides anyway."""
    square = r * r
    return square * 12 + 120, r * (square + 60)


@inlined
def _activated(code: int, x: Vector, low: float, high: float) -> Vector:
    """The activation with this code. A sigmoid's input is clamped to low..high."""
    if code == SIGMOID:
        power, r = _reduced(x, low, high)
        even, odd = _pade(r)
        above = power * (even + odd)
        return above / (above + (even - odd))
    if code == TANH:
        power, r = _reduced(x + x, -20.0, 20.0)
        even, odd = _pade(r)
        less, more = power - 1, power + 1  # in this form, nothing cancels near zero
        return (less * even + more * odd) / (more * even + less * odd)
    return where_greater(0, x, 0, x) if code == RELU else x


@inlined
def activated(code: int, x: Vector) -> Vector:
    """The activation with this code, of x."""
    return _activated(code, x, -88.0, 20.0)


@inlined
def gate_activated(code: int, x: Vector) -> Vector:
    """`activated` inside a recurrence, where Fluid clamps a sigmoid's input."""
    return _activated(code, x, -40.0, 13.0)


@inlined
def derivative(code: int, y: Vector) -> Vector:
    """The derivative of an activation, at the point where it gave y."""
    if code == SIGMOID:
        return y * (1 - y)
    if code == TANH:
        return 1 - y * y
    return where_greater(y, 0, 1, 0) if code == RELU else splat(1)

"""The functions that NumPy lacks, on arrays."""

import math
from functools import cache, singledispatch

import numpy as np

from refluid.values import Array

_POINTS_PER_UNIT = 64
_FLAT_FROM = 6  # erf(6) rounds to 1 in float64


def logistic(x: Array) -> Array:
    """`1 / (1 + exp(-x))`, in one buffer."""
    out = np.negative(x)
    np.exp(out, out=out)
    out += 1
    return np.reciprocal(out, out=out)


def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`, without overflow."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@singledispatch  # the pointwise IR has an erf of its own
def erf(x: Array) -> Array:
    """The error function to the last digits, by its Taylor series at the nearest grid point."""
    size = np.minimum(np.abs(x), _FLAT_FROM)
    nearest = np.rint(np.fmax(size, 0) * _POINTS_PER_UNIT)  # fmax keeps NaN out of the index
    step, index = size - nearest / _POINTS_PER_UNIT, nearest.astype(np.intp)
    highest, *lower = np.asarray(_erf_series(x.dtype), like=x)[::-1]
    out = highest.take(index)
    for coefficients in lower:
        out *= step
        out += coefficients.take(index)
    return np.copysign(out, x, out=out)


@cache
def _erf_series(dtype: np.dtype) -> Array:
    """Row n holds, for each grid point, the nth derivative over n factorial."""
    grid = np.arange(_FLAT_FROM * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    rows = [np.array([math.erf(point) for point in grid]), np.exp(-grid * grid) * 2 / math.pi**0.5]
    for n in range(6 if dtype == np.float64 else 2):  # from the equation y'' = -2 x y'
        rows.append(-2 * (grid * rows[-1] + n * rows[-2] / (n + 1)) / (n + 2))
    return np.array(rows, dtype)

"""The symmetric grid of integers that stands for the numbers from -scale to scale."""

import numpy as np

from refluid.ops import axis_of, fits, need, size
from refluid.values import Array, Spec

# Values of `round_type`. Paddle 2 added it, and writes one of the last two.
FLUID_ROUNDING, FULL_RANGE, TIES_AWAY = -1, 0, 1
TINY_SCALE, SCALE_OFFSET = 1e-30, 1e-6


def highest_level(bits: int) -> int:
    """The integer that stands for the scale: 127 for 8 bits."""
    need(1 <= bits <= 16, f"the number of bits is {bits}, but must be from 1 to 16")
    return (1 << bits - 1) - 1


def nonzero(scale: Array) -> Array:
    """A scale that can be divided by. That of a tensor of zeros cannot."""
    return np.where(scale <= TINY_SCALE, scale + SCALE_OFFSET, scale)


def abs_max(x: Array, axis: int | None = None) -> Array:
    """A vector of the largest magnitude, of all of x or at each place along an axis."""
    rows = x[None] if axis is None else np.moveaxis(x, axis, 0)
    if not x.size:
        return np.zeros_like(x, shape=len(rows))
    return np.abs(rows).max(tuple(range(1, rows.ndim)))


def along(scale: Array, ndim: int, axis: int | None) -> Array:
    """A vector of scales, shaped to broadcast along an axis."""
    return scale.reshape(-1, *[1] * (0 if axis is None else ndim - axis % ndim - 1))


def need_scales(slot: str, scale: Spec, x: Spec, axis: int | None = None) -> None:
    """Refuse anything but one scale, or with an axis one for each place along it."""
    count = 1 if axis is None else x.shape[axis_of(axis, x.ndim)]
    found = size(scale.shape)
    need(fits(found, count), f"{slot} holds {found} scales, but must hold {count}")


def to_levels(x: Array, scale: Array, bits: int, round_type: int = FLUID_ROUNDING) -> Array:
    """The nearest integer of the grid, as a float."""
    top = highest_level(bits)
    factor = top * (1 / nonzero(scale))
    if round_type == FULL_RANGE:
        return np.clip(np.rint(factor * x), -top - 1, top)
    exact = factor * np.minimum(np.maximum(x, -scale), scale)
    if round_type == TIES_AWAY:
        return np.sign(exact) * np.floor(np.abs(exact) + 0.5)
    return np.rint(exact)

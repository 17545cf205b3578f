"""Weighted sums of pixels in which a weight is a row's weight times a column's.

Every RoI operator is such a sum, or a maximum over its terms. They differ only in their taps.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from refluid.values import Array, Level


class Taps(NamedTuple):
    """Along one axis of an image, what each result reads. The last axis of both lists the taps.

    The pixels are always inside the image. A tap that is not needed has the weight 0.
    """

    pixels: Array
    weights: Array

    def at(self, index: object) -> "Taps":
        return Taps(self.pixels[index], self.weights[index])  # type: ignore[call-overload]


def rounded(values: Array) -> Array:
    """To whole numbers, with halves away from zero."""
    return np.trunc(values.astype(np.float64) + np.copysign(0.5, values)).astype(values.dtype)


def interpolating(places: Array, shares: Array, size: int, derivative: bool = False) -> Taps:
    """Linear samples at `places` [..., sample], added up in these shares. The border extends."""
    places = np.where(shares != 0, places, 0).clip(0, size - 1)
    low = np.floor(places)
    part = places - low
    weights = [-shares, shares] if derivative else [(1 - part) * shares, part * shares]
    pixels = np.concatenate([low, np.ceil(places)], -1).astype(np.int64)
    return Taps(pixels, np.concatenate(weights, -1).astype(places.dtype))


def averaging(starts: Array, ends: Array, size: int) -> Taps:
    """The mean of the pixels from each start up to its end, as far as they are in the image."""
    dtype, is_span = starts.dtype, starts < ends  # false for NaN
    starts, ends = (
        np.where(is_span, edge, 0).clip(0, size).astype(np.int64)[..., None]
        for edge in (starts, ends)
    )
    pixels = starts + np.arange(int((ends - starts).max(initial=0)))
    weights = (pixels < ends) / np.maximum(ends - starts, 1)
    return Taps(np.minimum(pixels, size - 1), weights.astype(dtype))


def _planes(shape: tuple[int, ...], images: Level) -> Array:
    """[RoI, channel, 1, 1]: where each channel of each RoI's image starts in the flat batch."""
    planes = images.owners[:, None] * shape[1] + np.arange(shape[1])
    return planes[..., None, None] * shape[2] * shape[3]


def _pairs(width: int, down: Taps, across: Taps) -> Iterator[tuple[Array, Array]]:
    """For each pair of taps, row by row: the place in the plane, and the weight."""
    down, across = down.at(np.s_[:, None, :, None]), across.at(np.s_[:, None, None])
    for i, j in product(range(down.pixels.shape[-1]), range(across.pixels.shape[-1])):
        place = down.pixels[..., i] * width + across.pixels[..., j]
        yield place, down.weights[..., i] * across.weights[..., j]


def pooled_shape(
    shape: tuple[int, ...], images: Level, down: Taps, across: Taps
) -> tuple[int, ...]:
    """[RoI, channel, row of bins, column of bins], for taps that are [RoI, bin, tap]."""
    return images.total, shape[1], down.weights.shape[1], across.weights.shape[1]


def pool(x: Array, images: Level, down: Taps, across: Taps) -> Array:
    """The sums, for every channel."""
    out = np.zeros_like(x, shape=pooled_shape(x.shape, images, down, across), order="C")
    flat, planes = x.ravel(), _planes(x.shape, images)
    for place, weight in _pairs(x.shape[3], down, across):
        out += np.where(weight != 0, flat[planes + place] * weight, 0)
    return out


def unpool(d_out: Array, shape: tuple[int, ...], images: Level, down: Taps, across: Taps) -> Array:
    """The adjoint of `pool`, for an X of this shape."""
    d_x, planes = np.zeros_like(d_out, shape=shape, order="C"), _planes(shape, images)
    for place, weight in _pairs(shape[3], down, across):
        terms = np.where(weight != 0, d_out * weight, 0)
        np.add.at(d_x.reshape(-1), (planes + place).ravel(), terms.ravel())
    return d_x


def max_pool(x: Array, images: Level, down: Taps, across: Taps) -> tuple[Array, Array]:
    """As `pool`, but the first maximum of the pixels that have a weight, and its place.

    A bin without pixels gives 0, and the place -1.
    """
    flat, planes = x.ravel(), _planes(x.shape, images)
    out = np.full_like(x, np.finfo(x.dtype).min, shape=pooled_shape(x.shape, images, down, across))
    argmax, is_empty = np.full_like(out, -1, np.int64), np.ones_like(out, bool)
    for place, weight in _pairs(x.shape[3], down, across):
        values = flat[planes + place]
        wins = (weight != 0) & (values > out)
        out, argmax = np.where(wins, values, out), np.where(wins, place, argmax)
        is_empty &= weight == 0
    return np.where(is_empty, 0, out), argmax


def max_unpool(d_out: Array, shape: tuple[int, ...], images: Level, argmax: Array) -> Array:
    """The gradient of `max_pool`."""
    d_x, found = np.zeros_like(d_out, shape=shape, order="C"), argmax >= 0
    places = _planes(shape, images) + argmax
    np.add.at(d_x.reshape(-1), places[found], d_out[found])
    return d_x

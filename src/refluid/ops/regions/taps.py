"""Weighted sums of pixels in which a weight is a row's weight times a column's.

Every RoI operator but `roi_pool` is such a sum. They differ in their taps along one axis.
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


def pairs(width: int, down: Taps, across: Taps) -> Iterator[tuple[Array, Array]]:
    """For each pair of taps, row by row: the place in the plane, and the weight."""
    for i, j in product(range(down.pixels.shape[-1]), range(across.pixels.shape[-1])):
        place = down.pixels[..., i] * width + across.pixels[..., j]
        yield place, down.weights[..., i] * across.weights[..., j]


def gather(x: Array, planes: Array, down: Taps, across: Taps) -> Array:
    """The sums. `planes` counts through X's images and channels, and broadcasts with the taps."""
    shape = np.broadcast_shapes(planes.shape, down.pixels.shape[:-1], across.pixels.shape[:-1])
    out, flat, starts = np.zeros_like(x, shape=shape), x.ravel(), planes * x.shape[2] * x.shape[3]
    for place, weight in pairs(x.shape[3], down, across):
        out += np.where(weight != 0, flat[starts + place] * weight, 0)
    return out


def scatter(d_out: Array, shape: tuple[int, ...], planes: Array, down: Taps, across: Taps) -> Array:
    """The adjoint of `gather`, for an X of this shape."""
    d_x, starts = np.zeros_like(d_out, shape=shape, order="C"), planes * shape[2] * shape[3]
    for place, weight in pairs(shape[3], down, across):
        terms = np.where(weight != 0, d_out * weight, 0)
        np.add.at(d_x.reshape(-1), (starts + place).ravel(), terms.ravel())
    return d_x


def planes_of(images: Level, channels: int) -> Array:
    """[RoI, channel, 1, 1]: every channel of each RoI's image."""
    return (images.owners[:, None] * channels + np.arange(channels))[..., None, None]


def _as_grid(down: Taps, across: Taps) -> tuple[Taps, Taps]:
    return down.at(np.s_[:, None, :, None]), across.at(np.s_[:, None, None])


def pool(x: Array, images: Level, down: Taps, across: Taps) -> Array:
    """[RoI, channel, row of bins, column of bins], from taps that are [RoI, bin, tap]."""
    return gather(x, planes_of(images, x.shape[1]), *_as_grid(down, across))


def unpool(d_out: Array, shape: tuple[int, ...], images: Level, down: Taps, across: Taps) -> Array:
    """The adjoint of `pool`."""
    return scatter(d_out, shape, planes_of(images, shape[1]), *_as_grid(down, across))


def max_pool(x: Array, images: Level, down: Taps, across: Taps) -> tuple[Array, Array]:
    """As `pool`, but the first maximum of the pixels that have a weight, and its place.

    A bin without pixels gives 0, and the place -1.
    """
    shape = (images.total, x.shape[1], down.pixels.shape[1], across.pixels.shape[1])
    flat, starts = x.ravel(), planes_of(images, x.shape[1]) * x.shape[2] * x.shape[3]
    out, argmax = np.full_like(x, np.finfo(x.dtype).min, shape=shape), np.full(shape, -1, np.int64)
    down, across = _as_grid(down, across)
    for place, weight in pairs(x.shape[3], down, across):
        values = flat[starts + place]
        wins = (weight != 0) & (values > out)
        out, argmax = np.where(wins, values, out), np.where(wins, place, argmax)
    return np.where(down.weights.any(-1) & across.weights.any(-1), out, 0), argmax


def max_unpool(d_out: Array, shape: tuple[int, ...], images: Level, argmax: Array) -> Array:
    """The gradient of `max_pool`."""
    d_x, found = np.zeros_like(d_out, shape=shape, order="C"), argmax >= 0
    places = planes_of(images, shape[1]) * shape[2] * shape[3] + argmax
    np.add.at(d_x.reshape(-1), places[found], d_out[found])
    return d_x

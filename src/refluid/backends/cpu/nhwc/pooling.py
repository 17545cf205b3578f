"""Each window's maximum or sum, and the maximum's gradient, a vector of channels at a time.

Images whose channels are first are turned round in the cache, LANES planes at a time.
"""

from typing import Annotated

import numpy as np
from numba import types
from numpy.typing import NDArray

from refluid.backends.cpu import pool
from refluid.backends.cpu.jit import Indices, Matrix, OutMatrix, Part, helper, kernel, portion
from refluid.backends.cpu.matrices import copy_columns, need_shape, scratch_buffer
from refluid.backends.cpu.nhwc.geometry import pixels_of
from refluid.backends.cpu.simd import (
    LANES,
    Vectors,
    load,
    maximum,
    splat,
    store,
    vectors,
    where_greater,
)
from refluid.values import Array

Edges = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]
"""For each window along an axis, its start and its end."""
_Size = Annotated[tuple[int, int], types.UniTuple(types.int64, 2)]

_COST = 16  # multiply-adds that take as long as one element of the image
_LOWEST = float(np.finfo(np.float32).min)


class Windows:
    """Over images of a size. An axis is the windows' (starts, ends)."""

    def __init__(self, size: tuple[int, ...], *axes: tuple[Indices, Indices]) -> None:
        lines, columns = (np.stack(a, 1).clip(0, n).astype(np.int64) for n, a in zip(size, axes))
        self._given, self._counts = (size, lines, columns), (len(lines), len(columns))

    def reduce_pixels(self, images: Array, is_max: bool) -> Array:
        """For [batch, line, column, channel]."""
        out = np.empty((len(images), *self._counts, images.shape[3]), np.float32)
        given = pixels_of(images), *self._given, is_max, pixels_of(out)
        pool.share(_reduce, images.size * _COST, *given)
        return out

    def reduce_planes(self, images: Array, is_max: bool) -> Array:
        """For [batch, channel, line, column]."""
        out = np.empty((*images.shape[:2], *self._counts), np.float32)
        given = _planes(images), *self._given, is_max, _planes(out)
        pool.share(_reduce_planes, 2 * images.size * _COST, *given)
        return out

    def route_planes(self, images: Array, d_out: Array) -> Array:
        """Add each of `d_out` at its window's first maximum."""
        d_images = np.empty(images.shape, np.float32)
        given = _planes(images), *self._given, _planes(d_out), _planes(d_images)
        pool.share(_route_planes, 3 * images.size * _COST, *given)
        return d_images


def _planes(images: Array) -> Matrix:
    return np.ascontiguousarray(images).reshape(images.shape[0] * images.shape[1], -1)


@kernel
def _reduce(
    image: Matrix,
    size: _Size,
    lines: Edges,
    columns: Edges,
    is_max: bool,
    out: OutMatrix,
    part: Part,
) -> None:
    (height, width), batch = size, len(out) // (len(lines) * len(columns))
    need_shape(image, batch * height * width, out.shape[1])
    for line in portion(batch * len(lines), part, 1):
        number, i = divmod(line, len(lines))
        top, bottom = number * height + lines[i, 0], number * height + lines[i, 1]
        for j in range(len(columns)):
            left, right = columns[j, 0], columns[j, 1]
            for c in range(0, image.shape[1], LANES):
                result = splat(_LOWEST if is_max else 0)
                for y in range(top, bottom):
                    for pixel in range(y * width + left, y * width + right):
                        value = load(image, pixel, c)
                        result = maximum(result, value) if is_max else result + value
                store(out, line * len(columns) + j, c, result)


@kernel
def _reduce_planes(
    planes: Matrix,
    size: _Size,
    lines: Edges,
    columns: Edges,
    is_max: bool,
    out: OutMatrix,
    part: Part,
) -> None:
    need_shape(planes, len(out), size[0] * size[1])
    need_shape(out, len(planes), len(lines) * len(columns))
    image, result = scratch_buffer(planes.shape[1], LANES), scratch_buffer(out.shape[1], LANES)
    image[:] = 0  # for the lanes that a last, short block leaves alone
    for first in portion(len(planes), part, LANES):
        own = out[first : first + LANES]
        copy_columns(planes[first : first + LANES].T, image)
        _reduce(image, size, lines, columns, is_max, result, pool.WHOLE)
        copy_columns(result[:, : len(own)].T, own)


@helper
def _route(
    image: Vectors, width: int, lines: Edges, columns: Edges, d_out: Vectors, d_image: Vectors
) -> None:
    """For one image of LANES channels."""
    for i in range(len(lines)):
        starts = range(lines[i, 0] * width, lines[i, 1] * width, width)
        for j in range(len(columns)):
            left, right = columns[j, 0], columns[j, 1]
            best, winner, tap = splat(-np.inf), splat(0), splat(0)
            for start in starts:
                for pixel in range(start + left, start + right):
                    value = image[pixel]
                    winner = where_greater(value, best, tap, winner)
                    best, tap = maximum(best, value), tap + 1
            gradient = d_out[i * len(columns) + j]
            for start in starts:
                for pixel in range(start + left, start + right):
                    d_image[pixel] += where_greater(1, winner * winner, gradient, 0)
                    winner -= 1


@kernel
def _route_planes(
    planes: Matrix,
    size: _Size,
    lines: Edges,
    columns: Edges,
    d_out: Matrix,
    d_planes: OutMatrix,
    part: Part,
) -> None:
    area, windows = size[0] * size[1], len(lines) * len(columns)
    need_shape(planes, len(d_planes), area)
    need_shape(d_planes, len(planes), area)
    need_shape(d_out, len(planes), windows)
    buffer = scratch_buffer(2 * area + windows, LANES)
    buffer[:] = 0
    image, d_image, d_result = buffer[:area], buffer[area : 2 * area], buffer[2 * area :]
    for first in portion(len(planes), part, LANES):
        own = d_planes[first : first + LANES]
        copy_columns(planes[first : first + LANES].T, image)
        copy_columns(d_out[first : first + LANES].T, d_result)
        sums = vectors(d_image, 0)
        for pixel in range(area):
            sums[pixel] = splat(0)
        _route(vectors(image, 0), size[1], lines, columns, vectors(d_result, 0), sums)
        copy_columns(d_image[:, : len(own)].T, own)

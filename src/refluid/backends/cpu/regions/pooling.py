"""Twins of the pooling functions in `ops.regions.taps`, which take a vector of channels at a time.

They see taps and never a box, so no box can lead them outside an image.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cpu import pool as threads
from refluid.backends.cpu.jit import Cube, Indices, Matrix, OutCube, OutMatrix, helper, kernel
from refluid.backends.cpu.simd import LANES, load, splat, store, where_greater
from refluid.ops.regions.taps import Taps, pooled_shape
from refluid.values import Array, Level

COST = 64  # multiply-adds that take as long as one element of the input or the output
LOWEST = np.finfo(np.float32).min


def pool(x: Array, images: Level, down: Taps, across: Taps) -> Array:
    out = np.empty(pooled_shape(x.shape, images, down, across), np.float32)
    _launch(_pool, x, images, down, across, out)
    return out


def unpool(d_out: Array, shape: tuple[int, ...], images: Level, down: Taps, across: Taps) -> Array:
    d_x = np.zeros(shape, np.float32)
    _launch(_unpool, d_x, images, down, across, d_out)
    return d_x


def max_pool(x: Array, images: Level, down: Taps, across: Taps) -> tuple[Array, Array]:
    """The places are found as floats, so a plane must have at most 2**24 pixels."""
    out, places = (np.empty(pooled_shape(x.shape, images, down, across), np.float32) for _ in "12")
    _launch(_max_pool, x, images, down, across, out, places)
    return out, places.astype(np.int64)


def max_unpool(d_out: Array, shape: tuple[int, ...], images: Level, argmax: Array) -> Array:
    if argmax.shape != d_out.shape or d_out.shape[:2] != (images.total, shape[1]):
        raise ValueError(f"the RoIs do not give {d_out.shape}")
    d_x = np.zeros(shape, np.float32)
    owners = images.owners.clip(0, shape[0] - 1)
    _route(_flat(d_out), owners, argmax.ravel(), _flat(d_x))
    return d_x


def _flat(array: Array) -> Array:
    return array.reshape(*array.shape[:2], array.shape[2] * array.shape[3])


def _launch(
    function: Callable[..., Any], x: Array, images: Level, down: Taps, across: Taps, *pooled: Array
) -> None:
    """Check the shapes, and give each thread some of the channels."""
    batch, channels, height, width = x.shape
    shape = pooled_shape(x.shape, images, down, across)
    counts = {len(part) for taps in (down, across) for part in taps}
    if images.count != batch or counts != {images.total} or any(p.shape != shape for p in pooled):
        raise ValueError(f"the RoIs and their taps do not fit {x.shape} and {pooled[0].shape}")
    rows, columns = down.pixels.clip(0, height - 1) * width, across.pixels.clip(0, width - 1)
    where = images.offsets, rows.ravel(), down.weights, columns.ravel(), across.weights
    arrays = [_flat(array) for array in (x, *pooled)]
    spans = threads.spans(channels, threads.shares((x.size + pooled[0].size) * COST), LANES)
    threads.run([partial(function, *where, *(a[:, span] for a in arrays)) for span in spans])


@helper
def _to_lanes(planes: Matrix, vectors: OutMatrix) -> None:
    """[channel, place] to [place, lane]."""
    for place in range(planes.shape[1]):
        for lane in range(len(planes)):
            vectors[place, lane] = planes[lane, place]


@helper
def _from_lanes(vectors: Matrix, planes: OutMatrix) -> None:
    for place in range(planes.shape[1]):
        for lane in range(len(planes)):
            planes[lane, place] = vectors[place, lane]


@kernel
def _pool(
    offsets: Indices,
    rows: Indices,
    down: Cube,
    columns: Indices,
    across: Cube,
    x: Cube,
    out: OutCube,
) -> None:
    (_, height, depth), (_, width, breadth) = down.shape, across.shape
    pixels = np.zeros((x.shape[2], LANES), np.float32)
    bins = np.empty((height * width, LANES), np.float32)
    for n in range(len(x)):
        for c in range(0, x.shape[1] if offsets[n] < offsets[n + 1] else 0, LANES):
            _to_lanes(x[n, c : c + LANES], pixels)
            for r in range(offsets[n], offsets[n + 1]):
                for i in range(height):
                    for j in range(width):
                        total = splat(0)
                        for a in range(depth):
                            row = rows[(r * height + i) * depth + a]
                            for b in range(breadth if down[r, i, a] else 0):
                                weight = down[r, i, a] * across[r, j, b]
                                if weight != 0:
                                    place = row + columns[(r * width + j) * breadth + b]
                                    total += load(pixels, place, 0) * weight
                        store(bins, i * width + j, 0, total)
                _from_lanes(bins, out[r, c : c + LANES])


@kernel
def _unpool(
    offsets: Indices,
    rows: Indices,
    down: Cube,
    columns: Indices,
    across: Cube,
    d_x: OutCube,
    d_out: Cube,
) -> None:
    (_, height, depth), (_, width, breadth) = down.shape, across.shape
    pixels = np.empty((d_x.shape[2], LANES), np.float32)
    bins = np.zeros((height * width, LANES), np.float32)
    for n in range(len(d_x)):
        for c in range(0, d_x.shape[1] if offsets[n] < offsets[n + 1] else 0, LANES):
            pixels.fill(0)
            for r in range(offsets[n], offsets[n + 1]):
                _to_lanes(d_out[r, c : c + LANES], bins)
                for i in range(height):
                    for j in range(width):
                        share = load(bins, i * width + j, 0)
                        for a in range(depth):
                            row = rows[(r * height + i) * depth + a]
                            for b in range(breadth if down[r, i, a] else 0):
                                weight = down[r, i, a] * across[r, j, b]
                                if weight != 0:
                                    place = row + columns[(r * width + j) * breadth + b]
                                    store(pixels, place, 0, load(pixels, place, 0) + share * weight)
            _from_lanes(pixels, d_x[n, c : c + LANES])


@kernel
def _max_pool(
    offsets: Indices,
    rows: Indices,
    down: Cube,
    columns: Indices,
    across: Cube,
    x: Cube,
    out: OutCube,
    argmax: OutCube,
) -> None:
    (_, height, depth), (_, width, breadth) = down.shape, across.shape
    pixels = np.zeros((x.shape[2], LANES), np.float32)
    bins = np.empty((height * width, LANES), np.float32)
    places = np.empty_like(bins)
    for n in range(len(x)):
        for c in range(0, x.shape[1] if offsets[n] < offsets[n + 1] else 0, LANES):
            _to_lanes(x[n, c : c + LANES], pixels)
            for r in range(offsets[n], offsets[n + 1]):
                for i in range(height):
                    for j in range(width):
                        best, found, is_empty = splat(LOWEST), splat(-1), True
                        for a in range(depth):
                            row = rows[(r * height + i) * depth + a]
                            for b in range(breadth if down[r, i, a] else 0):
                                if across[r, j, b]:
                                    place = row + columns[(r * width + j) * breadth + b]
                                    values, is_empty = load(pixels, place, 0), False
                                    found = where_greater(values, best, place, found)
                                    best = where_greater(values, best, values, best)
                        store(bins, i * width + j, 0, splat(0) if is_empty else best)
                        store(places, i * width + j, 0, found)
                _from_lanes(bins, out[r, c : c + LANES])
                _from_lanes(places, argmax[r, c : c + LANES])


@kernel
def _route(d_out: Cube, owners: Indices, argmax: Indices, d_x: OutCube) -> None:
    count, channels, bins = d_out.shape
    for c in range(channels):
        for r in range(count):
            for k in range(bins):
                place = argmax[(r * channels + c) * bins + k]
                if 0 <= place < d_x.shape[2]:
                    d_x[owners[r], c, place] += d_out[r, c, k]

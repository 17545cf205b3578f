"""Pooling of any rank. A window is a box, so it is reduced along one axis after another."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from refluid.ops import Op, Value, apply, constant, floats, ints, need, shapes_fit, size
from refluid.ops.nn.windows import (
    Shape,
    WindowAxis,
    channels_first,
    in_layout,
    join_shape,
    output_shape,
    split_shape,
    window_geometry,
)
from refluid.values import Array, Spec

LOWEST = float(np.finfo(np.float32).min)  # the maximum of a window that lies wholly in the padding


class Spans(NamedTuple):
    """The windows along one axis of `size`: window i is starts[i] to ends[i], both ascending."""

    starts: Array
    ends: Array
    size: int

    @classmethod
    def regular(cls, size: int, count: int, kernel: int, stride: int, before: int) -> "Spans":
        starts = np.arange(count) * stride - before
        return cls(starts.clip(0, size), (starts + kernel).clip(0, size), size)

    @classmethod
    def adaptive(cls, size: int, count: int) -> "Spans":
        edges = np.arange(count + 1) * size
        return cls(edges[:-1] // count, -(-edges[1:] // count), size)

    @property
    def lengths(self) -> Array:
        return self.ends - self.starts

    def transposed(self) -> "Spans":
        """For each place, the windows that hold it."""
        places = np.arange(self.size)
        first, end = (edges.searchsorted(places, "right") for edges in (self.ends, self.starts))
        return Spans(first, end, len(self.starts))

    def member(self, x: Array, axis: int, offset: int, otherwise: float) -> Array:
        """One element of every window."""
        part = x.take(self.starts + offset, axis, mode="clip")
        part[(slice(None),) * axis + (offset >= self.lengths,)] = otherwise
        return part


def _reduce(operation: np.ufunc, x: Array, boxes: Sequence[Spans], neutral: float) -> Array:
    if all(spans.lengths.tolist() == [spans.size] for spans in boxes):
        return operation.reduce(x, tuple(range(2, x.ndim)), keepdims=True, initial=neutral)
    for axis, spans in enumerate(boxes, 2):
        total = spans.member(x, axis, 0, neutral)
        for offset in range(1, spans.lengths.max()):
            operation(total, spans.member(x, axis, offset, neutral), out=total)
        x = total
    return x


def _maxima(x: Array, boxes: Sequence[Spans]) -> tuple[Array, Array]:
    """Each window's maximum, and the first place in its image that holds it, or -1."""
    sizes = x.shape[2:]
    places = np.broadcast_to(np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes), x.shape)
    for axis, spans in reversed(list(enumerate(boxes, 2))):
        best, winners = spans.member(x, axis, 0, LOWEST), spans.member(places, axis, 0, -1)
        for offset in range(1, spans.lengths.max()):
            rival = spans.member(x, axis, offset, LOWEST)
            winners = np.where(rival > best, spans.member(places, axis, offset, -1), winners)
            np.maximum(best, rival, out=best)
        x, places = best, winners
    return x, places


def _lines(x: Array) -> Array:
    """Each image as one line of elements."""
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _scatter(values: Array, places: Array, shape: Shape) -> Array:
    """Images of a shape, with each value added at its place in its own image, unless that is -1."""
    images, area = shape[0] * shape[1], math.prod(shape[2:])
    starts = np.arange(images).reshape(*shape[:2], *[1] * len(shape[2:])) * area
    total = np.zeros_like(values, shape=images * area + 1)
    np.add.at(total, np.where(places < 0, -1, places + starts).ravel(), values.ravel())
    return total[:-1].reshape(shape)


class Pooling(Op):
    """The maximum or the mean of boxes in images [batch, channel, ...], and its gradient."""

    pooling_type: str

    def check(self) -> None:
        need(self.pooling_type in ("max", "avg"), f"{self.pooling_type!r} is neither max nor avg")

    def divisor(self, boxes: Sequence[Spans], dtype: np.dtype) -> Array | int:
        return reduce(np.multiply.outer, [spans.lengths for spans in boxes]).clip(1).astype(dtype)

    def pool(self, x: Array, boxes: Sequence[Spans]) -> Array:
        if self.pooling_type == "max":
            return _reduce(np.maximum, x, boxes, LOWEST)
        return _reduce(np.add, x, boxes, 0) / self.divisor(boxes, x.dtype)

    def spread(self, x: Array, boxes: Sequence[Spans], d_out: Array) -> Array:
        if self.pooling_type == "max":
            return _scatter(d_out, _maxima(x, boxes)[1], x.shape)
        shares = d_out / self.divisor(boxes, x.dtype)
        # The last axis first: copying along it is slowest, and the array is still small.
        for axis, spans in reversed(list(enumerate(boxes, 2))):
            holders = spans.transposed()
            offsets = range(max(holders.lengths.max(), 1))
            shares = reduce(np.add, (holders.member(shares, axis, i, 0) for i in offsets))
        return shares


class pool2d(Pooling):
    """Pools windows of `ksize`. With `adaptive`, `ksize` is the size of the result instead."""

    outputs = {"Out": floats}
    ksize: list[int]
    strides: list[int] = [1, 1]
    paddings: list[int] = [0, 0]
    global_pooling: bool = False
    adaptive: bool = False
    exclusive: bool = True  # whether a mean leaves the padding out of its count
    ceil_mode: bool = False
    padding_algorithm: str = "EXPLICIT"
    data_format: str = "NCHW"

    def geometry(self, sizes: Shape) -> list[WindowAxis]:
        ones = [1] * len(sizes)
        geometry = window_geometry(
            sizes, self.ksize, self.strides, ones, self.paddings, self.padding_algorithm
        )
        return [a._replace(after=a.after + (a.stride - 1) * self.ceil_mode) for a in geometry]

    def counts(self, sizes: Shape) -> Shape:
        if self.global_pooling:
            return sizes if self.adaptive else (1,) * len(sizes)
        if self.adaptive:
            need(
                len(self.ksize) == len(sizes), f"ksize {self.ksize} must have {len(sizes)} numbers"
            )
            need(min(self.ksize) > 0, f"ksize {self.ksize} must be positive")
            return tuple(self.ksize)
        return output_shape(self.geometry(sizes))

    def boxes(self, sizes: Shape) -> list[Spans]:
        if self.global_pooling or self.adaptive:
            return list(map(Spans.adaptive, sizes, self.counts(sizes)))
        return [
            Spans.regular(a.size, a.output_size, a.kernel, a.stride, a.before)
            for a in self.geometry(sizes)
        ]

    def divisor(self, boxes: Sequence[Spans], dtype: np.dtype) -> Array | int:
        if self.exclusive or self.adaptive or self.global_pooling:
            return super().divisor(boxes, dtype)
        return math.prod(self.ksize)

    def infer(self, x: Spec) -> Spec:
        self.check()
        rank = len(type(self).strides) + 2
        need(x.ndim == rank, f"X must have rank {rank}, but has rank {x.ndim}")
        batch, channels, sizes = split_shape(x.shape, self.data_format)
        need(0 not in sizes, "the images are empty")
        return x.replace(join_shape(batch, channels, self.counts(sizes), self.data_format))

    def run(self, x: Array) -> Array:
        x = channels_first(x, self.data_format)
        return in_layout(self.pool(x, self.boxes(x.shape[2:])), self.data_format)

    def backward(self, x: Array, d_out: Array) -> Array:
        x, d_out = channels_first(x, self.data_format), channels_first(d_out, self.data_format)
        return in_layout(self.spread(x, self.boxes(x.shape[2:]), d_out), self.data_format)

    def grad(self, x: Value, d_out: Value) -> Value:
        return apply("unpool_like", X=d_out, Like=x, **self.attrs)


class unpool_like(pool2d):
    """The adjoint of pooling Like, applied to X. Like says where the maxima are."""

    inputs = {"X": floats, "Like": constant(floats)}
    linear, grad = "jointly", None  # type: ignore[assignment]

    def infer(self, like: Spec) -> Spec:
        return like

    def run(self, x: Array, like: Array) -> Array:  # type: ignore[override]
        return super().backward(like, x)

    def backward(self, like: Array, d_out: Array) -> Array:
        if self.pooling_type == "avg":
            return super().run(d_out)
        like, d_out = (channels_first(each, self.data_format) for each in (like, d_out))
        places = _maxima(like, self.boxes(like.shape[2:]))[1]
        picked = np.take_along_axis(_lines(d_out), _lines(places), 2).reshape(places.shape)
        return in_layout(np.where(places < 0, 0, picked), self.data_format)


class max_pool2d_with_index(pool2d):
    """Also gives Mask: where in its image, counted row by row, each maximum lies."""

    outputs = {"Out": floats, "Mask": ints}
    pooling_type = "max"

    def infer(self, x: Spec) -> tuple[Spec, Spec]:  # type: ignore[override]
        out = super().infer(x)
        return out, out.replace(dtype=np.int32)

    def run(self, x: Array) -> tuple[Array, Array]:  # type: ignore[override]
        return _maxima(x, self.boxes(x.shape[2:]))

    def backward(self, x_spec: Spec, mask: Array, d_out: Array) -> Array:  # type: ignore[override]
        return _scatter(d_out, mask, x_spec.shape)


_IN_THREE_DIMENSIONS = {"strides": [1, 1, 1], "paddings": [0, 0, 0], "data_format": "NCDHW"}

pool2d.variant("pool3d", **_IN_THREE_DIMENSIONS)
max_pool2d_with_index.variant("max_pool3d_with_index", **_IN_THREE_DIMENSIONS)


class spp(Pooling):
    """Spatial pyramid pooling: grids of 1, 4, 16, ... windows, flattened side by side."""

    outputs = {"Out": floats}
    pyramid_height: int

    def levels(self, sizes: Shape) -> list[list[Spans]]:
        def spans(size: int, count: int) -> Spans:
            kernel = -(-size // count)
            return Spans.regular(size, count, kernel, kernel, (kernel * count - size + 1) // 2)

        return [[spans(n, 2**level) for n in sizes] for level in range(self.pyramid_height)]

    def infer(self, x: Spec) -> Spec:
        self.check()
        need(x.ndim == 4 and 0 not in x.shape[2:], "X must be [batch, channel, height, width]")
        need(0 < self.pyramid_height < 16, "pyramid_height must be from 1 to 15")
        return x.replace((x.shape[0], size([x.shape[1], (4**self.pyramid_height - 1) // 3])))

    def run(self, x: Array) -> Array:
        grids = [self.pool(x, boxes) for boxes in self.levels(x.shape[2:])]
        return np.hstack([grid.reshape(len(x), math.prod(grid.shape[1:])) for grid in grids])

    def backward(self, x: Array, d_out: Array) -> Array:
        d_x = np.zeros_like(x)
        for level, boxes in enumerate(self.levels(x.shape[2:])):
            part, d_out = np.hsplit(d_out, [x.shape[1] * 4**level])
            d_x += self.spread(x, boxes, part.reshape(*x.shape[:2], 2**level, 2**level))
        return d_x


class unpool(Op):
    """Zeros, but for X's values at the places that max pooling gave as Indices."""

    inputs, outputs = {"X": floats, "Indices": ints}, {"Out": floats}
    linear = "jointly"
    ksize: list[int]
    strides: list[int] = [1, 1]
    paddings: list[int] = [0, 0]
    unpooling_type: str = "max"

    def infer(self, x: Spec, indices: Spec) -> Spec:
        need(x.ndim == 4, f"X must have rank 4, but has rank {x.ndim}")
        need(shapes_fit(x.shape, indices.shape), "Indices must have the shape of X")
        geometry = window_geometry(x.shape[2:], self.ksize, self.strides, [1, 1], self.paddings)
        sizes = [(a.size - 1) * a.stride + a.kernel - a.before - a.after for a in geometry]
        return x.replace(
            [*x.shape[:2], *(-1 if a.size < 0 else n for a, n in zip(geometry, sizes))]
        )

    def run(self, x: Array, indices: Array, out_spec: Spec) -> Array:
        out, area = np.zeros_like(x, shape=out_spec.shape, order="C"), size(out_spec.shape[2:])
        need(((indices >= 0) & (indices < area)).all(), f"Indices must be from 0 to {area - 1}")
        np.put_along_axis(_lines(out), _lines(indices), _lines(x), 2)
        return out

    def backward(self, indices: Array, d_out: Array) -> Array:
        return np.take_along_axis(_lines(d_out), _lines(indices), 2).reshape(indices.shape)

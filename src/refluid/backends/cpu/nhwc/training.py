"""A convolution and its gradients as products of patches, for images that are small."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.matmul import matmul, pack
from refluid.backends.cpu.matrices import transposed
from refluid.backends.cpu.nhwc import patches
from refluid.backends.cpu.nhwc.geometry import axes_of, check_pixels, pixels_of
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE
from refluid.backends.cpu.simd import LANES
from refluid.values import Array

_ROWS = 384  # of patches at a time


class PixelProducts:
    """Each of image, filter and result from the other two. Channels are first, and in one group."""

    def __init__(self, geometry: Sequence[Any]) -> None:
        self.down, self.across = self.axes = axes_of(geometry)
        self.sizes, self.kernel, self.output_sizes = zip(*((a[0], a[1], a[5]) for a in self.axes))

    def result(self, image: Array, filter: Array, bias: Array | None = None) -> Array:
        out = np.empty((len(image), *self.output_sizes, len(filter)), np.float32)
        shift = np.zeros(len(filter), np.float32) if bias is None else bias
        weights, sums = pack(patches.as_matrix(filter)), pixels_of(out)
        patches.convolve(_pixels(image), self.down, self.across, weights, shift, NO_EPILOGUE, sums)
        return _channels_first(out)

    def image(self, result: Array, filter: Array) -> Array:
        out = np.zeros((len(result), *self.sizes, filter.shape[1]), np.float32)
        weights, given = pack(patches.as_matrix(filter).T), _pixels(result)
        check_pixels(pixels_of(out), self.down, self.across, given)
        lines = out.reshape(-1, out[0, 0].size)

        def task(blocks: Iterator[slice]) -> None:
            for rows in blocks:
                parts = np.empty((rows.stop - rows.start, weights.shape[1]), np.float32)
                matmul(given[rows], weights, out=parts, parts=1)
                patches.scatter(parts, self.down, self.across, rows.start, lines)

        pool.run(self._by_images(task, result, filter[0].size))
        return _channels_first(out)

    def filter(self, image: Array, result: Array) -> Array:
        pixels, given = _pixels(image), _pixels(result)
        check_pixels(pixels, self.down, self.across, given)
        lines, depth = (
            pixels.reshape(-1, image[0, :, 0].size),
            image.shape[1] * np.prod(self.kernel),
        )

        def task(blocks: Iterator[slice], total: Array) -> None:
            for rows in blocks:
                seen = np.empty((rows.stop - rows.start, depth + LANES), np.float32)
                patches.gather(lines, self.down, self.across, rows.start, seen)
                total += matmul(given[rows].T, seen[:, :depth], parts=1)

        tasks = self._by_images(task, result, depth)
        sums = np.zeros((len(tasks), result.shape[1], depth), np.float32)
        pool.run([*map(partial, tasks, sums)])
        return _channels_first(sums.sum(0).reshape(result.shape[1], *self.kernel, -1))

    def _by_images(self, task: Callable[..., None], result: Array, depth: int) -> list[Any]:
        """Each thread takes whole images, so no two write the same pixel."""
        area = result[0, 0].size
        return [
            partial(task, _blocks(span.start * area, span.stop * area))
            for span in pool.spans(len(result), pool.shares(result.size * depth))
        ]


def _blocks(start: int, stop: int) -> Iterator[slice]:
    return (slice(row, min(row + _ROWS, stop)) for row in range(start, stop, _ROWS))


def _pixels(images: Array) -> Array:
    return pixels_of(images.transpose(0, 2, 3, 1))


def _channels_first(images: Array) -> Array:
    batch, *sizes, channels = images.shape
    return transposed(images.reshape(batch, -1, channels)).reshape(batch, channels, *sizes)

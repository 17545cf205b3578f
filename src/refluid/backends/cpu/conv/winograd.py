"""Convolution with a window three lines tall in half the multiplications: Winograd's F(4, 3).

Six lines of an image are mixed into six parts. Each part is correlated along its lines with one
mix of the filter's three, and the six products are mixed into four lines of the result. Mixing
only whole lines keeps vectors whole, and rounds within a few millionths of the largest value.
"""

from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.conv.convolution import (
    LONG,
    SHORT,
    DirectProducts,
    Layout,
    dot_taps,
    layout_of,
    places_of,
    sum_taps,
)
from refluid.backends.cpu.conv.planes import Grid, Images, OutImages, Table
from refluid.backends.cpu.jit import Cube, Matrix, OutCube, allocating, helper, inlined, kernel
from refluid.backends.cpu.matrices import scratch_buffer
from refluid.backends.cpu.simd import LANES, Vector, load, splat, store

LINES, PARTS = 4, 6
FILTER_MIX = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], np.float32)
    / 24
)
_FEWEST_CHANNELS, _FEWEST_PIXELS = 8, 400  # that pay for mixing the images, and the filter


class WinogradProducts(DirectProducts):
    """The direct products, but by Winograd's method where that applies and pays."""

    def _pays(self, image: Images, result: Images) -> bool:
        down, across = self.geometry
        return (
            (down.kernel, down.stride, down.dilation, across.stride, self.groups) == (3, 1, 1, 1, 1)
            and min(image.shape[1], result.shape[1]) >= _FEWEST_CHANNELS
            and down.output_size >= LINES
            and result[:, 0].size >= _FEWEST_PIXELS
        )

    @staticmethod
    def _layout(across: Any, image: Images, result: Images, count: int, places: int) -> Layout:
        bands = across._replace(size=-(-result.shape[2] // LINES), kernel=1, before=0, after=0)
        return layout_of((bands, across), image.shape[1], 1, -(-len(image) // count), places)

    def _mixed(
        self,
        source: Images,
        filter: Images,
        bias: Matrix,
        target: OutImages,
        top: int,
        across: Any,
        count: int,
    ) -> None:
        layout = self._layout(across, source, target, count, SHORT)
        weights = np.tensordot(FILTER_MIX, filter, (1, 2)).reshape(PARTS, len(filter), -1)
        source, tables = (
            np.ascontiguousarray(source),
            (top, layout.result_taps[: weights.shape[2]], *layout[:2]),
        )
        pool.run(
            [
                partial(
                    _correlate,
                    source[images],
                    weights[:, rows],
                    bias[:, rows],
                    target[images, rows],
                    *tables,
                )
                for images, _, rows, _ in self._parts(len(source), len(filter), count)
            ]
        )

    def _result(
        self, image: Images, filter: Images, bias: Matrix, out: OutImages, count: int
    ) -> None:
        if not self._pays(image, out):
            return super()._result(image, filter, bias, out, count)
        return self._mixed(
            image, filter, bias, out, self.geometry[0].before, self.geometry[1], count
        )

    def _image(
        self, result: Images, filter: Images, bias: Matrix, out: OutImages, count: int
    ) -> None:
        if not self._pays(out, result):
            return super()._image(result, filter, bias, out, count)
        # The result correlated with the filter turned round, padded so as to give the image's size.
        down, across = self.geometry
        before = across.dilated_size - 1 - across.before
        after = across.size + across.dilated_size - 1 - across.output_size - before
        back = across._replace(size=across.output_size, before=before, after=after)
        turned = filter[:, :, ::-1, ::-1].swapaxes(0, 1)
        return self._mixed(result, turned, bias, out, 2 - down.before, back, count)

    def _filter(self, image: Images, result: Images, out: OutImages, count: int) -> None:
        if not self._pays(image, result):
            return super()._filter(image, result, out, count)
        layout, spans = (
            self._layout(self.geometry[1], image, result, count, LONG),
            pool.spans(len(image), count),
        )
        image, result = np.ascontiguousarray(image), np.ascontiguousarray(result)
        sums = np.zeros((len(spans), PARTS, len(out), out[0, :, 0].size + 1), np.float32)
        tables = self.geometry[0].before, layout.result_taps, *layout[:2]
        pool.run(
            [partial(_match, image[s], result[s], own, *tables) for s, own in zip(spans, sums)]
        )
        parts = sums[..., :-1].sum(0).reshape(PARTS, *out[:, :, 0].shape)
        return np.copyto(out, np.moveaxis(np.tensordot(FILTER_MIX, parts, (0, 0)), 0, 2))


@inlined
def _line(lines: Matrix, y: int, x: int) -> Vector:
    return load(lines, y, x) if 0 <= y < len(lines) else splat(0)


@helper
def _mix_in(
    images: Images, top: int, bands: int, is_result: bool, grid: Grid, planes: OutCube
) -> None:
    """An image's parts, or the adjoint of `_mix_out`. Zeros overrun lines as in `copy_in`."""
    start, pitch, area, capacity = grid
    count, channels, _, width = images.shape
    for c in range(channels):
        parts = planes[:, c]
        for i in range(count):
            lines = images[i, c]
            for band in range(bands):
                y, at = band * LINES - top, start + i * area + band * pitch
                for x in range(0, width, LANES):
                    a, b = _line(lines, y, x), _line(lines, y + 1, x)
                    d, e = _line(lines, y + 2, x), _line(lines, y + 3, x)
                    if is_result:
                        first, last = a, e
                        near, far = (a + d, b + e), (a + 4 * d, 2 * b + 8 * e)
                    else:
                        f, g = _line(lines, y + 4, x), _line(lines, y + 5, x)
                        first, last = 4 * a - 5 * d + f, 4 * b - 5 * e + g
                        near, far = (f - 4 * d, e - 4 * b), (f - d, 2 * (e - b))
                    store(parts, 0, at + x, first)
                    store(parts, 1, at + x, near[0] + near[1])
                    store(parts, 2, at + x, near[0] - near[1])
                    store(parts, 3, at + x, far[0] + far[1])
                    store(parts, 4, at + x, far[0] - far[1])
                    store(parts, 5, at + x, last)
        for part in range(PARTS if count < capacity else 0):
            store(parts, part, start + count * area, splat(0))


@helper
def _mix_out(sums: Cube, bias: Matrix, grid: Grid, images: OutImages) -> None:
    _, pitch, area, _ = grid
    count, channels, height, width = images.shape
    for c in range(channels):
        parts, shift = sums[:, c], bias[0, c]
        for i in range(count):
            lines = images[i, c]
            for y in range(0, height, LINES):
                for x in range(0, width, LANES):
                    at = i * area + y // LINES * pitch + x
                    a, b, d, e = (
                        load(parts, 1, at),
                        load(parts, 2, at),
                        load(parts, 3, at),
                        load(parts, 4, at),
                    )
                    even, odd = a + b + shift, a - b + shift
                    store(lines, y, x, even + (d + e) + load(parts, 0, at))
                    if y + 1 < height:
                        store(lines, y + 1, x, odd + 2 * (d - e))
                    if y + 2 < height:
                        store(lines, y + 2, x, even + 4 * (d + e))
                    if y + 3 < height:
                        store(lines, y + 3, x, odd + 8 * (d - e) + load(parts, 5, at))


@allocating
def _parts_for(channels: int, length: int) -> OutCube:
    return scratch_buffer(PARTS * channels, length).reshape(PARTS, channels, length)


@kernel
def _correlate(
    source: Images,
    weights: Cube,
    bias: Matrix,
    target: OutImages,
    top: int,
    taps: Table,
    grid: Grid,
    length: int,
) -> None:
    planes, sums = _parts_for(source.shape[1], length), _parts_for(target.shape[1], length)
    planes[:] = 0
    bands = (target.shape[2] + LINES - 1) // LINES
    for first in range(0, len(source), grid[3]):
        own = target[first : first + grid[3]]
        _mix_in(source[first : first + grid[3]], top, bands, False, grid, planes)
        places = places_of(own[:, :, ::LINES], grid)
        for part in range(PARTS):
            sum_taps(planes[part], grid[0], places, weights[part], taps, sums[part])
        _mix_out(sums, bias, grid, own)


@kernel
def _match(
    image: Images, result: Images, sums: OutCube, top: int, taps: Table, grid: Grid, length: int
) -> None:
    planes, grads = _parts_for(image.shape[1], length), _parts_for(result.shape[1], length)
    planes[:], grads[:] = 0, 0
    bands = (result.shape[2] + LINES - 1) // LINES
    for first in range(0, len(image), grid[3]):
        own = result[first : first + grid[3]]
        _mix_in(image[first : first + grid[3]], top, bands, False, grid, planes)
        _mix_in(own, 0, bands, True, grid, grads)
        places = places_of(own[:, :, ::LINES], grid)
        for part in range(PARTS):
            dot_taps(planes[part], grads[part], grid[0], places, taps, sums[part])

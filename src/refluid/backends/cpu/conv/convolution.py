"""Direct 2-D convolution and its two gradients, for any stride, dilation, padding and groups.

A few images at a time are copied into planes. Every tap of the window is then one fixed offset, and
vectors run along a plane, across the ends of lines and images.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.conv.planes import (
    Grid,
    Images,
    OutImages,
    Phase,
    Table,
    copy_in,
    copy_out,
)
from refluid.backends.cpu.conv.taps import DOT_ROWS, DOT_TAPS, PANELS, add_dots, weighted_sums
from refluid.backends.cpu.gemm.tile import ROWS, window
from refluid.backends.cpu.jit import (
    Cube,
    Matrix,
    OutCube,
    OutMatrix,
    Row,
    helper,
    inlined,
    kernel,
)
from refluid.backends.cpu.matrices import even_step, scratch_buffer
from refluid.backends.cpu.simd import LANES

# Places in a plane, unless one image has more. Sums of taps want all planes in the second-level
# cache; dot products want them as long as fits DOT_ROWS of them in the first.
SHORT, LONG = 300, 1200


class Layout(NamedTuple):
    """The tables of one convolution. A row of phases is (top, left, down, across, taps' end)."""

    grid: Grid
    length: int  # of a plane
    image_phases: Table
    result_phases: Table
    result_taps: Table  # the terms of one channel of the result
    image_taps: Table  # those of one channel of the image's gradient, phase after phase


@lru_cache(256)
def layout_of(
    geometry: tuple[Any, ...], channels: int, filters: int, batch: int, places: int
) -> Layout:
    # Along each axis, a tap reads one phase, some whole steps away from the result's own place.
    moves = [
        [divmod(j * a.dilation - a.before, a.stride) for j in range(a.kernel)] for a in geometry
    ]
    halo = [(max(-steps[0][0], 0), max(steps[-1][0], 0)) for steps in moves]
    lines, pitch = (
        max(-(-axis.size // axis.stride) + back, axis.output_size + on)
        for axis, (back, on) in zip(geometry, halo)
    )
    margin = -(-(max(halo[0]) * pitch + max(halo[1])) // LANES) * LANES
    rounds = -(-batch // max(places // (lines * pitch), 1))
    capacity = -(-batch // rounds)
    # An odd number of vectors, so that the channels fall on different cache sets.
    length = ((2 * margin + capacity * lines * pitch) // LANES + 3 | 1) * LANES

    taps = [((top, left), down * pitch + across) for (down, top), (across, left) in product(*moves)]
    phases = sorted({phase for phase, _ in taps})
    planes = np.array([phases.index(phase) for phase, _ in taps])
    shifts, numbers = np.array([shift for _, shift in taps]), np.arange(len(taps))
    channel, filter = np.arange(channels)[:, None], np.arange(filters)[:, None]
    result_taps = _pairs(
        (planes * channels + channel) * length + shifts, channel * len(taps) + numbers
    )
    image_taps = [
        _pairs(filter * length - shifts[own], filter * channels * len(taps) + numbers[own])
        for own in (planes == number for number in range(len(phases)))
    ]
    ends = np.cumsum(list(map(len, image_taps)))
    spare = np.full((-len(result_taps) % DOT_TAPS, 2), [0, len(result_taps)])
    return Layout(
        (margin, pitch, lines * pitch, capacity),
        length,
        np.array(
            [
                (*phase, geometry[0].stride, geometry[1].stride, end)
                for phase, end in zip(phases, ends)
            ]
        ),
        np.array([(0, 0, 1, 1, len(result_taps))]),
        np.concatenate([result_taps, spare]),
        np.concatenate(image_taps),
    )


def _pairs(first: Table, second: Table) -> Table:
    return np.stack([first, second], -1).reshape(-1, 2)


class DirectProducts:
    """Each of image, filter and result from the other two. No array may be empty.

    `geometry` has, for both axes, the size, kernel, stride, dilation, before (padding) and stops.
    """

    def __init__(self, geometry: Sequence[Any], groups: int) -> None:
        self.geometry, self.groups = tuple(geometry), groups
        self.sizes, self.kernel, self.output_sizes = zip(
            *((a.size, a.kernel, a.output_size) for a in geometry)
        )

    def result(self, image: Images, filter: Images, bias: Row | None = None) -> OutImages:
        out = np.empty((len(image), len(filter), *self.output_sizes), np.float32)
        bias = np.zeros(len(filter), np.float32) if bias is None else bias
        by_group = bias.reshape(self.groups, len(filter) // self.groups)
        self._result(image, filter, by_group, out, self._threads(image, filter, out))
        return out

    def image(self, result: Images, filter: Images) -> OutImages:
        out = np.empty((len(result), filter.shape[1] * self.groups, *self.sizes), np.float32)
        bias = np.zeros((self.groups, filter.shape[1]), np.float32)
        self._image(result, filter, bias, out, self._threads(out, filter, result))
        return out

    def filter(self, image: Images, result: Images) -> OutImages:
        out = np.empty((result.shape[1], image.shape[1] // self.groups, *self.kernel), np.float32)
        self._filter(image, result, out, self._threads(image, out, result))
        return out

    def _threads(self, image: Images, filter: Images, result: Images) -> int:
        """How many to use, once the shapes are checked."""
        filters, channels, *kernel = filter.shape
        if (
            image.shape != (len(result), channels * self.groups, *self.sizes)
            or result.shape[1:] != (filters, *self.output_sizes)
            or tuple(kernel) != self.kernel
            or filters % self.groups
        ):
            raise ValueError(f"{image.shape} and {filter.shape} do not give {result.shape}")
        return pool.shares(result.size * max(filter[0].size, 32))

    def _direct_layout(self, filter: Images, batch: int, count: int, places: int) -> Layout:
        share = -(-batch // count)
        return layout_of(self.geometry, filter.shape[1], len(filter) // self.groups, share, places)

    def _parts(self, batch: int, rows: int, count: int) -> list[tuple[slice, ...]]:
        """For each thread: its images, groups, rows of a group, and channels read and written."""
        whole = slice(None)
        if batch >= count:
            return [(span, whole, whole, whole) for span in pool.spans(batch, count)]
        if self.groups == 1:
            return [(whole, whole, span, span) for span in pool.spans(rows, count)]
        return [
            (whole, span, whole, slice(span.start * rows, span.stop * rows))
            for span in pool.spans(self.groups, count)
        ]

    def _correlate(
        self,
        source: Images,
        weights: Cube,
        bias: Matrix,
        target: OutImages,
        count: int,
        *tables: Any,
    ) -> None:
        channels, tasks = source.shape[1] // self.groups, []
        for images, groups, rows, written in self._parts(len(source), weights.shape[1], count):
            read = source[images, (groups.start or 0) * channels :]
            own = weights[groups, rows], bias[groups, rows], target[images, written]
            tasks.append(partial(_correlate, read, channels, *own, *tables))
        pool.run(tasks)

    def _result(
        self, image: Images, filter: Images, bias: Matrix, out: OutImages, count: int
    ) -> None:
        layout = self._direct_layout(filter, len(image), count, SHORT)
        weights = np.ascontiguousarray(filter).reshape(self.groups, -1, filter[0].size)
        tables = layout.image_phases, layout.result_phases, layout.result_taps, *layout[:2]
        self._correlate(image, weights, bias, out, count, *tables)

    def _image(
        self, result: Images, filter: Images, bias: Matrix, out: OutImages, count: int
    ) -> None:
        layout = self._direct_layout(filter, len(result), count, SHORT)
        if len(layout.image_phases) < self.geometry[0].stride * self.geometry[1].stride:
            out.fill(0)  # no tap reads the other phases
        weights = np.ascontiguousarray(filter).reshape(self.groups, -1, filter[0, 0].size)
        tables = layout.result_phases, layout.image_phases, layout.image_taps, *layout[:2]
        self._correlate(result, weights[:, : filter.shape[1]], bias, out, count, *tables)

    def _filter(self, image: Images, result: Images, out: OutImages, count: int) -> None:
        layout, spans = (
            self._direct_layout(out, len(image), count, LONG),
            pool.spans(len(image), count),
        )
        # The last column takes the spare taps, which round the table up to whole tiles.
        shape = self.groups, len(out) // self.groups, out[0].size + 1
        sums = np.zeros((len(spans), *shape), np.float32)
        tables = layout.image_phases, layout.result_phases, layout.result_taps, *layout[:2]
        pool.run(
            [partial(_match, image[s], result[s], own, *tables) for s, own in zip(spans, sums)]
        )
        np.sum(sums[..., :-1], 0, out=out.reshape(*shape[:2], -1))


@inlined
def places_of(images: Images, grid: Grid) -> int:
    """How far the last pixel of these images lies from a plane's start."""
    count, _, height, width = images.shape
    return (count - 1) * grid[2] + (height - 1) * grid[1] + width if height * width else 0


@helper
def sum_taps(
    planes: Matrix, start: int, places: int, weights: Matrix, taps: Table, sums: OutMatrix
) -> None:
    for at in range(0, places, PANELS * LANES):
        count, row = min(PANELS, (places - at + LANES - 1) // LANES), 0
        while row < len(weights):
            rows = even_step(len(weights) - row, ROWS)
            operands = window(taps, 0, 0), window(weights, row, 0), window(planes, 0, start + at)
            weighted_sums(rows, count, len(taps), *operands, window(sums, row, at))
            row += rows


@inlined
def _phase(phases: Table, number: int) -> Phase:
    return phases[number, 0], phases[number, 1], phases[number, 2], phases[number, 3]


@helper
def _deal(images: Images, phases: Table, grid: Grid, planes: OutMatrix) -> None:
    for p in range(len(phases)):
        copy_in(images, _phase(phases, p), grid, planes[p * images.shape[1] :])


@kernel
def _correlate(
    source: Images,
    channels: int,
    weights: Cube,
    bias: Matrix,
    target: OutImages,
    source_phases: Table,
    target_phases: Table,
    taps: Table,
    grid: Grid,
    length: int,
) -> None:
    """The result from the image, or the image's gradient from the result's."""
    rows = weights.shape[1]
    planes, sums = (
        scratch_buffer(len(source_phases) * channels, length),
        scratch_buffer(rows, length),
    )
    planes[:] = 0
    for first in range(0, len(source), grid[3]):
        some = slice(first, first + grid[3])
        for g in range(len(weights)):
            _deal(source[some, g * channels : (g + 1) * channels], source_phases, grid, planes)
            done, own = 0, target[some, g * rows : (g + 1) * rows]
            for p in range(len(target_phases)):
                top, left, down, across = phase = _phase(target_phases, p)
                pixels, end = own[:, :, top::down, left::across], target_phases[p, 4]
                sum_taps(planes, grid[0], places_of(pixels, grid), weights[g], taps[done:end], sums)
                copy_out(sums, bias[g:], phase, grid, own)
                done = end


@helper
def dot_taps(
    planes: Matrix, grads: Matrix, start: int, places: int, taps: Table, sums: OutMatrix
) -> None:
    step = (even_step(places, LONG) + LANES - 1) // LANES * LANES
    for at in range(start, start + places, step):
        length = min(step, start + places - at)
        for row in range(0, len(sums), DOT_ROWS):
            rows = min(DOT_ROWS, len(sums) - row)
            operands = window(grads, row, at), window(planes, 0, at), window(sums, row, 0)
            for tap in range(0, len(taps), DOT_TAPS):
                add_dots(rows, length, window(taps, tap, 0), *operands)


@kernel
def _match(
    image: Images,
    result: Images,
    sums: OutCube,
    image_phases: Table,
    result_phases: Table,
    taps: Table,
    grid: Grid,
    length: int,
) -> None:
    """Add the filter's gradient to `sums`."""
    channels, rows = image.shape[1] // len(sums), sums.shape[1]
    planes, grads = (
        scratch_buffer(len(image_phases) * channels, length),
        scratch_buffer(rows, length),
    )
    planes[:], grads[:] = 0, 0
    for first in range(0, len(image), grid[3]):
        some = slice(first, first + grid[3])
        for g in range(len(sums)):
            _deal(image[some, g * channels : (g + 1) * channels], image_phases, grid, planes)
            _deal(result[some, g * rows : (g + 1) * rows], result_phases, grid, grads)
            dot_taps(planes, grads, grid[0], places_of(result[some], grid), taps, sums[g])

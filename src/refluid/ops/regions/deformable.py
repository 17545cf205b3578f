"""Pooling in bins that a network moves."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from refluid.ops import constant, floats, need, same_dtype, scratch, size
from refluid.ops.regions.batches import by_image
from refluid.ops.regions.points import Warping
from refluid.ops.regions.pooling import pooled_spec
from refluid.ops.regions.taps import Taps, interpolating, rounded
from refluid.values import Array, Spec


class MovedAxis(NamedTuple):
    """How deformable pooling reads one axis, by [RoI, class, bin]."""

    taps: Taps
    slopes: Taps  # their derivative by Trans
    samples: Array  # how many are in the image


class deformable_psroi_pooling(Warping):
    """The mean of samples in bins that Trans moves, by a share of the RoI's sides.

    Trans is [RoI, class and (x, y), *part_size], where a class is a run of output channels.
    Input's channels are [output channel, *group_size]. Parts and groups are grids over the bins.
    """

    inputs = {"Input": floats, "ROIs": constant(floats), "Trans": floats}
    outputs = {"Output": floats, "TopCount": scratch}
    no_trans: bool
    spatial_scale: float
    output_dim: int
    group_size: list[int]
    pooled_height: int
    pooled_width: int
    part_size: list[int]
    sample_per_part: int
    trans_std: float

    def infer(self, input: Spec, rois: Spec, trans: Spec) -> tuple[Spec, Spec]:
        bins = self.pooled_height, self.pooled_width
        out = pooled_spec(input, rois, self.spatial_scale, bins)
        for name, sizes in ("group_size", self.group_size), ("part_size", self.part_size):
            need(len(sizes) == 2 and min(sizes) > 0, f"{name} is {sizes}, not two positive sizes")
        need(min(self.sample_per_part, self.output_dim) > 0, "a bin needs samples and channels")
        need(self.trans_std >= 0, f"trans_std is {self.trans_std}, but must not be negative")
        channels = self.output_dim * size(self.group_size)
        need(
            not 0 <= input.shape[1] < channels,
            f"Input has {input.shape[1]} channels, but output_dim and group_size need {channels}",
        )
        if not self.no_trans:
            same_dtype(input, trans)
            need(trans.ndim == 4, "Trans must be [RoI, 2 * classes, *part_size]")
            classes = trans.shape[1] // 2
            need(
                classes < 0 or (classes and self.output_dim % classes == 0),
                f"{self.output_dim} output channels do not divide into Trans's {classes} classes",
            )
        out = out.replace((rois.shape[0], self.output_dim, *bins))
        return out, out

    def cells(self, sizes: list[int], dtype: np.dtype, divide_first: bool = False) -> Array:
        """For each bin, the cell of a coarser grid that it is in, with Fluid's rounding."""
        row, column = (
            (k / bins * count if divide_first else k * count / bins).astype(np.int64)
            for bins, count in zip((self.pooled_height, self.pooled_width), sizes)
            for k in [np.arange(bins, dtype=dtype)]
        )
        return (row[:, None] * sizes[1] + column).ravel()

    def sections(self, trans: Array) -> Iterator[tuple[Any, Any, Any]]:
        """For each class and group, what it takes of the input, the output and the taps."""
        classes, groups = 1 if self.no_trans else trans.shape[1] // 2, size(self.group_size)
        cells, width = self.cells(self.group_size, trans.dtype), self.output_dim // classes
        for k, group in product(range(classes), np.unique(cells).tolist()):
            first, last, bins = k * width, (k + 1) * width, np.flatnonzero(cells == group)
            inputs = np.s_[:, first * groups + group : last * groups : groups]
            yield inputs, np.s_[:, first:last, bins], np.s_[:, k, bins]

    def offset_places(self, count: int, trans: Array) -> Array:
        """[(x, y), RoI, class, bin]: where each bin's move is, in the flat Trans."""
        classes, area = trans.shape[1] // 2, size(self.part_size)
        need(
            trans.size >= count * classes * 2 * area,
            f"Trans must be {[count, 2 * classes, *self.part_size]} for these RoIs and part_size",
        )
        planes = np.arange(count * classes * 2).reshape(count, classes, 2).transpose(2, 0, 1)
        return planes[..., None] * area + self.cells(self.part_size, trans.dtype, True)

    def axes(self, input: Array, rois: Array, trans: Array) -> list[MovedAxis]:
        """Down and across."""
        dtype, edges, found = rois.dtype, rounded(rois).T[..., None, None], []
        moves = np.zeros(2, dtype)
        if not self.no_trans:
            moves = trans.ravel()[self.offset_places(len(rois), trans)] * self.trans_std
        rows, columns = np.indices((self.pooled_height, self.pooled_width), dtype).reshape(2, -1)
        for k, index, bins in (1, rows, self.pooled_height), (0, columns, self.pooled_width):
            start, pixels = edges[k] * self.spatial_scale - 0.5, input.shape[3 - k]
            side = np.maximum((edges[k + 2] + 1) * self.spatial_scale - 0.5 - start, 0.1)
            starts, step = (
                index * (side / bins) + start + moves[k] * side,
                side / bins / self.sample_per_part,
            )
            places = (
                starts[..., None] + np.arange(self.sample_per_part, dtype=dtype) * step[..., None]
            )
            counted = (places >= -0.5) & (places <= pixels - 0.5)
            count = counted.sum(-1, dtype)
            shares = counted / count.clip(1)[..., None]
            speeds = np.where(counted, shares * side[..., None] * self.trans_std, 0)
            slopes = interpolating(places, speeds, pixels, derivative=True)
            found.append(MovedAxis(interpolating(places, shares, pixels), slopes, count))
        return found

    def run(
        self, input: Array, rois: Array, rois_spec: Spec, trans: Array, output_spec: Spec
    ) -> tuple[Array, Array]:
        images, (down, across) = (
            by_image(rois_spec, "ROIs", len(input)),
            self.axes(input, rois, trans),
        )
        counts = down.samples * across.samples
        counts = counts.repeat(self.output_dim // counts.shape[1], 1)
        out = np.empty_like(counts)
        for inputs, outputs, own in self.sections(trans):
            out[outputs] = self.sample(
                input[inputs], images, down.taps.at(own), across.taps.at(own)
            )
        return out.reshape(output_spec.shape), counts.reshape(output_spec.shape)

    def backward(
        self, input: Array, rois: Array, rois_spec: Spec, trans: Array, d_output: Array
    ) -> tuple[Array, Array]:
        images, (down, across) = (
            by_image(rois_spec, "ROIs", len(input)),
            self.axes(input, rois, trans),
        )
        d_output = d_output.reshape(*d_output.shape[:2], size(d_output.shape[2:]))
        d_input, d_trans = np.zeros_like(input), np.zeros_like(trans, order="C")
        d_moves = np.zeros_like(input, shape=(2, *down.samples.shape))
        for inputs, outputs, own in self.sections(trans):
            x, d_out = input[inputs], d_output[outputs]
            rows, columns = down.taps.at(own), across.taps.at(own)
            d_input[inputs] = self.unsample(d_out, x.shape, images, rows, columns)
            moved = (rows, across.slopes.at(own)), (down.slopes.at(own), columns)
            for d_move, taps in zip(d_moves, () if self.no_trans else moved):
                d_move[own] = (self.sample(x, images, *taps) * d_out).sum(1)
        if not self.no_trans:
            np.add.at(d_trans.reshape(-1), self.offset_places(len(rois), trans), d_moves)
        return d_input, d_trans

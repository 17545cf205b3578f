"""Pooling each RoI of a feature map into a grid of bins."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.ops import Op, constant, fits, floats, ints, need, optional, same_dtype, scratch
from refluid.ops.regions import taps
from refluid.ops.regions.batches import by_image, need_rows
from refluid.ops.regions.taps import Taps, averaging, interpolating, rounded
from refluid.values import Array, Spec


def pooled_spec(x: Spec, rois: Spec, scale: float, bins: tuple[int, int], width: int = 4) -> Spec:
    """[RoI, channel, *bins], after the checks that every RoI operator makes."""
    need(x.ndim == 4 and 0 not in x.shape[2:], "the input must be [batch, channel, height, width]")
    need_rows(rois, "ROIs", width)
    same_dtype(x, rois)
    need(min(bins) > 0, f"the output's height and width are {bins}, but must be positive")
    need(scale > 0, f"spatial_scale is {scale}, but must be positive")
    return x.replace((rois.shape[0], x.shape[1], *bins), lod=())


class Summing(Op):
    """An operator that reads images through `self.sums`, which a back end may replace."""

    sums: Any = taps


class Pooling(Summing):
    """ROIs are (left, top, right, bottom), and `spatial_scale` turns them into X's pixels.

    Their LoD says which image each is in, unless RoisLod gives its offsets or RoisNum its lengths.
    """

    inputs = {
        "X": floats,
        "ROIs": constant(floats),
        "RoisLod": optional(ints),
        "RoisNum": optional(ints),
    }
    outputs = {"Out": floats}
    spatial_scale: float = 1.0
    pooled_height: int = 1
    pooled_width: int = 1

    def infer(self, x: Spec, rois: Spec) -> Any:
        return pooled_spec(x, rois, self.spatial_scale, (self.pooled_height, self.pooled_width))

    axis_taps: Callable[..., Taps]
    """[RoI, bin, tap], from the RoIs' first and last coordinates [RoI, 1], bins and pixels."""

    def axes(self, rois: Array, shape: tuple[int, ...]) -> list[tuple[Array, Array, int, int]]:
        """The arguments of `axis_taps`, down and across."""
        left, top, right, bottom = rois.T[..., None]
        return [
            (top, bottom, self.pooled_height, shape[2]),
            (left, right, self.pooled_width, shape[3]),
        ]

    def grid(self, rois: Array, shape: tuple[int, ...]) -> list[Taps]:
        return [self.axis_taps(*axis) for axis in self.axes(rois, shape)]

    def pool(self, x: Array, *where: Any) -> Any:
        return self.sums.pool(x, *where)

    def unpool(self, d_out: Array, shape: tuple[int, ...], *where: Any) -> Array:
        return self.sums.unpool(d_out, shape, *where)

    def run(
        self, x: Array, rois: Array, rois_spec: Spec, rois_num: Array | None, rois_lod: Array | None
    ) -> Any:
        images = by_image(rois_spec, "ROIs", len(x), rois_num, rois_lod)
        return self.pool(x, images, *self.grid(rois, x.shape))

    def backward(
        self,
        x_spec: Spec,
        rois: Array,
        rois_spec: Spec,
        rois_num: Array | None,
        rois_lod: Array | None,
        d_out: Array,
    ) -> Array:
        images = by_image(rois_spec, "ROIs", x_spec.shape[0], rois_num, rois_lod)
        return self.unpool(d_out, x_spec.shape, images, *self.grid(rois, x_spec.shape))


class roi_align(Pooling):
    """The mean of bilinear samples: `sampling_ratio` a side in each bin, or one for each pixel.

    With `aligned`, pixels have their centres at halves, and a RoI may be smaller than one.
    """

    linear = "jointly"
    sampling_ratio: int = -1
    aligned: bool = False

    def axis_taps(self, first: Array, last: Array, bins: int, size: int) -> Taps:
        start, end = (edge * self.spatial_scale - 0.5 * self.aligned for edge in (first, last))
        step = ((end - start if self.aligned else np.maximum(end - start, 1)) / bins)[..., None]
        starts = start[..., None] + np.arange(bins, dtype=first.dtype)[:, None] * step
        count: Any = self.sampling_ratio
        if count > 0:
            samples = np.arange(count, dtype=first.dtype)
        else:
            # They are over half a pixel apart, so only so many can be in the image.
            count = np.ceil(step)
            most = min(np.where(np.isfinite(count), count, 0).max(initial=0), 2 * size + 4)
            skipped = np.floor((-1 - starts) * count / step - 0.5).clip(0)
            samples = skipped + np.arange(int(most), dtype=first.dtype)
        places = starts + (samples + 0.5) * step / count
        counted = (samples < count) & (places >= -1) & (places <= size)
        return interpolating(places, np.where(counted, 1 / count, 0), size)


class roi_pool(Pooling):
    """The maximum of each bin, after the RoI and its bins are rounded to whole pixels."""

    outputs = {"Out": floats, "Argmax": scratch}

    def infer(self, x: Spec, rois: Spec) -> tuple[Spec, Spec]:
        out = super().infer(x, rois)
        return out, out.replace(dtype="int64")

    def axis_taps(self, first: Array, last: Array, bins: int, size: int) -> Taps:
        start, end = (rounded(edge * self.spatial_scale) for edge in (first, last))
        # In float32 whatever the dtype, since the rounding decides Fluid's bins.
        step = np.maximum(end - start + 1, 1).astype(np.float32) / bins
        edges = np.arange(bins + 1, dtype=np.float32) * step
        return averaging(start + np.floor(edges[:, :-1]), start + np.ceil(edges[:, 1:]), size)

    def pool(self, x: Array, *where: Any) -> tuple[Array, Array]:
        return self.sums.max_pool(x, *where)

    def backward(  # type: ignore[override]
        self,
        x_spec: Spec,
        rois_spec: Spec,
        rois_num: Array | None,
        rois_lod: Array | None,
        argmax: Array,
        d_out: Array,
    ) -> Array:
        images = by_image(rois_spec, "ROIs", x_spec.shape[0], rois_num, rois_lod)
        return self.sums.max_unpool(d_out, x_spec.shape, images, argmax)


class psroi_pool(Pooling):
    """Position-sensitive means: X's channels are [output channel, row of bins, column of bins]."""

    linear = "jointly"
    output_channels: int

    def infer(self, x: Spec, rois: Spec) -> Spec:
        out = super().infer(x, rois)
        count, channels, rows, columns = out.shape
        need(
            self.output_channels > 0 and fits(channels, self.output_channels * rows * columns),
            f"X has {channels} channels, but {self.output_channels} output_channels in "
            f"{rows} x {columns} bins need their product",
        )
        return out.replace((count, self.output_channels, rows, columns))

    def axis_taps(self, first: Array, last: Array, bins: int, size: int) -> Taps:
        start, end = rounded(first) * self.spatial_scale, (rounded(last) + 1) * self.spatial_scale
        step = np.maximum(end - start, 0.1) / bins
        edges = np.arange(bins + 1, dtype=first.dtype) * step + start
        return averaging(np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]), size)

    def bins(self, down: Taps, across: Taps) -> list[tuple[Taps, Taps]]:
        """The taps of each bin alone."""
        places = np.ndindex(self.pooled_height, self.pooled_width)
        return [(down.at(np.s_[:, i, None]), across.at(np.s_[:, j, None])) for i, j in places]

    def pool(self, x: Array, *where: Any) -> Array:
        images, bins = where[0], self.bins(*where[1:])
        parts = [self.sums.pool(x[:, k :: len(bins)], images, *own) for k, own in enumerate(bins)]
        shape = images.total, self.output_channels, self.pooled_height, self.pooled_width
        return np.concatenate(parts, -1).reshape(shape)

    def unpool(self, d_out: Array, shape: tuple[int, ...], *where: Any) -> Array:
        images, bins = where[0], self.bins(*where[1:])
        d_bins = d_out.reshape(*d_out.shape[:2], len(bins), 1, 1)
        planes = shape[0], self.output_channels, *shape[2:]
        parts = [
            self.sums.unpool(d_bins[:, :, k], planes, images, *own) for k, own in enumerate(bins)
        ]
        return np.stack(parts, 2).reshape(shape)


class prroi_pool(Pooling):
    """Precise pooling: the exact mean of the bilinear image over each bin, smooth in the RoIs."""

    inputs = {"X": floats, "ROIs": floats, "BatchRoINums": optional(ints)}

    def axis_taps(self, first: Array, last: Array, bins: int, size: int, by: int = -1) -> Taps:
        """With `by`, their derivatives by the first coordinate (0) or the last (1)."""
        start, end = ((e * self.spatial_scale).astype(np.float64)[..., None] for e in (first, last))
        is_span = np.isfinite(end - start) & (end > start)
        start, step = np.where(is_span, start, 0), np.where(is_span, end - start, bins) / bins
        index = np.arange(bins)[:, None]
        starts, reach = start + index * step, min(np.ceil(step.max(initial=0)) + 2, size)
        pixels = np.floor(starts).clip(0, size) + np.arange(int(reach))
        # A pixel's weight is a triangle round it, 1 - |t|, whose integral is t - t |t| / 2.
        near, far = (starts - pixels).clip(-1, 1), (starts + step - pixels).clip(-1, 1)
        weights = (far - near - (far * abs(far) - near * abs(near)) / 2) / step
        if by >= 0:
            moves = [k / bins if by else 1 - k / bins for k in (index, index + 1)]
            slopes = (weights - 1 + abs(near)) * moves[0] + (1 - abs(far) - weights) * moves[1]
            weights = slopes * self.spatial_scale / step
        weights = np.where(is_span & (pixels < size), weights, 0).astype(first.dtype)
        return Taps(np.minimum(pixels, size - 1).astype(np.int64), weights)

    def run(  # type: ignore[override]
        self, x: Array, rois: Array, rois_spec: Spec, batch_roi_nums: Array | None
    ) -> Array:
        return super().run(x, rois, rois_spec, batch_roi_nums, None)

    def backward(  # type: ignore[override]
        self, x: Array, rois: Array, rois_spec: Spec, batch_roi_nums: Array | None, d_out: Array
    ) -> tuple[Array, Array]:
        images = by_image(rois_spec, "ROIs", len(x), batch_roi_nums)
        (down, across), (rows, columns) = self.grid(rois, x.shape), self.axes(rois, x.shape)
        slopes = [
            self.pool(x, images, *moved)
            for by in (0, 1)
            for moved in [(down, self.axis_taps(*columns, by)), (self.axis_taps(*rows, by), across)]
        ]
        d_rois = np.stack([(slope * d_out).sum((1, 2, 3)) for slope in slopes], 1)
        return self.unpool(d_out, x.shape, images, down, across), d_rois

"""Reading RoIs on a bent grid: bins that move, and quadrilaterals in perspective."""

import numpy as np

from refluid.ops import Op, constant, floats, ints, need, same_dtype, scratch
from refluid.ops.regions.batches import by_image
from refluid.ops.regions.pooling import pooled_spec
from refluid.ops.regions.taps import Taps, gather, interpolating, planes_of, rounded, scatter
from refluid.values import Array, Spec

SLACK = 1e-4  # a point this near to an edge, in pixels, is on it


class deformable_psroi_pooling(Op):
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
        channels = self.output_dim * self.group_size[0] * self.group_size[1]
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
        """[row of bins, column of bins]: the cell of a coarser grid that each bin is in."""
        row, column = (
            (k / bins * size if divide_first else k * size / bins).astype(np.int64)
            for bins, size in zip((self.pooled_height, self.pooled_width), sizes)
            for k in [np.arange(bins, dtype=dtype)]
        )
        return row[:, None] * sizes[1] + column

    def planes(self, input: Array, rois_spec: Spec) -> Array:
        owners = by_image(rois_spec, "ROIs", len(input)).owners.reshape(-1, 1, 1, 1)
        first = (
            np.arange(self.output_dim).reshape(-1, 1, 1) * self.group_size[0] * self.group_size[1]
        )
        return owners * input.shape[1] + first + self.cells(self.group_size, input.dtype)

    def offset_places(self, count: int, trans: Array) -> Array:
        """[(x, y), RoI, output channel, *bins]: where each bin's move is, in the flat Trans."""
        classes, area = trans.shape[1] // 2, self.part_size[0] * self.part_size[1]
        need(
            trans.size >= count * classes * 2 * area,
            f"Trans must be {[count, 2 * classes, *self.part_size]} for these RoIs and part_size",
        )
        own = np.arange(self.output_dim) // (self.output_dim // classes)
        planes = (np.arange(count)[:, None] * classes + own) * 2 + np.arange(2)[:, None, None]
        return planes[..., None, None] * area + self.cells(self.part_size, trans.dtype, True)

    def samples(self, input: Array, rois: Array, trans: Array) -> list[tuple[Array, ...]]:
        """Down and across: the samples' places, whether they count, and the RoIs' sides."""
        dtype, edges = rois.dtype, rounded(rois).T.reshape(4, -1, 1, 1, 1)
        moves = np.zeros(2, dtype)
        if not self.no_trans:
            moves = trans.ravel()[self.offset_places(len(rois), trans)] * self.trans_std
        rows, columns = np.indices((self.pooled_height, self.pooled_width), dtype)
        found = []
        for k, index, bins in (1, rows, self.pooled_height), (0, columns, self.pooled_width):
            start = edges[k] * self.spatial_scale - 0.5
            side = np.maximum((edges[k + 2] + 1) * self.spatial_scale - 0.5 - start, 0.1)
            starts = index * (side / bins) + start + moves[k] * side
            step = side / bins / self.sample_per_part
            places = (
                starts[..., None] + np.arange(self.sample_per_part, dtype=dtype) * step[..., None]
            )
            found.append((places, (places >= -0.5) & (places <= input.shape[3 - k] - 0.5), side))
        return found

    @staticmethod
    def taps(
        input: Array, samples: list[tuple[Array, ...]], derivative: bool = False
    ) -> list[Taps]:
        return [
            interpolating(
                places, counted / counted.sum(-1, keepdims=True).clip(1), size, derivative
            )
            for (places, counted, _), size in zip(samples, input.shape[2:])
        ]

    def run(self, input: Array, rois: Array, rois_spec: Spec, trans: Array) -> tuple[Array, Array]:
        samples = self.samples(input, rois, trans)
        out = gather(input, self.planes(input, rois_spec), *self.taps(input, samples))
        down, across = (counted.sum(-1, dtype=out.dtype) for _, counted, _ in samples)
        return out, np.zeros_like(out) + down * across

    def backward(
        self, input: Array, rois: Array, rois_spec: Spec, trans: Array, d_output: Array
    ) -> tuple[Array, Array]:
        samples, planes = self.samples(input, rois, trans), self.planes(input, rois_spec)
        (down, across), d_trans = self.taps(input, samples), np.zeros_like(trans, order="C")
        if not self.no_trans:
            by_y, by_x = self.taps(input, samples, derivative=True)
            places = self.offset_places(len(rois), trans)
            for k, moved in enumerate([(down, by_x), (by_y, across)]):
                side = np.nan_to_num(samples[1 - k][2])
                d_moves = gather(input, planes, *moved) * d_output * side * self.trans_std
                np.add.at(d_trans.reshape(-1), places[k].ravel(), d_moves.ravel())
        return scatter(d_output, input.shape, planes, down, across), d_trans


class roi_perspective_transform(Op):
    """Straighten quadrilaterals, whose corners (x, y) go clockwise from the top left.

    Each keeps its aspect ratio if the width allows. Mask marks the pixels that were read, and
    TransformMatrix takes an output pixel (x, y, 1) to its source.
    """

    inputs = {"X": floats, "ROIs": constant(floats)}
    outputs = {
        "Out": floats,
        "Mask": ints,
        "TransformMatrix": constant(floats),
        "Out2InIdx": scratch,
        "Out2InWeights": scratch,
    }
    linear = "jointly"
    spatial_scale: float = 1.0
    transformed_height: int = 1
    transformed_width: int = 1

    def infer(self, x: Spec, rois: Spec) -> tuple[Spec, ...]:
        sizes, count = (self.transformed_height, self.transformed_width), rois.shape[0]
        out = pooled_spec(x, rois, self.spatial_scale, sizes, width=8)
        mask, matrix = out.replace((count, 1, *sizes), "int32"), out.replace((count, 9))
        return out.replace(lod=rois.lod), mask, matrix, out.replace(dtype="int32"), out

    def homography(self, xs: Array, ys: Array) -> list[Array]:
        """The matrices' nine entries, from the corners' coordinates [corner, RoI, ...]."""
        dx, dy = xs - np.roll(xs, -1, 0), ys - np.roll(ys, -1, 0)
        top, right, bottom, left = np.sqrt(dx * dx + dy * dy)
        last_row = max(self.transformed_height - 1, 1)
        natural = rounded((top + bottom) * last_row / (right + left))
        last_column = np.nan_to_num(natural, posinf=1).clip(1, max(self.transformed_width - 1, 1))
        (dx1, dx2, dx3), (dy1, dy2, dy3) = (
            (c[1] - c[2], c[3] - c[2], c[0] - c[1] + c[2] - c[3]) for c in (xs, ys)
        )
        determinant = (dx1 * dy2 - dx2 * dy1).astype(np.float64) + 1e-5
        g = ((dx3 * dy2 - dx2 * dy3) / determinant / last_column).astype(xs.dtype)
        h = ((dx1 * dy3 - dx3 * dy1) / determinant / last_row).astype(xs.dtype)
        entries = []
        for c in xs, ys:
            entries.append((c[1] - c[0] + g * last_column * c[1]) / last_column)
            entries += [(c[3] - c[0] + h * last_row * c[3]) / last_row, c[0]]
        return [*entries, g, h, np.ones_like(g)]

    def sampling(self, rois: Array, shape: tuple[int, ...]) -> tuple[list[Taps], Array, Array]:
        """The taps down and across, the mask, and the matrices."""
        corners = (rois * self.spatial_scale).T.reshape(8, -1, 1, 1, 1)
        m = self.homography(corners[0::2], corners[1::2])
        row, column = np.indices((self.transformed_height, self.transformed_width), rois.dtype)
        u, v, w = (m[k] * column + m[k + 1] * row + m[k + 2] for k in (0, 3, 6))
        x, y = u / w, v / w
        mask = _is_inside(x, y, corners[0::2], corners[1::2])
        axes = list(zip((y, x), shape[2:]))
        for places, size in axes:
            mask &= (places + 0.5 >= SLACK) & (size - 0.5 - places >= SLACK)
        taps = [interpolating(places[..., None], mask[..., None], size) for places, size in axes]
        return taps, mask, np.stack(m, -1).reshape(-1, 9)

    def run(self, x: Array, rois: Array, rois_spec: Spec) -> tuple[Array, ...]:
        planes = planes_of(by_image(rois_spec, "ROIs", len(x)), x.shape[1])
        taps, mask, matrices = self.sampling(rois, x.shape)
        return gather(x, planes, *taps), mask.astype(np.int32), matrices

    def backward(self, x_spec: Spec, rois: Array, rois_spec: Spec, d_out: Array) -> Array:
        planes = planes_of(by_image(rois_spec, "ROIs"), x_spec.shape[1])
        return scatter(d_out, x_spec.shape, planes, *self.sampling(rois, x_spec.shape)[0])


def _is_inside(x: Array, y: Array, xs: Array, ys: Array) -> Array:
    """Whether points are on a polygon's outline, or a ray to their right crosses it oddly often."""
    xe, ye = np.roll(xs, -1, 0), np.roll(ys, -1, 0)

    def between(value: Array, a: Array, b: Array) -> Array:
        return (np.minimum(a, b) - value < SLACK) & (value - np.maximum(a, b) < SLACK)

    is_level, gap = abs(ys - ye) < SLACK, (y - ys) * (xe - xs) / (ye - ys) + xs - x
    on_level = (abs(y - ys) < SLACK) & (abs(y - ye) < SLACK) & between(x, xs, xe)
    on_edge = np.where(is_level, on_level, (abs(gap) < SLACK) & between(y, ys, ye))
    crosses = ~is_level & between(y, ys, ye) & (y - np.minimum(ys, ye) >= SLACK) & (gap > SLACK)
    return on_edge.any(0) | (crosses.sum(0) % 2 == 1)

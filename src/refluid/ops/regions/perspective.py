"""Straightening quadrilaterals that are seen in perspective."""

import numpy as np

from refluid.ops import constant, floats, ints, scratch, size
from refluid.ops.regions.batches import by_image
from refluid.ops.regions.points import Warping
from refluid.ops.regions.pooling import pooled_spec
from refluid.ops.regions.taps import Taps, interpolating, rounded
from refluid.values import Array, Spec

SLACK = 1e-4  # a point this near to an edge, in pixels, is on it


class roi_perspective_transform(Warping):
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
        corners = (rois * self.spatial_scale).T[..., None]
        m = self.homography(corners[0::2], corners[1::2])
        row, column = np.indices(
            (self.transformed_height, self.transformed_width), rois.dtype
        ).reshape(2, -1)
        u, v, w = (m[k] * column + m[k + 1] * row + m[k + 2] for k in (0, 3, 6))
        x, y = u / w, v / w
        mask = _is_inside(x, y, corners[0::2], corners[1::2])
        axes = list(zip((y, x), shape[2:]))
        for places, pixels in axes:
            mask &= (places + 0.5 >= SLACK) & (pixels - 0.5 - places >= SLACK)
        taps = [
            interpolating(places[..., None], mask[..., None], pixels) for places, pixels in axes
        ]
        return taps, mask, np.stack(m, -1).reshape(-1, 9)

    def run(
        self, x: Array, rois: Array, rois_spec: Spec, out_spec: Spec, mask_spec: Spec
    ) -> tuple[Array, ...]:
        taps, mask, matrices = self.sampling(rois, x.shape)
        out = self.sample(x, by_image(rois_spec, "ROIs", len(x)), *taps).copy()
        return out.reshape(out_spec.shape), mask.astype(np.int32).reshape(mask_spec.shape), matrices

    def backward(self, x_spec: Spec, rois: Array, rois_spec: Spec, d_out: Array) -> Array:
        images, taps = by_image(rois_spec, "ROIs"), self.sampling(rois, x_spec.shape)[0]
        d_out = d_out.reshape(*d_out.shape[:2], size(d_out.shape[2:]))
        return self.unsample(d_out, x_spec.shape, images, *taps)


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

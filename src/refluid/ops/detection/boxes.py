"""The geometry of boxes. The last axis is (left, top, right, bottom), and the others broadcast.

A box that is not `normalized` is in pixels and includes its last row and column, so its sides
are one longer than the differences of its corners.
"""

from typing import Any

import numpy as np

from refluid.values import Array


def sides(boxes: Array, normalized: bool = True) -> Array:
    """(width, height)."""
    return boxes[..., 2:] - boxes[..., :2] + int(not normalized)


def areas(boxes: Array, normalized: bool = True) -> Array:
    """Signed: a box that is inside out along one axis has a negative area."""
    lengths = sides(boxes, normalized)
    return lengths[..., 0] * lengths[..., 1]


def intersections(a: Array, b: Array, normalized: bool = True) -> Array:
    """The areas that boxes share."""
    width, height = (
        np.minimum(a[..., k + 2], b[..., k + 2]) - np.maximum(a[..., k], b[..., k]) for k in (0, 1)
    )
    extra = int(not normalized)
    return np.maximum(width + extra, 0) * np.maximum(height + extra, 0)


def iou(a: Array, b: Array, normalized: bool = True, epsilon: float = 0.0) -> Array:
    """Intersection over union, and 0 where there is no intersection."""
    shared = intersections(a, b, normalized)
    union = areas(a, normalized) + areas(b, normalized) - shared + epsilon
    return shared / np.where(shared == 0, 1, union)


def pairwise_iou(a: Array, b: Array, normalized: bool = True, epsilon: float = 0.0) -> Array:
    """[N, M], from [N, 4] and [M, 4]."""
    return iou(a[..., :, None, :], b[..., None, :, :], normalized, epsilon)


def centers(boxes: Array, normalized: bool = True) -> Array:
    """(x, y), half a side from the first corner."""
    return boxes[..., :2] + sides(boxes, normalized) / 2


def corners(center: Array, size: Array, normalized: bool = True) -> Array:
    """The boxes with these centres and sides."""
    return np.concatenate([center - size / 2, center + size / 2 - int(not normalized)], -1)


def encode(boxes: Array, anchors: Array, normalized: bool = True) -> Array:
    """Deltas: the shift of the centre in anchor sides, and the logarithms of the sides' ratios."""
    scale = sides(anchors, normalized)
    shift = (centers(boxes, normalized) - centers(anchors, normalized)) / scale
    return np.concatenate([shift, np.log(sides(boxes, normalized) / scale)], -1)


def decode(
    deltas: Array, anchors: Array, normalized: bool = True, largest_log: float = np.inf
) -> Array:
    """The inverse of `encode`. Multiply the deltas by their variances first."""
    scale = sides(anchors, normalized)
    center = deltas[..., :2] * scale + centers(anchors, normalized)
    return corners(center, np.exp(np.minimum(deltas[..., 2:], largest_log)) * scale, normalized)


def clip(boxes: Array, height: Any, width: Any) -> Array:
    """Keep pixel boxes inside an image. Its sizes broadcast against `boxes[..., 0]`."""
    last = np.stack([width, height, width, height], -1).astype(boxes.dtype) - 1
    return np.maximum(np.minimum(boxes, last), 0)


def original_size(im_info: Array) -> tuple[Array, Array]:
    """(height, width) before resizing, from rows of (height, width, scale). Halves round up."""
    size = np.floor((im_info[..., :2] / im_info[..., 2:3]).astype(np.float64) + 0.5)
    return size[..., 0], size[..., 1]

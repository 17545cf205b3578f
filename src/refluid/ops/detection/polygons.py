"""The overlap of simple polygons, convex or not. The last axis is (x1, y1, x2, y2, ...)."""

import numpy as np

from refluid.values import Array


def polygon_iou(a: Array, b: Array) -> Array:
    """Intersection over union, and 0 where either is empty. The other axes broadcast."""
    edges_a, edges_b = _edges(a), _edges(b)
    area_a, area_b, shared = _area(*edges_a), _area(*edges_b), _intersection(edges_a, edges_b)
    # The edges' terms cancel only to rounding where the polygons are apart.
    empty = (area_a * area_b == 0) | (shared <= 1e-12 * (area_a + area_b))
    return np.where(empty, 0, shared / np.where(empty, 1, area_a + area_b - shared)).astype(a.dtype)


def _edges(polygons: Array) -> list[Array]:
    """x and y at the start of each edge, and at its end."""
    x, y = polygons[..., 0::2].astype(np.float64), polygons[..., 1::2].astype(np.float64)
    return [x, y, np.roll(x, -1, -1), np.roll(y, -1, -1)]


def _area(x0: Array, y0: Array, x1: Array, y1: Array) -> Array:
    return np.abs((x0 * y1 - y0 * x1).sum(-1)) / 2


def _intersection(edges_a: list[Array], edges_b: list[Array]) -> Array:
    """A polygon is the signed sum of the regions under its edges.

    So two polygons share the signed sum, over pairs of edges, of the region under both. With
    min(p, q) = (p + q - |p - q|) / 2, the terms in p and q alone cancel round a closed outline.
    """
    a, b = [each[..., :, None] for each in edges_a], [each[..., None, :] for each in edges_b]
    left = np.maximum(np.minimum(a[0], a[2]), np.minimum(b[0], b[2]))
    right = np.minimum(np.maximum(a[0], a[2]), np.maximum(b[0], b[2]))
    first, last = (_height(x, *a) - _height(x, *b) for x in (left, right))
    span, crossing = np.abs(first) + np.abs(last), first * last < 0
    mean_gap = np.where(crossing, (first**2 + last**2) / np.where(crossing, span, 1), span) / 2
    signs = np.sign(a[2] - a[0]) * np.sign(b[2] - b[0])
    return np.abs((signs * np.maximum(right - left, 0) * mean_gap).sum((-2, -1))) / 2


def _height(x: Array, x0: Array, y0: Array, x1: Array, y1: Array) -> Array:
    return y0 + (y1 - y0) * (x - x0) / np.where(x1 == x0, 1, x1 - x0)

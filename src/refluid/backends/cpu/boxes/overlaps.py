"""How much boxes and polygons overlap. `extra` is 1 for boxes in pixels, and otherwise 0."""

from typing import Any

import numpy as np

from refluid.backends.cpu.jit import Matrix, OutIndices, helper, inlined, kernel
from refluid.values import Array

_ZERO: Any = np.float32(0)


def near_any(boxes: Matrix, truths: Matrix, threshold: float) -> Array:
    """Which boxes overlap one of the true boxes by more than the threshold."""
    counts = np.zeros(len(boxes), np.int64)
    _count_near(boxes.T, truths, threshold, counts)
    return counts > 0


@inlined
def area(left: float, top: float, right: float, bottom: float, extra: float) -> float:
    inside_out = (right < left) | (bottom < top)
    return _ZERO if inside_out else (right - left + extra) * (bottom - top + extra)


@inlined
def overlap(
    left_a: float,
    top_a: float,
    right_a: float,
    bottom_a: float,
    left_b: float,
    top_b: float,
    right_b: float,
    bottom_b: float,
    areas: float,
    extra: float,
) -> float:
    """The IoU of two boxes whose areas add up to `areas`."""
    apart = (left_b > right_a) | (right_b < left_a) | (top_b > bottom_a) | (bottom_b < top_a)
    width = max(min(right_a, right_b) - max(left_a, left_b) + extra, _ZERO)
    height = max(min(bottom_a, bottom_b) - max(top_a, top_b) + extra, _ZERO)
    shared = width * height
    return _ZERO if apart else shared / (areas - shared)


@helper
def _polygon_iou(polygons: Matrix, i: int, j: int) -> Any:
    """As in `ops.detection.polygons`, which explains it."""
    width, area_a, area_b, shared = polygons.shape[1], 0.0, 0.0, 0.0
    for p in range(0, width, 2):
        ax0, ay0 = np.float64(polygons[i, p - 2]), np.float64(polygons[i, p - 1])
        ax1, ay1 = np.float64(polygons[i, p]), np.float64(polygons[i, p + 1])
        area_a += ax0 * ay1 - ay0 * ax1
        for q in range(0, width, 2):
            bx0, by0 = np.float64(polygons[j, q - 2]), np.float64(polygons[j, q - 1])
            bx1, by1 = np.float64(polygons[j, q]), np.float64(polygons[j, q + 1])
            if p == 0:
                area_b += bx0 * by1 - by0 * bx1
            left, right = max(min(ax0, ax1), min(bx0, bx1)), min(max(ax0, ax1), max(bx0, bx1))
            if left < right:
                slope_a, slope_b = (ay1 - ay0) / (ax1 - ax0), (by1 - by0) / (bx1 - bx0)
                first = ay0 + slope_a * (left - ax0) - by0 - slope_b * (left - bx0)
                last = first + (slope_a - slope_b) * (right - left)
                span = abs(first) + abs(last)
                gap = (first * first + last * last) / span if first * last < 0 else span
                shared += (right - left) * (gap if (ax0 < ax1) == (bx0 < bx1) else -gap)
    area_a, area_b, shared = abs(area_a) / 2, abs(area_b) / 2, abs(shared) / 4
    if area_a * area_b == 0 or shared <= 1e-12 * (area_a + area_b):
        return _ZERO
    return np.float32(shared / (area_a + area_b - shared))


@inlined
def overlap_of(boxes: Matrix, i: int, j: int, extra: float) -> float:
    """The IoU of two rows, which are polygons if they have more than four coordinates."""
    if boxes.shape[1] > 4:
        return _polygon_iou(boxes, i, j)
    left, top, right, bottom = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
    x0, y0, x1, y1 = boxes[j, 0], boxes[j, 1], boxes[j, 2], boxes[j, 3]
    areas = area(left, top, right, bottom, extra) + area(x0, y0, x1, y1, extra)
    return overlap(left, top, right, bottom, x0, y0, x1, y1, areas, extra)


@kernel
def _count_near(coordinates: Matrix, truths: Matrix, threshold: float, counts: OutIndices) -> None:
    # Contiguous copies, so that the loop over the boxes is vectorised.
    boxes, near = coordinates.copy(), np.zeros(len(counts), np.int32)
    for truth in truths:
        left, top, right, bottom = truth[0], truth[1], truth[2], truth[3]
        own = area(left, top, right, bottom, _ZERO)
        for k in range(len(near)):
            x0, y0, x1, y1 = boxes[0, k], boxes[1, k], boxes[2, k], boxes[3, k]
            areas = own + area(x0, y0, x1, y1, _ZERO)
            near[k] += overlap(x0, y0, x1, y1, left, top, right, bottom, areas, _ZERO) > threshold
    for k in range(len(near)):
        counts[k] = near[k]

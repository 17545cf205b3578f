"""Greedy non-maximum suppression of float32 boxes."""

import numpy as np

from refluid.backends.cpu.jit import Matrix, OutIndices, kernel


def suppress(
    boxes: Matrix, threshold: float, eta: float = 1.0, normalized: bool = True, limit: int = -1
) -> OutIndices:
    """The twin of `ops.detection.suppression.suppress`, for boxes of four coordinates."""
    kept = np.empty(len(boxes), np.int64)
    return kept[: _suppress(boxes, threshold, eta, float(not normalized), limit, kept)]


@kernel
def _suppress(
    boxes: Matrix, threshold: float, eta: float, extra: float, limit: int, kept: OutIndices
) -> int:
    # The survivors are stored by coordinate, so that the inner loop is vectorised.
    lefts, tops = np.empty(len(boxes), np.float32), np.empty(len(boxes), np.float32)
    rights, bottoms, areas = np.empty_like(lefts), np.empty_like(lefts), np.empty_like(lefts)
    count, zero = 0, np.float32(0)
    for i in range(len(boxes)):
        if count == limit:
            break
        left, top, right, bottom = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        area = (right - left + extra) * (bottom - top + extra)
        areas[count] = zero if right < left or bottom < top else area
        area, beaten = areas[count], 0
        for k in range(count):
            apart = (lefts[k] > right) | (rights[k] < left) | (tops[k] > bottom)
            apart |= bottoms[k] < top
            width = max(min(right, rights[k]) - max(left, lefts[k]) + extra, zero)
            height = max(min(bottom, bottoms[k]) - max(top, tops[k]) + extra, zero)
            shared = width * height
            overlap = zero if apart else shared / (area + areas[k] - shared)
            beaten += not overlap <= threshold
        if not beaten:
            lefts[count], tops[count], rights[count], bottoms[count] = left, top, right, bottom
            kept[count] = i
            count += 1
            if eta < 1 and threshold > 0.5:
                threshold *= eta
    return count

"""Non-maximum suppression in float32: the twins of `ops.detection.suppression`'s functions."""

import math

import numpy as np

from refluid.backends.cpu.boxes.overlaps import area, overlap, overlap_of
from refluid.backends.cpu.jit import Matrix, OutIndices, OutMatrix, kernel


def suppress(
    boxes: Matrix, threshold: float, eta: float = 1.0, normalized: bool = True, limit: int = -1
) -> OutIndices:
    """The places of the boxes that no earlier survivor overlaps by more than `threshold`."""
    kept = np.empty(len(boxes), np.int64)
    return kept[: _suppress(boxes, threshold, eta, float(not normalized), limit, kept)]


def decays(boxes: Matrix, gaussian: bool, sigma: float, normalized: bool) -> OutMatrix:
    """Matrix NMS: what is left of the score of each box."""
    left = np.empty((1, len(boxes)), np.float32)
    _decays(boxes, gaussian, sigma, float(not normalized), left)
    return left[0]


def merge_runs(
    boxes: OutMatrix, scores: OutMatrix, threshold: float, normalized: bool
) -> OutIndices:
    """Merge each box into the one before it, in place. Returns where the runs start."""
    starts = np.empty(len(boxes), np.int64)
    return starts[: _merge_runs(boxes, scores[None], threshold, float(not normalized), starts)]


@kernel
def _suppress(
    boxes: Matrix, threshold: float, eta: float, extra: float, limit: int, kept: OutIndices
) -> int:
    # The survivors are stored by coordinate, so that the loop over them is vectorised.
    stored = np.empty((5, len(boxes)), np.float32)
    lefts, tops, rights, bottoms, areas = stored[0], stored[1], stored[2], stored[3], stored[4]
    count = 0
    for i in range(len(boxes)):
        if count == limit:
            break
        left, top, right, bottom = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        own, beaten = area(left, top, right, bottom, extra), 0
        if boxes.shape[1] == 4:
            for k in range(count):
                x0, y0, x1, y1, both = lefts[k], tops[k], rights[k], bottoms[k], own + areas[k]
                shared = overlap(left, top, right, bottom, x0, y0, x1, y1, both, extra)
                beaten += not shared <= threshold
        else:
            for k in range(count):
                if not overlap_of(boxes, i, kept[k], extra) <= threshold:
                    beaten = 1
                    break
        if not beaten:
            lefts[count], tops[count], rights[count], bottoms[count] = left, top, right, bottom
            areas[count], kept[count] = own, i
            count += 1
            if eta < 1 and threshold > 0.5:
                threshold *= eta
    return count


@kernel
def _decays(boxes: Matrix, gaussian: bool, sigma: float, extra: float, left: OutMatrix) -> None:
    suffered, one = np.zeros(len(boxes), np.float32), np.float32(1)
    for i in range(len(boxes)):
        least = np.float32(0 if gaussian else 1)  # a Gaussian's exponent, to take one `exp`
        for j in range(i):
            shared = overlap_of(boxes, i, j, extra)
            if shared > suffered[i]:
                suffered[i] = shared
            if gaussian:
                decay = (suffered[j] * suffered[j] - shared * shared) * sigma
            else:
                decay = (one - shared) / (one - suffered[j])
            if decay < least:
                least = decay
        left[0, i] = math.exp(least) if gaussian else least


@kernel
def _merge_runs(
    boxes: OutMatrix, scores: OutMatrix, threshold: float, extra: float, starts: OutIndices
) -> int:
    count = first = 0
    for i in range(len(boxes)):
        if i and overlap_of(boxes, i, first, extra) > threshold:
            new, old = scores[0, i], scores[0, first]
            for k in range(boxes.shape[1]):
                boxes[first, k] = (boxes[i, k] * new + boxes[first, k] * old) / (new + old)
            scores[0, first] = new + old
        else:
            starts[count] = first = i
            count += 1
    return count

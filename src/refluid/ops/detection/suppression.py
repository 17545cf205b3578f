"""Non-maximum suppression (NMS) among the boxes of one class: greedy, soft, and by merging."""

from collections.abc import Callable

import numpy as np

from refluid.ops.definition import Op
from refluid.ops.detection.boxes import areas, intersections
from refluid.ops.detection.polygons import polygon_iou
from refluid.values import Array

Suppress = Callable[..., Array]


def overlap(a: Array, b: Array, normalized: bool = True) -> Array:
    """The IoU by which NMS judges boxes, or polygons if there are more than four coordinates.

    It differs from `iou` at the edges: pixel boxes less than a pixel apart share nothing, a box
    that is inside out has no area, and two empty boxes that touch give NaN.
    """
    if a.shape[-1] > 4:
        return polygon_iou(a, b)
    apart = ((b[..., :2] > a[..., 2:]) | (b[..., 2:] < a[..., :2])).any(-1)
    area_a, area_b = (
        np.where((each[..., 2:] < each[..., :2]).any(-1), 0, areas(each, normalized))
        for each in (a, b)
    )
    shared = intersections(a, b, normalized)
    with np.errstate(all="ignore"):
        return np.where(apart, 0, shared / (area_a + area_b - shared))


def ranked(scores: Array, floor: float | None = None, top_k: int = -1) -> Array:
    """The places of the `top_k` best scores above `floor`, best first. Ties keep their order."""
    places = np.arange(len(scores)) if floor is None else np.flatnonzero(scores > floor)
    if 0 < top_k < len(places) // 2:  # a partition is much cheaper than a sort
        falling = -scores[places]
        places = places[~(falling > np.partition(falling, top_k - 1)[top_k - 1])]
    places = places[np.argsort(-scores[places], kind="stable")]
    return places if top_k < 0 else places[:top_k]


def suppress(
    boxes: Array, threshold: float, eta: float = 1.0, normalized: bool = True, limit: int = -1
) -> Array:
    """The places of the boxes that no earlier survivor overlaps by more than `threshold`.

    The boxes come best first. Each survivor multiplies a threshold above 0.5 by `eta`, if that
    is below 1. It stops at `limit` survivors, unless that is negative.
    """
    kept: list[int] = []
    waiting, worst = np.arange(len(boxes)), np.zeros(len(boxes), boxes.dtype)
    bound = boxes.dtype.type(np.float32(threshold))
    while len(waiting) and len(kept) != limit:
        kept.append(waiting[0])
        if eta < 1 and bound > 0.5:
            bound *= np.float32(eta)
        worst = np.maximum(worst[1:], overlap(boxes[waiting[1:]], boxes[waiting[0]], normalized))
        waiting, worst = waiting[1:][worst <= bound], worst[worst <= bound]
    return np.array(kept, np.int64)


def decays(boxes: Array, gaussian: bool, sigma: float, normalized: bool) -> Array:
    """Matrix NMS: what is left of the score of each box. They come best first.

    A better box takes more the more it overlaps, and less the more it is overlapped itself.
    """
    overlaps = np.triu(overlap(boxes[:, None], boxes, normalized), 1)  # [better, worse]
    suffered = np.fmax(overlaps, 0).max(0, initial=0)[:, None]
    if gaussian:
        left = np.exp((suffered * suffered - overlaps * overlaps) * sigma)
    else:
        left = (1 - overlaps) / (1 - suffered)
    return np.fmin(left, 1).min(0, initial=1)


def merge_runs(boxes: Array, scores: Array, threshold: float, normalized: bool) -> Array:
    """Merge each box into the one before it, if they overlap. Returns where the runs start.

    There, in place, the box becomes the run's mean weighted by score, and the score its sum.
    """
    starts: list[int] = []
    for i in range(len(boxes)):
        if i and overlap(boxes[i], boxes[first := starts[-1]], normalized) > threshold:
            total = scores[i] + scores[first]
            boxes[first] = (boxes[i] * scores[i] + boxes[first] * scores[first]) / total
            scores[first] = total
        else:
            starts.append(i)
    return np.array(starts, np.int64)


class Suppressing(Op):
    """An operator that calls `self.suppress`, which a back end may replace with a faster twin."""

    suppress: Suppress = staticmethod(suppress)

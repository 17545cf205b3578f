"""From scored boxes to detections: rows of (label, score, coordinates), grouped by image."""

from typing import Any, NamedTuple

import numpy as np

from refluid.ops import constant, floats, ints, need, optional, same_dtype
from refluid.ops.detection.suppression import Suppressing, decays, merge_runs, ranked
from refluid.values import Array, Level, Spec, Tensor, dense
from refluid.values.lod import UNKNOWN, LoD


class Detections(NamedTuple):
    rows: Tensor
    sources: Tensor  # each one's place among all the batch's boxes
    counts: Array  # for each image


class Detector(Suppressing):
    """Thins out each class of each image, then keeps the image's `keep_top_k` best.

    Scores is [images, classes, boxes] for BBoxes of [images, boxes, coordinates]. Or each class
    has its own boxes: Scores is [boxes, classes] for BBoxes of [boxes, classes, 4], with a LoD.
    """

    inputs, outputs = {"BBoxes": floats, "Scores": floats}, {"Out": constant(floats)}
    differentiable = False
    score_threshold: float
    nms_top_k: int
    keep_top_k: int
    background_label: int = 0
    normalized: bool = True

    widths: tuple[int, ...] = (4, 8, 16, 24, 32)  # coordinates in a box or a polygon
    score_ranks: tuple[int, ...] = (3,)

    def survivors(self, boxes: Array, scores: Array) -> Array:
        """The places that are kept, of one class in one image."""
        raise NotImplementedError

    def best(self, scores: Array) -> Array:
        """Which of an image's survivors to keep, in the order of the result."""
        return np.sort(ranked(scores, top_k=self.keep_top_k))

    def infer(self, b_boxes: Spec, scores: Spec) -> Any:
        same_dtype(scores, b_boxes)
        width = b_boxes.shape[2] + 2 if b_boxes.ndim == 3 and b_boxes.shape[2] > 0 else -1
        rows = scores.replace([-1, width], lod=(UNKNOWN,))
        return rows, rows.replace([-1, 1], "int32"), rows.replace([-1], "int32", ())

    def detect(self, boxes: Array, scores: Array, lod: LoD = ()) -> Detections:
        ranks = " or ".join(map(str, self.score_ranks))
        need(scores.ndim in self.score_ranks, f"Scores must be of rank {ranks}")
        shared = scores.ndim == 3
        sizes, widths = (scores.shape[::2], self.widths) if shared else (scores.shape, (4,))
        need(
            boxes.shape[:-1] == sizes and boxes.shape[-1] in widths,
            f"for these Scores, BBoxes must be {list(sizes)} with a last size in {list(widths)}",
        )
        need(shared or lod, "with Scores of rank 2, BBoxes must have a LoD")
        level = Level(np.arange(len(boxes) + 1) * boxes.shape[1]) if shared else lod[-1]
        rows, sources = [np.empty((0, boxes.shape[2] + 2), scores.dtype)], [np.empty(0, np.int64)]
        for image, (start, end) in enumerate(zip(level.starts, level.ends)):
            if shared:
                by_class = [boxes[image]] * scores.shape[1]
                labels, places, kept = self._in_image(by_class, scores[image])
                found, source = boxes[image, places], start + places
            else:
                by_class = list(boxes[start:end].swapaxes(0, 1))
                labels, places, kept = self._in_image(by_class, scores[start:end].T, in_order=True)
                found, source = boxes[start + places, labels], (start + places) * sizes[1] + labels
            rows.append(np.column_stack([labels.astype(kept.dtype), kept, found]))
            sources.append(source)
        counts = np.array([len(each) for each in sources[1:]], np.int32)
        lod, column = (
            (Level.from_lengths(counts),),
            np.concatenate(sources, dtype=np.int32)[:, None],
        )
        return Detections(dense(np.concatenate(rows), lod), dense(column, lod), counts)

    def _in_image(
        self, boxes: list[Array], scores: Array, in_order: bool = False
    ) -> tuple[Array, Array, Array]:
        """Labels, places and scores. `in_order` lists a class by place instead of by score."""
        nothing = np.empty(0, np.int64)
        kept = [
            nothing if label == self.background_label else self.survivors(*each)
            for label, each in enumerate(zip(boxes, scores))
        ]
        labels = np.arange(len(kept)).repeat([len(each) for each in kept])
        places = np.concatenate([nothing, *(map(np.sort, kept) if in_order else kept)])
        best = self.best(found := scores[labels, places])
        return labels[best], places[best], found[best]


def _or_marker(rows: Tensor) -> Tensor:
    """With no detection in the whole batch, Fluid's oldest operators give one sequence: [[-1]]."""
    return rows if len(rows.data) else dense(np.full((1, 1), -1, rows.data.dtype), (Level([0, 1]),))


class multiclass_nms(Detector):
    """Greedy suppression. Rows are in the order of their labels."""

    nms_threshold: float = 0.3
    nms_eta: float = 1.0
    score_ranks: tuple[int, ...] = (2, 3)

    def survivors(self, boxes: Array, scores: Array) -> Array:
        order = ranked(scores, self.score_threshold, self.nms_top_k)
        if len(order) < 2:
            return order
        return order[self.suppress(boxes[order], self.nms_threshold, self.nms_eta, self.normalized)]

    def run(self, b_boxes: Array, scores: Array, b_boxes_spec: Spec) -> Any:
        found = self.detect(b_boxes, scores, b_boxes_spec.lod)
        return (found.rows, found.sources) if "Index" in self.outputs else _or_marker(found.rows)


class multiclass_nms2(multiclass_nms):
    """Also gives each detection's place among the boxes. An empty result has no rows."""

    outputs = {"Out": constant(floats), "Index": ints}


class multiclass_nms3(multiclass_nms):
    """Paddle 2's, in which counts take the place of a LoD."""

    inputs = {"BBoxes": floats, "Scores": floats, "RoisNum": optional(ints)}
    outputs = {"Out": constant(floats), "Index": ints, "NmsRoisNum": ints}

    def infer(self, b_boxes: Spec, scores: Spec) -> Any:
        return tuple(spec.replace(lod=()) for spec in super().infer(b_boxes, scores))

    def run(self, b_boxes: Array, scores: Array, b_boxes_spec: Spec, rois_num: Any = None) -> Any:
        lod = b_boxes_spec.lod
        if rois_num is not None and scores.ndim == 2:
            fits = (rois_num >= 0).all() and rois_num.sum() == len(b_boxes)
            need(fits, f"RoisNum must be counts that add up to the {len(b_boxes)} boxes")
            lod = (Level.from_lengths(rois_num.ravel()),)
        rows, sources, counts = self.detect(b_boxes, scores, lod)
        return rows.data, sources.data, counts


class locality_aware_nms(multiclass_nms):
    """EAST's: neighbours in the list that overlap are merged before they are suppressed."""

    background_label: int = -1
    score_ranks = (3,)
    merge_runs = staticmethod(merge_runs)

    def survivors(self, boxes: Array, scores: Array) -> Array:
        starts = self.merge_runs(boxes, scores, self.nms_threshold, self.normalized)
        return starts[super().survivors(boxes[starts], scores[starts])]

    def run(self, b_boxes: Array, scores: Array, b_boxes_spec: Spec) -> Any:
        return super().run(b_boxes.copy(), scores.copy(), b_boxes_spec)


class matrix_nms(Detector):
    """SOLOv2's: overlaps lower scores instead of removing boxes. Rows are best first."""

    outputs = {"Out": constant(floats), "Index": ints, "RoisNum": ints}  # the last is Paddle 2's
    post_threshold: float = 0.0
    use_gaussian: bool = False
    gaussian_sigma: float = 2.0
    widths = (4,)
    decays = staticmethod(decays)

    def survivors(self, boxes: Array, scores: Array) -> Array:
        order = ranked(scores, self.score_threshold, self.nms_top_k)
        if len(order) > 1:
            options = self.use_gaussian, self.gaussian_sigma, self.normalized
            scores[order] *= self.decays(boxes[order], *options)
        return order[scores[order] > self.post_threshold]

    def best(self, scores: Array) -> Array:
        return ranked(scores, top_k=self.keep_top_k)

    def run(self, b_boxes: Array, scores: Array) -> Any:
        return tuple(self.detect(b_boxes, scores.copy()))

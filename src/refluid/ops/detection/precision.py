"""Mean average precision (mAP) of detections, as PASCAL VOC defines it."""

from typing import Any

import numpy as np

from refluid.ops import Op, floats, ints, maybe_unset, need, optional, sequences, shapes_fit
from refluid.ops.detection.boxes import pairwise_iou
from refluid.values import Array, Level, Spec, Tensor, dense
from refluid.values.lod import UNKNOWN


class detection_map(Op):
    """DetectRes has rows of (label, score, box), and Label of (label, [difficult,] box).

    The state is each class's count of true boxes, and its detections as rows of (score, is a hit)
    and (score, is a miss). It is carried on if HasState is not 0.
    """

    inputs = {
        "DetectRes": floats,
        "Label": floats,
        "HasState": optional(ints),
        "PosCount": optional(maybe_unset(ints)),
        "TruePos": optional(maybe_unset(floats)),
        "FalsePos": optional(maybe_unset(floats)),
    }
    outputs = {
        "MAP": floats,
        "AccumPosCount": ints,
        "AccumTruePos": floats,
        "AccumFalsePos": floats,
    }
    differentiable = False
    class_num: int
    background_label: int = 0
    overlap_threshold: float = 0.5
    evaluate_difficult: bool = True
    ap_type: str = "integral"

    def infer(self, detect_res: Spec, label: Spec) -> tuple[Spec, ...]:
        need(self.ap_type in ("integral", "11point"), "ap_type must be integral or 11point")
        need(
            any(shapes_fit(detect_res.shape, shape) for shape in [(-1, 6), (1, 1)]),
            "DetectRes must have rows of (label, score, left, top, right, bottom)",
        )
        need(label.ndim == 2 and label.shape[1] in (-1, 5, 6), "Label must have 5 or 6 columns")
        mean = detect_res.replace([1], lod=())
        records = mean.replace([-1, 2], lod=(UNKNOWN,))
        return mean, mean.replace([self.class_num, 1], "int32"), records, records

    def run(
        self,
        detect_res_tensor: Tensor,
        label_tensor: Tensor,
        has_state: Array | None,
        pos_count: Array | None,
        true_pos_tensor: Any,
    ) -> tuple[Any, ...]:
        truths, dtype = label_tensor.data, detect_res_tensor.data.dtype
        counted = np.ones(len(truths), bool)
        if truths.shape[1] == 6 and not self.evaluate_difficult:
            counted = np.abs(truths[:, 1]) < 1e-6
        classes = truths[counted, 0].astype(np.int64)
        need((classes >= 0).all(), "Label holds a negative class")
        counts = np.bincount(classes, minlength=self.class_num)
        labels, records = self._judged(detect_res_tensor, label_tensor, counted)
        known = counts > 0
        if has_state is not None and has_state.any() and pos_count is not None:
            need(true_pos_tensor, "with PosCount, TruePos must have a value too")
            counts[: self.class_num] += pos_count.ravel()[: self.class_num]
            known[: self.class_num] = True
            labels = np.concatenate([sequences(true_pos_tensor.spec, "TruePos").owners, labels])
            records = np.concatenate([true_pos_tensor.data, records], dtype=dtype)

        # Fluid compares `background_label` with a class's count. At 0, that skips absent classes.
        scored = np.flatnonzero(known & (counts != self.background_label))
        precisions = [self._average_precision(records[labels == k], counts[k]) for k in scored]
        mean = np.array([sum(precisions) / max(len(scored), 1)], dtype)

        stored = np.flatnonzero((labels >= 0) & (labels < self.class_num))
        lod = (Level.from_lengths(np.bincount(labels[stored], minlength=self.class_num)),)
        hits = records[stored[np.argsort(labels[stored], kind="stable")]]
        misses = np.column_stack([hits[:, 0], 1 - hits[:, 1]])
        totals = counts[: self.class_num, None].astype(np.int32)
        return mean, totals, dense(hits, lod), dense(misses, lod)

    def _judged(self, detections: Tensor, truths: Tensor, counted: Array) -> tuple[Array, Array]:
        """The label and (score, is a hit) of each detection, but for those of uncounted boxes."""
        labels, records = [np.empty(0, np.int64)], [np.empty((0, 2), detections.data.dtype)]
        if detections.data.shape == (1, 1):  # what NMS gives when it finds nothing
            return labels[0], records[0]
        ours, theirs = sequences(detections.spec, "DetectRes"), sequences(truths.spec, "Label")
        need(ours.count == theirs.count, f"{ours.count} images have labels for {theirs.count}")
        for image in range(ours.count):
            rows = detections.data[ours.starts[image] : ours.ends[image]]
            span = slice(theirs.starts[image], theirs.ends[image])
            rows, hits = self._judged_image(rows, truths.data[span], counted[span])
            labels.append(rows[:, 0].astype(np.int64))
            records.append(np.column_stack([rows[:, 1], hits]))
        return np.concatenate(labels), np.concatenate(records)

    def _judged_image(self, rows: Array, truths: Array, counted: Array) -> tuple[Array, Array]:
        """A hit is the best-scored detection among those whose nearest true box is the same."""
        hits = np.zeros(len(rows), bool)
        if not len(truths):
            return rows, hits
        alike = rows[:, :1].astype(np.int64) == truths[:, 0].astype(np.int64)
        order = np.argsort(np.where(alike.any(1), -rows[:, 1], 0), kind="stable")
        rows, alike = rows[order], alike[order]
        overlaps = np.where(alike, pairwise_iou(rows[:, 2:].clip(0, 1), truths[:, -4:]), -np.inf)
        nearest, near = overlaps.argmax(1), overlaps.max(1) > self.overlap_threshold
        hits[np.flatnonzero(near)[np.unique(nearest[near], return_index=True)[1]]] = True
        judged = ~near | counted[nearest]
        return rows[judged], hits[judged]

    def _average_precision(self, records: Array, count: int) -> float:
        hits = records[np.argsort(-records[:, 0], kind="stable"), 1]
        found = hits.cumsum()
        precision = found / np.arange(1, len(hits) + 1)
        if self.ap_type == "integral":
            return float((precision * hits).sum() / max(count, 1))
        # The recall is rounded to the scores' dtype first, as in Fluid.
        recall = (found / found.dtype.type(max(count, 1))).astype(np.float64)
        return sum(precision[recall >= tenth / 10].max(initial=0) for tenth in range(11)) / 11

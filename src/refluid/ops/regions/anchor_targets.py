"""What each anchor is trained to predict."""

import numpy as np

from refluid.ops import Op, floats, ints, same_dtype
from refluid.ops.detection import boxes
from refluid.ops.regions.batches import joined, need_rows, reservoir, split
from refluid.values import Array, Spec, Tensor

TIE = 1e-5  # overlaps that differ by less are equal


class AnchorTargets(Op):
    """An anchor is foreground if it overlaps a true box enough, or as much as any anchor does.

    It is background if it overlaps every true box little. The indices count through the anchors
    of the whole batch: LocationIndex those with a box to learn, and ScoreIndex those with a label.
    """

    inputs = {"Anchor": floats, "GtBoxes": floats, "IsCrowd": ints, "ImInfo": floats}
    outputs = {
        "LocationIndex": ints,
        "ScoreIndex": ints,
        "TargetLabel": ints,
        "TargetBBox": floats,
        "BBoxInsideWeight": floats,
    }
    differentiable = False

    def infer(self, anchor: Spec, gt_boxes: Spec, im_info: Spec) -> tuple[Spec, ...]:
        need_rows(anchor, "Anchor")
        need_rows(gt_boxes, "GtBoxes")
        need_rows(im_info, "ImInfo", 3)
        same_dtype(anchor, gt_boxes, im_info)
        return _specs(anchor)[: len(self.outputs)]

    def sampled(self, foreground: Array, background: Array) -> tuple[Array, Array]:
        return foreground, background

    def targets(
        self,
        anchors: Array,
        indices: Array,
        truths: Array,
        labels: Array,
        bounds: tuple[float, float],
    ) -> list[Array]:
        """One image's rows of the outputs. `bounds` are for background and for foreground."""
        # With each coordinate contiguous, NumPy's inner loops run over the anchors.
        overlaps = boxes.pairwise_iou(truths, np.asfortranarray(anchors), False)
        most = overlaps.max(0, initial=0)
        is_nearest = (abs(overlaps - overlaps.max(1, initial=0, keepdims=True)) < TIE).any(0)
        wanted, background = self.sampled(
            np.flatnonzero(is_nearest | (most >= bounds[1]) & bool(len(truths))),
            np.flatnonzero(most < bounds[0]),
        )
        # Background wins where an anchor is both. A row without weight then takes its place.
        foreground = np.setdiff1d(wanted, background)
        fillers = len(wanted) - len(foreground)
        located = np.concatenate([wanted[:1].repeat(fillers), foreground])
        matched = overlaps[:, located].argmax(0) if len(located) else located
        return [
            indices[located],
            indices[np.concatenate([foreground, np.sort(background)])],
            np.concatenate([labels[matched[fillers:]], np.zeros_like(background)]),
            boxes.encode(truths[matched], anchors[located], False),
            (np.arange(len(located)) >= fillers).repeat(4),
        ]


def _specs(like: Spec) -> tuple[Spec, ...]:
    box = like.replace((-1, 4), lod=())
    index, column = box.replace((-1,), "int32"), box.replace((-1, 1), "int32")
    return index, index, column, box, box, column


class rpn_target_assign(AnchorTargets):
    """Labels of 1 and 0 for a sample of the anchors that stay within the image."""

    random = True
    rpn_batch_size_per_im: int = 256
    rpn_straddle_thresh: float
    rpn_positive_overlap: float = 0.7
    rpn_negative_overlap: float = 0.3
    rpn_fg_fraction: float = 0.25
    use_random: bool = True

    def sampled(self, foreground: Array, background: Array) -> tuple[Array, Array]:
        count = self.rpn_batch_size_per_im
        if count <= 0 or self.rpn_fg_fraction <= 0:
            return foreground, background
        quota, replaceable = int(np.float32(self.rpn_fg_fraction) * count), count * self.use_random
        foreground = reservoir(foreground, quota, replaceable)
        return foreground, reservoir(background, count - len(foreground), replaceable)

    def run(
        self, anchor: Array, gt_boxes_tensor: Tensor, is_crowd_tensor: Tensor, im_info: Array
    ) -> tuple[Tensor, ...]:
        margin, found = self.rpn_straddle_thresh, []
        bounds = self.rpn_negative_overlap, self.rpn_positive_overlap
        left, top, right, bottom = anchor.T
        images = split(len(im_info), GtBoxes=gt_boxes_tensor, IsCrowd=is_crowd_tensor)
        for i, ((truths, is_crowd), (height, width, scale)) in enumerate(zip(images, im_info)):
            fits = (np.minimum(left, top) >= -margin) & (right < width + margin)
            inside = np.flatnonzero(fits & (bottom < height + margin) | (margin < 0))
            truths = truths[is_crowd.ravel() == 0] * scale
            labels, indices = np.ones(len(truths), np.int32), inside + i * len(anchor)
            found.append(self.targets(anchor[inside], indices, truths, labels, bounds))
        return joined(found, _specs(gt_boxes_tensor.spec)[:5])


class retinanet_target_assign(AnchorTargets):
    """Classes for all anchors. ForegroundNumber is each image's count of located ones, plus 1."""

    inputs = {**AnchorTargets.inputs, "GtLabels": ints}
    outputs = {**AnchorTargets.outputs, "ForegroundNumber": ints}
    positive_overlap: float = 0.5
    negative_overlap: float = 0.4

    def run(
        self,
        anchor: Array,
        gt_boxes_tensor: Tensor,
        gt_labels_tensor: Tensor,
        is_crowd_tensor: Tensor,
        im_info: Array,
    ) -> tuple[Tensor, ...]:
        bounds, found = (self.negative_overlap, self.positive_overlap), []
        given = {
            "GtBoxes": gt_boxes_tensor,
            "GtLabels": gt_labels_tensor,
            "IsCrowd": is_crowd_tensor,
        }
        for i, (truths, labels, is_crowd) in enumerate(split(len(im_info), **given)):
            single, indices = is_crowd.ravel() == 0, np.arange(len(anchor)) + i * len(anchor)
            truths, labels = truths[single] * im_info[i, 2], labels.ravel()[single]
            rows = self.targets(anchor, indices, truths, labels, bounds)
            found.append([*rows, np.array([len(rows[0]) + 1])])
        return joined(found, _specs(gt_boxes_tensor.spec))

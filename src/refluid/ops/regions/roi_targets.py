"""What each RoI is trained to predict."""

import numpy as np

from refluid.ops import Op, floats, ints, need, same_dtype
from refluid.ops.detection import boxes
from refluid.ops.regions.anchor_targets import TIE
from refluid.ops.regions.batches import joined, need_rows, reservoir, split
from refluid.values import Array, Spec, Tensor


def per_class(values: Array, labels: Array, classes: int, fill: int = 0) -> Array:
    """[row, class, ...]: each row of `values` under its label. Label 0 and the rest get `fill`.

    `values` may end where the labels above 0 do.
    """
    (rows,) = (labels > 0).nonzero()
    highest = int(labels.max(initial=0))
    need(highest < classes, f"a label is {highest}, but there are {classes} classes, from 0")
    spread = np.full_like(values, fill, shape=(len(labels), classes, *values.shape[1:]))
    spread[rows, labels[rows]] = values[rows]
    return spread


class generate_proposal_labels(Op):
    """Sample foreground and then background from each image's true boxes and proposals.

    A later stage of a cascade keeps them all, and has the true boxes at the head of its proposals.
    An image without proposals gives nothing.
    """

    inputs = {
        "RpnRois": floats,
        "GtClasses": ints,
        "IsCrowd": ints,
        "GtBoxes": floats,
        "ImInfo": floats,
    }
    outputs = {
        "Rois": floats,
        "LabelsInt32": ints,
        "BboxTargets": floats,
        "BboxInsideWeights": floats,
        "BboxOutsideWeights": floats,
    }
    differentiable, random = False, True
    batch_size_per_im: int
    fg_fraction: float
    fg_thresh: float
    bg_thresh_hi: float
    bg_thresh_lo: float
    bbox_reg_weights: list[float]
    class_nums: int
    use_random: bool = True
    is_cascade_rcnn: bool = False
    is_cls_agnostic: bool = False

    def infer(self, rpn_rois: Spec, gt_boxes: Spec, im_info: Spec) -> tuple[Spec, ...]:
        need_rows(rpn_rois, "RpnRois")
        need_rows(gt_boxes, "GtBoxes")
        need_rows(im_info, "ImInfo", 3)
        same_dtype(rpn_rois, gt_boxes, im_info)
        need(len(self.bbox_reg_weights) == 4, "bbox_reg_weights must be four numbers")
        need(self.class_nums > 0, f"class_nums is {self.class_nums}, but must be positive")
        return self.specs(rpn_rois)

    def specs(self, like: Spec) -> tuple[Spec, ...]:
        rois = like.replace((-1, 4), lod=())
        targets = rois.replace((-1, 4 * self.class_nums))
        return rois, rois.replace((-1, 1), "int32"), targets, targets, targets

    def sampled(self, rois: Array, most: Array, has_truths: bool) -> tuple[Array, Array]:
        """The foreground and the background, given each RoI's largest overlap."""
        is_foreground = (most >= self.fg_thresh) & has_truths
        is_background = ~is_foreground & (most >= self.bg_thresh_lo) & (most < self.bg_thresh_hi)
        if self.is_cascade_rcnn:
            is_box = (boxes.sides(rois, False) > 0).all(1)
            return np.flatnonzero(is_foreground & is_box), np.flatnonzero(is_background & is_box)
        count = self.batch_size_per_im
        quota = int(np.float32(self.fg_fraction) * count)
        foreground = reservoir(np.flatnonzero(is_foreground), quota, quota * self.use_random)
        # Fluid draws only as much background at random as there is foreground.
        rest, replaceable = count - len(foreground), len(foreground) * self.use_random
        return foreground, reservoir(np.flatnonzero(is_background), rest, replaceable)

    def targets(
        self, proposals: Array, scale: Array, truths: Array, classes: Array, is_crowd: Array
    ) -> list[Array]:
        """One image's rows of the outputs."""
        if self.is_cascade_rcnn:
            rois = np.concatenate([proposals[: len(truths)], proposals[len(truths) :] / scale])
        else:
            rois = np.concatenate([truths, proposals / scale]) if len(proposals) else proposals
        overlaps = boxes.pairwise_iou(truths, rois, False)
        most = overlaps.max(0, initial=0)
        most[np.flatnonzero(is_crowd[: len(rois)])] = -1
        foreground, background = self.sampled(rois, most, bool(len(truths)))
        is_best = most[foreground] - overlaps[:, foreground] < TIE
        matched = is_best.argmax(0) if len(foreground) else foreground
        labels = np.concatenate([classes.ravel()[matched], np.zeros_like(background)])
        deltas = boxes.encode(truths[matched], rois[foreground], False)
        deltas /= np.array(self.bbox_reg_weights, deltas.dtype)
        slots = np.minimum(labels, 1) if self.is_cls_agnostic else labels
        targets, weights = (
            per_class(each, slots, self.class_nums) for each in (deltas, np.ones_like(deltas))
        )
        chosen = rois[np.concatenate([foreground, background])] * scale
        return [chosen, labels, targets, weights, weights]

    def run(
        self,
        rpn_rois_tensor: Tensor,
        gt_classes_tensor: Tensor,
        is_crowd_tensor: Tensor,
        gt_boxes_tensor: Tensor,
        im_info: Array,
    ) -> tuple[Tensor, ...]:
        batch = len(im_info)
        truths = split(
            batch, GtBoxes=gt_boxes_tensor, GtClasses=gt_classes_tensor, IsCrowd=is_crowd_tensor
        )
        images = zip(split(batch, RpnRois=rpn_rois_tensor), im_info[:, 2], truths)
        found = (self.targets(rois, scale, *truth) for (rois,), scale, truth in images)
        return joined(found, self.specs(rpn_rois_tensor.spec))

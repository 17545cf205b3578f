"""The losses of SSD, YOLOv3 and RetinaNet."""

from collections.abc import Sequence

from refluid.fluid import unique_name
from refluid.fluid.data_feeder import check_variable_and_dtype
from refluid.fluid.framework import Variable
from refluid.fluid.layers.creation import cast, frozen
from refluid.fluid.layers.detection.boxes import (
    bipartite_match,
    box_coder,
    check_floats,
    check_types,
    iou_similarity,
    target_assign,
)
from refluid.fluid.layers.losses import smooth_l1, softmax_with_cross_entropy
from refluid.fluid.layers.reductions import reduce_sum
from refluid.fluid.layers.shaping import flatten, reshape, shape
from refluid.fluid.layers.slicing import slice
from refluid.ops import apply

__all__ = ["sigmoid_focal_loss", "ssd_loss", "yolov3_loss"]


def ssd_loss(
    location: Variable,
    confidence: Variable,
    gt_box: Variable,
    gt_label: Variable,
    prior_box: Variable,
    prior_box_var: Variable | None = None,
    background_label: int = 0,
    overlap_threshold: float = 0.5,
    neg_pos_ratio: float = 3.0,
    neg_overlap: float = 0.5,
    loc_loss_weight: float = 1.0,
    conf_loss_weight: float = 1.0,
    match_type: str = "per_prediction",
    mining_type: str = "max_negative",
    normalize: bool = True,
    sample_size: int | None = None,
) -> Variable:
    """Each image's loss, as [N, 1]. With `normalize`, over the batch's number of matched priors.

    A prior that matches a true box learns its deltas and class. For each of those,
    `neg_pos_ratio` others with the worst class losses learn the background.
    """
    if mining_type != "max_negative":
        raise ValueError(f"ssd_loss: mining_type must be 'max_negative', not {mining_type!r}")
    stem, sizes = unique_name.generate("ssd_loss"), shape(confidence)
    overlaps = iou_similarity(gt_box, prior_box)
    matches, overlaps = bipartite_match(overlaps, match_type, overlap_threshold)
    gt_label = frozen(reshape(gt_label, [0] * (len(gt_label.shape) - 1) + [-1, 1]))

    # A first class loss, with every unmatched prior as background, finds the hard negatives.
    labels, _ = target_assign(gt_label, matches, mismatch_value=background_label)
    logits = flatten(confidence, 2)
    hardness = softmax_with_cross_entropy(logits, frozen(flatten(cast(labels, "int64"), 2)))
    by_image = frozen(slice(sizes, [0], [0], [2]))
    negatives, matches = apply(
        "mine_hard_examples",
        stem,
        ClsLoss=frozen(reshape(hardness, [-1, 0], by_image)),
        MatchIndices=matches,
        MatchDist=overlaps,
        neg_pos_ratio=neg_pos_ratio,
        neg_dist_threshold=neg_overlap,
        sample_size=sample_size,
    )

    deltas = box_coder(prior_box, [] if prior_box_var is None else prior_box_var, gt_box)
    deltas, matched = target_assign(deltas, matches, mismatch_value=background_label)
    labels, counted = target_assign(gt_label, matches, negatives, background_label)
    class_loss = softmax_with_cross_entropy(logits, frozen(cast(flatten(labels, 2), "int64")))
    class_loss = class_loss * frozen(flatten(counted, 2))
    box_loss = smooth_l1(flatten(location, 2), frozen(flatten(deltas, 2)))
    matched = frozen(flatten(matched, 2))
    box_loss = box_loss * matched

    loss = conf_loss_weight * class_loss + loc_loss_weight * box_loss
    loss = reduce_sum(reshape(loss, [-1, 0], by_image), 1, keep_dim=True)
    if not normalize:
        return loss
    # A batch without a match costs 0, where Fluid's costs 0 / 0.
    return loss / frozen(apply("clip", stem, X=reduce_sum(matched), min=1, max=float("inf")))


def yolov3_loss(
    x: Variable,
    gt_box: Variable,
    gt_label: Variable,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Variable | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Variable:
    """Each image's loss, for the head that predicts the anchors which `anchor_mask` names.

    `gt_box` is [N, boxes, 4]: centres and sides in fractions of the image, padded with zeros.
    """
    check_types("yolov3_loss", (list, tuple), anchors=anchors, anchor_mask=anchor_mask)
    check_types("yolov3_loss", int, class_num=class_num)
    check_types("yolov3_loss", float, ignore_thresh=ignore_thresh)
    check_types("yolov3_loss", bool, use_label_smooth=use_label_smooth)
    return apply(
        "yolov3_loss",
        name,
        X=x,
        GTBox=gt_box,
        GTLabel=gt_label,
        GTScore=gt_score,
        anchors=anchors,
        anchor_mask=anchor_mask,
        class_num=class_num,
        ignore_thresh=ignore_thresh,
        downsample_ratio=downsample_ratio,
        use_label_smooth=use_label_smooth,
        scale_x_y=scale_x_y,
    )


def sigmoid_focal_loss(
    x: Variable, label: Variable, fg_num: Variable, gamma: float = 2.0, alpha: float = 0.25
) -> Variable:
    """The focal loss of each logit, over `fg_num`. Label 0 is background, and -1 is ignored."""
    check_floats("sigmoid_focal_loss", x=x)
    for name, given in {"label": label, "fg_num": fg_num}.items():
        check_variable_and_dtype(given, name, ["int32"], "sigmoid_focal_loss")
    return apply("sigmoid_focal_loss", X=x, Label=label, FgNum=fg_num, gamma=gamma, alpha=alpha)

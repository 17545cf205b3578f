"""What anchors and RoIs are trained to predict.

The true boxes are in the original image's pixels, with a LoD of images. `im_info` has a row
(height, width, scale) for each image. An object whose `is_crowd` is not 0 is not learnt.
"""

from collections.abc import Sequence

from refluid.fluid.framework import Variable
from refluid.fluid.layers.creation import frozen
from refluid.fluid.layers.gathering import gather
from refluid.fluid.layers.regions.checks import FLOATS, check_variables
from refluid.fluid.layers.shaping import reshape
from refluid.ops import apply

__all__ = [
    "generate_mask_labels",
    "generate_proposal_labels",
    "retinanet_target_assign",
    "rpn_target_assign",
]


def _with_predictions(
    outputs: Sequence[Variable], cls_logits: Variable, classes: int, bbox_pred: Variable
) -> tuple[Variable, ...]:
    """An operator's outputs, with its two indices replaced by the predictions that they pick."""
    located, scored, *targets = map(frozen, outputs)
    logits, deltas = reshape(cls_logits, (-1, classes)), reshape(bbox_pred, (-1, 4))
    return gather(logits, scored), gather(deltas, located), *targets


def rpn_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    is_crowd: Variable,
    im_info: Variable,
    rpn_batch_size_per_im: int = 256,
    rpn_straddle_thresh: float = 0.0,
    rpn_fg_fraction: float = 0.5,
    rpn_positive_overlap: float = 0.7,
    rpn_negative_overlap: float = 0.3,
    use_random: bool = True,
) -> tuple[Variable, ...]:
    """Sample anchors for the loss of a region proposal network.

    Returns their logits, the foreground's deltas, the labels, and the deltas' targets and weights.
    """
    layer = "rpn_target_assign"
    check_variables(layer, FLOATS, bbox_pred=bbox_pred, cls_logits=cls_logits, im_info=im_info)
    check_variables(layer, FLOATS, anchor_box=anchor_box, anchor_var=anchor_var, gt_boxes=gt_boxes)
    check_variables(layer, ("int32",), is_crowd=is_crowd)
    outputs = apply(
        layer,
        Anchor=anchor_box,
        GtBoxes=gt_boxes,
        IsCrowd=is_crowd,
        ImInfo=im_info,
        rpn_batch_size_per_im=rpn_batch_size_per_im,
        rpn_straddle_thresh=rpn_straddle_thresh,
        rpn_fg_fraction=rpn_fg_fraction,
        rpn_positive_overlap=rpn_positive_overlap,
        rpn_negative_overlap=rpn_negative_overlap,
        use_random=use_random,
    )
    return _with_predictions(outputs, cls_logits, 1, bbox_pred)


def retinanet_target_assign(
    bbox_pred: Variable,
    cls_logits: Variable,
    anchor_box: Variable,
    anchor_var: Variable,
    gt_boxes: Variable,
    gt_labels: Variable,
    is_crowd: Variable,
    im_info: Variable,
    num_classes: int = 1,
    positive_overlap: float = 0.5,
    negative_overlap: float = 0.4,
) -> tuple[Variable, ...]:
    """As `rpn_target_assign`, but with classes for labels and no sampling.

    A sixth result is one more than each image's count of foreground anchors.
    """
    layer = "retinanet_target_assign"
    check_variables(layer, FLOATS, bbox_pred=bbox_pred, cls_logits=cls_logits, im_info=im_info)
    check_variables(layer, FLOATS, anchor_box=anchor_box, anchor_var=anchor_var, gt_boxes=gt_boxes)
    check_variables(layer, ("int32",), gt_labels=gt_labels, is_crowd=is_crowd)
    outputs = apply(
        layer,
        Anchor=anchor_box,
        GtBoxes=gt_boxes,
        GtLabels=gt_labels,
        IsCrowd=is_crowd,
        ImInfo=im_info,
        positive_overlap=positive_overlap,
        negative_overlap=negative_overlap,
    )
    return _with_predictions(outputs, cls_logits, num_classes, bbox_pred)


def generate_proposal_labels(
    rpn_rois: Variable,
    gt_classes: Variable,
    is_crowd: Variable,
    gt_boxes: Variable,
    im_info: Variable,
    batch_size_per_im: int = 256,
    fg_fraction: float = 0.25,
    fg_thresh: float = 0.25,
    bg_thresh_hi: float = 0.5,
    bg_thresh_lo: float = 0.0,
    bbox_reg_weights: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    class_nums: int | None = None,
    use_random: bool = True,
    is_cls_agnostic: bool = False,
    is_cascade_rcnn: bool = False,
) -> tuple[Variable, ...]:
    """Sample RoIs for the second stage, from the true boxes and the proposals.

    Returns them, their classes, and their deltas' targets, inside weights and outside weights.
    The last three are [RoI, 4 * class_nums], and zero under every class but the RoI's own.
    """
    layer = "generate_proposal_labels"
    check_variables(layer, FLOATS, rpn_rois=rpn_rois)
    check_variables(layer, ("int32",), gt_classes=gt_classes, is_crowd=is_crowd)
    outputs = apply(
        layer,
        RpnRois=rpn_rois,
        GtClasses=gt_classes,
        IsCrowd=is_crowd,
        GtBoxes=gt_boxes,
        ImInfo=im_info,
        batch_size_per_im=batch_size_per_im,
        fg_fraction=fg_fraction,
        fg_thresh=fg_thresh,
        bg_thresh_hi=bg_thresh_hi,
        bg_thresh_lo=bg_thresh_lo,
        bbox_reg_weights=bbox_reg_weights,
        class_nums=class_nums,
        use_random=use_random,
        is_cls_agnostic=is_cls_agnostic,
        is_cascade_rcnn=is_cascade_rcnn,
    )
    return tuple(map(frozen, outputs))


def generate_mask_labels(
    im_info: Variable,
    gt_classes: Variable,
    is_crowd: Variable,
    gt_segms: Variable,
    rois: Variable,
    labels_int32: Variable,
    num_classes: int,
    resolution: int,
) -> tuple[Variable, ...]:
    """The foreground RoIs, their places among their image's `rois`, and their masks.

    `gt_segms` holds points, with a LoD of images, objects and polygons. The masks are
    [RoI, num_classes * resolution * resolution], and -1 under every class but the RoI's own.
    """
    outputs = apply(
        "generate_mask_labels",
        ImInfo=im_info,
        GtClasses=gt_classes,
        IsCrowd=is_crowd,
        GtSegms=gt_segms,
        Rois=rois,
        LabelsInt32=labels_int32,
        num_classes=num_classes,
        resolution=resolution,
    )
    return tuple(map(frozen, outputs))

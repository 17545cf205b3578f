"""Anchors, the boxes proposed from them, and their way through a feature pyramid.

`im_info` has a row (height, width, scale) for each image, as it is after resizing by that scale.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from refluid.fluid.framework import Variable
from refluid.fluid.layers.creation import frozen
from refluid.fluid.layers.regions.checks import FLOATS, check_types, check_variables
from refluid.ops import apply

__all__ = [
    "anchor_generator",
    "box_decoder_and_assign",
    "collect_fpn_proposals",
    "distribute_fpn_proposals",
    "generate_proposals",
    "retinanet_detection_output",
]


def anchor_generator(
    input: Variable,
    anchor_sizes: float | Sequence[float] | None = None,
    aspect_ratios: float | Sequence[float] | None = None,
    variance: Sequence[float] = [0.1, 0.1, 0.2, 0.2],
    stride: Sequence[float] | None = None,
    offset: float = 0.5,
    name: str | None = None,
) -> tuple[Variable, ...]:
    """Boxes round each cell of a feature map, and their variances: [row, column, anchor, 4].

    There is one for each ratio of height to width and each size. `stride` is (across, down).
    """
    if not isinstance(stride, list | tuple) or len(stride) != 2:
        raise ValueError(f"anchor_generator: stride is {stride!r}, but must be two numbers")
    sizes, ratios = ([*map(float, np.ravel(each))] for each in (anchor_sizes, aspect_ratios))  # type: ignore[arg-type]
    outputs = apply(
        "anchor_generator",
        name,
        Input=input,
        anchor_sizes=sizes,
        aspect_ratios=ratios,
        variances=variance,
        stride=stride,
        offset=offset,
    )
    return tuple(map(frozen, outputs))


def generate_proposals(
    scores: Variable,
    bbox_deltas: Variable,
    im_info: Variable,
    anchors: Variable,
    variances: Variable,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    name: str | None = None,
    return_rois_num: bool = False,
) -> tuple[Variable, ...]:
    """Each image's best decoded anchors after NMS, and their scores.

    `return_rois_num` adds a vector of the rows at which the images' boxes end.
    """
    layer = "generate_proposals"
    check_variables(layer, ("float32",), scores=scores, bbox_deltas=bbox_deltas)
    check_variables(layer, ("float32",), anchors=anchors, variances=variances)
    check_variables(layer, FLOATS, im_info=im_info)
    outputs = apply(
        layer,
        name,
        Scores=scores,
        BboxDeltas=bbox_deltas,
        ImInfo=im_info,
        Anchors=anchors,
        Variances=variances,
        pre_nms_topN=pre_nms_top_n,
        post_nms_topN=post_nms_top_n,
        nms_thresh=nms_thresh,
        min_size=min_size,
        eta=eta,
    )
    return tuple(map(frozen, outputs[: 3 if return_rois_num else 2]))


def retinanet_detection_output(
    bboxes: list[Variable],
    scores: list[Variable],
    anchors: list[Variable],
    im_info: Variable,
    score_threshold: float = 0.05,
    nms_top_k: int = 1000,
    keep_top_k: int = 100,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
) -> Variable:
    """Rows of (class, score, box), from each level's deltas, scores and anchors."""
    layer = "retinanet_detection_output"
    if nms_eta != 1:
        warnings.warn(f"{layer} always uses nms_eta=1, as in Fluid", stacklevel=2)
    levels = {"bboxes": bboxes, "scores": scores, "anchors": anchors}
    check_types(layer, list, **levels)
    each = {f"{name}[{i}]": v for name, given in levels.items() for i, v in enumerate(given)}
    check_variables(layer, FLOATS, **each, im_info=im_info)
    out = apply(
        layer,
        BBoxes=bboxes,
        Scores=scores,
        Anchors=anchors,
        ImInfo=im_info,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        nms_eta=1.0,
    )
    return frozen(out)


def box_decoder_and_assign(
    prior_box: Variable,
    prior_box_var: Variable,
    target_box: Variable,
    box_score: Variable,
    box_clip: float,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Each RoI's decoded box for every class, and the box of its best class other than 0."""
    return apply(
        "box_decoder_and_assign",
        name,
        PriorBox=prior_box,
        PriorBoxVar=prior_box_var,
        TargetBox=target_box,
        BoxScore=box_score,
        box_clip=box_clip,
    )


def distribute_fpn_proposals(
    fpn_rois: Variable,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    name: str | None = None,
) -> tuple[list[Variable], Variable]:
    """The RoIs of each level, by their size, and the indices that gather them back in order."""
    return apply(
        "distribute_fpn_proposals",
        name,
        FpnRois=fpn_rois,
        min_level=min_level,
        max_level=max_level,
        refer_level=refer_level,
        refer_scale=refer_scale,
    )[:2]


def collect_fpn_proposals(
    multi_rois: list[Variable],
    multi_scores: list[Variable],
    min_level: int,
    max_level: int,
    post_nms_top_n: int,
    name: str | None = None,
) -> Variable:
    """The `post_nms_top_n` best RoIs of all the levels and the whole batch, grouped by image."""
    count = max_level - min_level + 1
    rois, _ = apply(
        "collect_fpn_proposals",
        name,
        MultiLevelRois=multi_rois[:count],
        MultiLevelScores=multi_scores[:count],
        post_nms_topN=post_nms_top_n,
    )
    return frozen(rois)

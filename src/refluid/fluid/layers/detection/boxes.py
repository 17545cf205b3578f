"""Comparing, matching, encoding and decoding boxes. A box is (left, top, right, bottom)."""

from collections.abc import Sequence

from refluid.fluid.data_feeder import check_type, check_variable_and_dtype
from refluid.fluid.framework import Variable
from refluid.ops import apply

__all__ = [
    "bipartite_match",
    "box_clip",
    "box_coder",
    "iou_similarity",
    "polygon_box_transform",
    "target_assign",
    "yolo_box",
]


def check_floats(layer: str, **variables: Variable) -> None:
    """Refuse anything but variables of float32 or float64."""
    for name, variable in variables.items():
        check_variable_and_dtype(variable, name, ["float32", "float64"], layer)


def check_types(layer: str, expected: type | tuple[type, ...], **arguments: object) -> None:
    """Refuse arguments of another class."""
    for name, argument in arguments.items():
        check_type(argument, name, expected, layer)


def iou_similarity(
    x: Variable, y: Variable, box_normalized: bool = True, name: str | None = None
) -> Variable:
    """The intersection over union of each box of `x` with each of `y`, with the LoD of `x`."""
    return apply("iou_similarity", name, X=x, Y=y, box_normalized=box_normalized)


def box_coder(
    prior_box: Variable,
    prior_box_var: Variable | list[float],
    target_box: Variable,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    name: str | None = None,
    axis: int = 0,
) -> Variable:
    """Deltas [targets, priors, 4] from boxes, or with "decode_center_size" boxes from deltas.

    The deltas are in units of `prior_box_var`: a row for each prior, or a list of four numbers.
    """
    if not isinstance(prior_box_var, Variable | list):
        raise TypeError(f"box_coder: prior_box_var is a Variable or a list, not {prior_box_var!r}")
    return apply(
        "box_coder",
        name,
        PriorBox=prior_box,
        TargetBox=target_box,
        **{"variance" if isinstance(prior_box_var, list) else "PriorBoxVar": prior_box_var},
        code_type=code_type,
        box_normalized=box_normalized,
        axis=axis,
    )


def box_clip(input: Variable, im_info: Variable, name: str | None = None) -> Variable:
    """Keep boxes inside their original images. `im_info` has rows of (height, width, scale)."""
    check_floats("box_clip", input=input, im_info=im_info)
    return apply("box_clip", name, Input=input, ImInfo=im_info)


def polygon_box_transform(input: Variable, name: str | None = None) -> Variable:
    """The corners of EAST's quadrilaterals, from their offsets at each cell of a map."""
    check_floats("polygon_box_transform", input=input)
    return apply("polygon_box_transform", name, Input=input)


def bipartite_match(
    dist_matrix: Variable,
    match_type: str | None = None,
    dist_threshold: float | None = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """For each image and column, the row that it is greedily matched to or -1, and their score.

    With "per_prediction", a column left over takes its best row, if that reaches the threshold.
    """
    return apply(
        "bipartite_match",
        name,
        DistMat=dist_matrix,
        match_type=match_type,
        dist_threshold=dist_threshold,
    )


def target_assign(
    input: Variable,
    matched_indices: Variable,
    negative_indices: Variable | None = None,
    mismatch_value: int | None = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """Each prior's matched row of `input`, and a weight that is 1 for matches and negatives."""
    return apply(
        "target_assign",
        name,
        X=input,
        MatchIndices=matched_indices,
        NegIndices=negative_indices,
        mismatch_value=mismatch_value,
    )


def yolo_box(
    x: Variable,
    img_size: Variable,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> tuple[Variable, Variable]:
    """A YOLOv3 head's boxes, in the pixels of `img_size` (height, width), and class scores."""
    check_types("yolo_box", (list, tuple), anchors=anchors)
    check_types("yolo_box", int, class_num=class_num)
    check_types("yolo_box", float, conf_thresh=conf_thresh)
    return apply(
        "yolo_box",
        name,
        X=x,
        ImgSize=img_size,
        anchors=anchors,
        class_num=class_num,
        conf_thresh=conf_thresh,
        downsample_ratio=downsample_ratio,
        clip_bbox=clip_bbox,
        scale_x_y=scale_x_y,
    )

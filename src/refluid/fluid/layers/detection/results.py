"""Detections, and how good they are. A detection is a row of (label, score, coordinates)."""

import warnings
from collections.abc import Sequence
from typing import Any

from refluid.fluid import unique_name
from refluid.fluid.data_feeder import check_type
from refluid.fluid.framework import Variable
from refluid.fluid.layers.channels import softmax
from refluid.fluid.layers.creation import frozen
from refluid.fluid.layers.detection.boxes import box_coder, check_floats
from refluid.fluid.layers.shaping import transpose
from refluid.ops import apply

__all__ = ["detection_output", "locality_aware_nms", "matrix_nms", "multiclass_nms"]

_CLASSES = {
    **dict.fromkeys(["background_label", "keep_top_k", "nms_top_k"], int),
    **dict.fromkeys(["nms_threshold", "post_threshold", "score_threshold"], float),
    **dict.fromkeys(["gaussian_sigma", "nms_eta"], float),
    **dict.fromkeys(["normalized", "use_gaussian"], bool),
}


def _checked(op_type: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """A layer's arguments as its operator's, each of which must be of its attribute's class."""
    check_floats(op_type, bboxes=arguments["bboxes"], scores=arguments["scores"])
    attrs = {name: arguments[name] for name in _CLASSES if name in arguments}
    for name, given in attrs.items():
        check_type(given, name, _CLASSES[name], op_type)
    return {"BBoxes": arguments["bboxes"], "Scores": arguments["scores"], **attrs}


def multiclass_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> Variable:
    """Each image's detections after non-maximum suppression, or [[-1]] if the batch has none.

    Of each class, the `nms_top_k` best above `score_threshold` are considered; of each image,
    `keep_top_k` are kept. -1 is no limit. `bboxes` is [N, boxes, 4 or more] for `scores` of
    [N, classes, boxes], or [boxes, classes, 4] with a LoD for `scores` of [boxes, classes].
    """
    return apply("multiclass_nms", name, **_checked("multiclass_nms", locals()))


def multiclass_nms2(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """As `multiclass_nms`, with no rows for no detections. It can also give their boxes' places."""
    detections, index = apply(
        "multiclass_nms2",
        name,
        BBoxes=bboxes,
        Scores=scores,
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
        normalized=normalized,
        nms_eta=nms_eta,
        background_label=background_label,
    )
    return (detections, index) if return_index else detections


def locality_aware_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    name: str | None = None,
) -> Variable:
    """`multiclass_nms` for one class, after merging the neighbours in the list that overlap."""
    arguments = _checked("locality_aware_nms", locals())
    assert len(scores.shape) == 3 and scores.shape[1] == 1, "scores must be [N, 1, boxes]"
    return apply("locality_aware_nms", name, **arguments)


def matrix_nms(
    bboxes: Variable,
    scores: Variable,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    name: str | None = None,
) -> Any:
    """Detections whose scores, lowered by their overlaps, are still above `post_threshold`."""
    arguments = _checked("matrix_nms", locals())
    detections, index, _ = apply("matrix_nms", name, {"RoisNum": []}, **arguments)
    return (detections, index) if return_index else detections


def detection_output(
    loc: Variable,
    scores: Variable,
    prior_box: Variable,
    prior_box_var: Variable,
    background_label: int = 0,
    nms_threshold: float = 0.3,
    nms_top_k: int = 400,
    keep_top_k: int = 200,
    score_threshold: float = 0.01,
    nms_eta: float = 1.0,
    return_index: bool = False,
) -> Any:
    """SSD's detections, from deltas [N, priors, 4] and logits [N, priors, classes]."""
    if (background_label, nms_eta) != (0, 1):
        message = "detection_output always uses background_label=0 and nms_eta=1, as in Fluid"
        warnings.warn(message, stacklevel=2)
    return apply(
        "multiclass_nms2" if return_index else "multiclass_nms",
        unique_name.generate("detection_output"),
        BBoxes=box_coder(prior_box, prior_box_var, loc, "decode_center_size"),
        Scores=frozen(transpose(softmax(scores), [0, 2, 1])),
        score_threshold=score_threshold,
        nms_top_k=nms_top_k,
        keep_top_k=keep_top_k,
        nms_threshold=nms_threshold,
    )


def detection_map(
    detect_res: Variable,
    label: Variable,
    class_num: int,
    background_label: int = 0,
    overlap_threshold: float = 0.3,
    evaluate_difficult: bool = True,
    has_state: Variable | None = None,
    input_states: Sequence[Variable] | None = None,
    out_states: Sequence[Variable] | None = None,
    ap_version: str = "integral",
) -> Variable:
    """Mean average precision, "integral" or "11point". `label` is (class, [difficult,] box).

    Every class that has a true box counts, whatever `background_label` says. The three states
    carry earlier batches on, unless `has_state` is 0.
    """
    states = ["PosCount", "TruePos", "FalsePos"]
    return apply(
        "detection_map",
        out={f"Accum{slot}": state for slot, state in zip(states, out_states or ())},
        DetectRes=detect_res,
        Label=label,
        HasState=has_state,
        **dict(zip(states, input_states or ())),
        class_num=class_num,
        overlap_threshold=overlap_threshold,
        evaluate_difficult=evaluate_difficult,
        ap_type=ap_version,
    )[0]

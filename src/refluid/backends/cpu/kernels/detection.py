"""Non-maximum suppression and the YOLO loss, with their loops over boxes compiled."""

from collections.abc import Callable
from typing import Any

from refluid.backends.cpu import boxes
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.ops import size
from refluid.ops.detection.nms import Detector
from refluid.ops.detection.yolo import yolov3_loss
from refluid.values import Spec

FEWEST_SCORES = 64
FEWEST_PAIRS = 1 << 12  # of a predicted box and a true one


@kernel_for(
    "locality_aware_nms", "matrix_nms", "multiclass_nms", "multiclass_nms2", "multiclass_nms3"
)
def compiled_suppression(op: Detector, scores: Spec) -> Callable[..., Any]:
    require_work(size(scores.shape), FEWEST_SCORES)
    twins = boxes.suppression
    return op.replace(suppress=twins.suppress, decays=twins.decays, merge_runs=twins.merge_runs).run


@kernel_for("yolov3_loss")
def compiled_overlaps(op: yolov3_loss, objectness_mask: Spec, gt_box: Spec) -> Callable[..., Any]:
    require_work(size(objectness_mask.shape) * gt_box.shape[1], FEWEST_PAIRS)
    return op.replace(near_any=boxes.overlaps.near_any).run

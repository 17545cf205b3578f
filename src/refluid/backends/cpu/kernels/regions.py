"""RoI pooling and the suppression of proposals, with their loops over boxes compiled."""

from collections.abc import Callable
from typing import Any

from refluid.backends.cpu import boxes, regions
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.detection.suppression import Suppressing
from refluid.ops.regions.pooling import Summing
from refluid.values import Spec

FEWEST_PLANES, FEWEST_SCORES = 64, 64  # a plane is one channel of one RoI


def _with_backward(*op_types: str) -> list[str]:
    return [*op_types, *(f"{op_type}_backward" for op_type in op_types)]


@kernel_for(
    *_with_backward(
        "roi_align", "roi_pool", "psroi_pool", "prroi_pool", "roi_perspective_transform"
    )
)
def pooled_by_channel_vectors(op: Summing, x: Spec, rois: Spec) -> Callable[..., Any]:
    require(size(x.shape[2:]) <= 1 << 24, "a plane has more places than float32 can count")
    require_work(rois.shape[0] * x.shape[1], FEWEST_PLANES)
    return op.replace(sums=regions.pooling).run


@kernel_for(*_with_backward("deformable_psroi_pooling"))
def deformed_by_channel_vectors(op: Summing, input: Spec, rois: Spec) -> Callable[..., Any]:
    return pooled_by_channel_vectors(op, input, rois)


@kernel_for("generate_proposals", "generate_proposals_v2", "retinanet_detection_output")
def suppressed_proposals(op: Suppressing, scores: Spec | list[Spec]) -> Callable[..., Any]:
    levels = scores if isinstance(scores, list) else [scores]
    require_work(sum(size(level.shape) for level in levels), FEWEST_SCORES)
    return op.replace(suppress=boxes.suppression.suppress).run

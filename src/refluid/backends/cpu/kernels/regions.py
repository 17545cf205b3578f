"""RoI pooling and the suppression of proposals, with their loops over boxes compiled."""

from collections.abc import Callable
from typing import Any

from refluid.backends.cpu import boxes, regions
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.detection.suppression import Suppressing
from refluid.ops.regions.pooling import Pooling
from refluid.values import Spec

FEWEST_POOLED, FEWEST_SCORES = 1 << 12, 64  # elements
POOLINGS = "roi_align", "roi_pool", "psroi_pool", "prroi_pool"


@kernel_for(*POOLINGS, *(f"{name}_backward" for name in POOLINGS))
def pooled_by_channel_vectors(op: Pooling, x: Spec, rois: Spec) -> Callable[..., Any]:
    require(size(x.shape[2:]) <= 1 << 24, "a plane has more places than float32 can count")
    require_work(rois.shape[0] * x.shape[1] * op.pooled_height * op.pooled_width, FEWEST_POOLED)
    return op.replace(sums=regions.pooling).run


@kernel_for("generate_proposals", "generate_proposals_v2", "retinanet_detection_output")
def suppressed_proposals(op: Suppressing, scores: Spec | list[Spec]) -> Callable[..., Any]:
    levels = scores if isinstance(scores, list) else [scores]
    require_work(sum(size(level.shape) for level in levels), FEWEST_SCORES)
    return op.replace(suppress=boxes.suppression.suppress).run

"""Two-stage object detection: regions of interest (RoIs), their proposal, pooling and targets."""

from refluid.ops.regions import (
    anchor_targets,
    masks,
    pooling,
    proposals,
    pyramids,
    roi_targets,
    warping,
)

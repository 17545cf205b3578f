"""Two-stage object detection: regions of interest (RoIs), their proposal, pooling and targets."""

from refluid.ops.regions import (
    anchor_targets,
    deformable,
    masks,
    perspective,
    pooling,
    proposals,
    pyramids,
    roi_targets,
)

"""Single-shot object detection, and the geometry of boxes that every detector shares."""

from refluid.ops.detection import coding, focal, matching, nms, precision, priors, yolo

__all__ = ["coding", "focal", "matching", "nms", "precision", "priors", "yolo"]

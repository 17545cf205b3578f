"""Object detection."""

from refluid.fluid.layers.detection import boxes, losses, priors, results
from refluid.fluid.layers.detection.boxes import *
from refluid.fluid.layers.detection.losses import *
from refluid.fluid.layers.detection.priors import *
from refluid.fluid.layers.detection.results import *
from refluid.fluid.layers.detection.results import detection_map as detection_map

__all__ = []
__all__ += boxes.__all__
__all__ += losses.__all__
__all__ += priors.__all__
__all__ += results.__all__

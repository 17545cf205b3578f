"""Object detection."""

from refluid.fluid.layers import regions
from refluid.fluid.layers.detection import boxes, losses, priors, results
from refluid.fluid.layers.detection.boxes import *
from refluid.fluid.layers.detection.losses import *
from refluid.fluid.layers.detection.priors import *
from refluid.fluid.layers.detection.results import *
from refluid.fluid.layers.detection.results import detection_map as detection_map
from refluid.fluid.layers.regions.pooling import roi_perspective_transform
from refluid.fluid.layers.regions.proposals import *
from refluid.fluid.layers.regions.targets import *

__all__ = ["roi_perspective_transform"]
__all__ += boxes.__all__
__all__ += losses.__all__
__all__ += priors.__all__
__all__ += results.__all__
__all__ += regions.proposals.__all__
__all__ += regions.targets.__all__

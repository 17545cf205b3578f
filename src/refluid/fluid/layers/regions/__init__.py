"""The layers of two-stage detectors, such as Faster R-CNN."""

from refluid.fluid.layers.regions import pooling, proposals, targets
from refluid.fluid.layers.regions.pooling import *
from refluid.fluid.layers.regions.proposals import *
from refluid.fluid.layers.regions.targets import *

__all__ = [*pooling.__all__, *proposals.__all__, *targets.__all__]

"""Layers that Fluid kept apart from `fluid.layers`."""

from refluid.fluid.contrib.layers.fused import *
from refluid.fluid.contrib.layers.matching import *

"""The layers of imperative mode. They make their parameters when made, not when first called."""

from refluid.fluid.dygraph.nn.convolutions import *
from refluid.fluid.dygraph.nn.dense import *
from refluid.fluid.dygraph.nn.losses import *
from refluid.fluid.dygraph.nn.normalization import *

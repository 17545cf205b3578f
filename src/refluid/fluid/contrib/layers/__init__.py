"""Layers that Fluid kept apart from `fluid.layers`."""

from refluid.fluid.contrib.layers.batches import *
from refluid.fluid.contrib.layers.fused import *
from refluid.fluid.contrib.layers.matching import *
from refluid.fluid.contrib.layers.metric_op import *
from refluid.fluid.contrib.layers.rnn_impl import *
from refluid.fluid.contrib.layers.tree_retrieval import *
from refluid.fluid.layers.detection.results import multiclass_nms2 as multiclass_nms2

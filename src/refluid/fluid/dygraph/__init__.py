"""Imperative mode."""

import sys

from refluid.fluid import dygraph_utils, spellings
from refluid.fluid.dygraph import base
from refluid.fluid.dygraph.base import (
    BackwardStrategy,
    disable_dygraph,
    disable_imperative,
    enable_dygraph,
    enable_imperative,
    enabled,
    grad,
    guard,
    no_grad,
    to_variable,
)
from refluid.fluid.dygraph.checkpoint import load_dygraph, save_dygraph
from refluid.fluid.dygraph.container import LayerList, ParameterList, Sequential
from refluid.fluid.dygraph.dygraph_to_static import ProgramTranslator
from refluid.fluid.dygraph.jit import TracedLayer, declarative, dygraph_to_static_func
from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.dygraph.learning_rate_scheduler import *
from refluid.fluid.dygraph.nn import *
from refluid.fluid.dygraph.parallel import DataParallel, ParallelEnv, prepare_context
from refluid.fluid.dygraph.static_runner import StaticModelRunner

spellings.also_import_as(base, sys.modules[__name__], "backward_strategy")

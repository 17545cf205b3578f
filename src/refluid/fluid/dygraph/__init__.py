"""Imperative mode."""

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
from refluid.fluid.dygraph.container import LayerList, ParameterList, Sequential
from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.dygraph.learning_rate_scheduler import *

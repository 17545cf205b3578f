"""Layers and tools that Fluid kept apart from its main interface."""

from refluid.fluid.contrib import layers, reader
from refluid.fluid.memory import memory_usage

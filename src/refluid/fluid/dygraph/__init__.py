"""Imperative mode."""

from refluid.fluid.dygraph.base import guard, to_variable

"""Arithmetic: elementwise, reductions and matrix products."""

from refluid.ops.math import activations, broadcasting, elementwise, fused, mul, scale

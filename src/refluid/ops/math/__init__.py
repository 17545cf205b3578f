"""Arithmetic: elementwise, reductions and matrix products."""

from refluid.ops.math import (
    activations,
    broadcasting,
    elementwise,
    formulas,
    fused,
    mul,
    norms,
    products,
    reductions,
    scale,
)

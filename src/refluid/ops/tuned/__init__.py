"""Bindings of tuned kernels to the operators that they speed up."""

from refluid.ops.tuned import (
    copies,
    dense,
    elementwise,
    math,
    mobile,
    network,
    optimizers,
    recurrences,
    sequences,
    small,
    tagging,
)

__all__ = [
    "copies",
    "dense",
    "elementwise",
    "math",
    "mobile",
    "network",
    "optimizers",
    "recurrences",
    "sequences",
    "small",
    "tagging",
]

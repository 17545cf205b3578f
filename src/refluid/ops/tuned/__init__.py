"""Bindings of tuned kernels to the operators that they speed up."""

from refluid.ops.tuned import dense, math, network, optimizers, recurrences, sequences, tagging

__all__ = ["dense", "math", "network", "optimizers", "recurrences", "sequences", "tagging"]

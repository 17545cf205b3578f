"""Bindings of tuned kernels to the operators that they speed up."""

from refluid.ops.tuned import dense, optimizers, recurrences, sequences, tagging

__all__ = ["dense", "optimizers", "recurrences", "sequences", "tagging"]

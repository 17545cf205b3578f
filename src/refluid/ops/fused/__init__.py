"""Operators of files that Fluid optimised or trained on a GPU, mostly as compositions of others."""

from refluid.ops.fused import attention, dense, images, recurrences, sequences

__all__ = ["attention", "dense", "images", "recurrences", "sequences"]

"""Bindings of GPU kernels to the operators that they speed up. The others run their NumPy code."""

from refluid.backends.cuda.kernels import elementwise, recurrences, sources

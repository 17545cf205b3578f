"""Bindings of tuned kernels to the operators that they speed up."""

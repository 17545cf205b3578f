"""The passes that only the CPU has kernels for."""

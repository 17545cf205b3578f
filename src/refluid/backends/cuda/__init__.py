"""Arrays on a GPU, and the kernels in `kernels.cu`. CuPy is imported at their first use."""

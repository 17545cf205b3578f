"""The table that the modules beside this one fill."""

from refluid.backends.interface import KernelTable

KERNELS = KernelTable("float32", "float64")
kernel_for = KERNELS.register

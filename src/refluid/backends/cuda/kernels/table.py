"""The table that the modules beside this one fill."""

from refluid.backends.interface import KernelTable
from refluid.ops.recurrent.common import ACTIVATIONS

KERNELS = KernelTable("float32", "float64")
kernel_for = KERNELS.register


def activation_code(name: str) -> int:
    """The number by which `kernels.cu` knows an activation."""
    return list(ACTIVATIONS).index(name or "identity")

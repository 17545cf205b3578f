"""The table that the modules beside this one fill."""

import math

from refluid.backends.cuda.launch import FLOATS, MOST_ELEMENTS
from refluid.backends.interface import KernelTable
from refluid.compiler.unsupported import require
from refluid.values import Spec

KERNELS = KernelTable("float32", "float64")
kernel_for = KERNELS.register


def require_floats(*specs: Spec) -> None:
    """Decline integers, an empty tensor, and one that is too large to index in 32 bits."""
    for spec in specs:
        require(spec.dtype in FLOATS, f"it takes {spec.dtype}")
        require(spec.known and 0 < math.prod(spec.shape) <= MOST_ELEMENTS, "it is empty, or huge")

"""The table that the modules beside this one fill."""

from refluid.backends.interface import KernelTable
from refluid.compiler.unsupported import require, worthwhile

KERNELS = KernelTable("float32")
kernel_for = KERNELS.register

NARROWEST = 16  # numbers in a row. A shorter one leaves most of a vector idle


def require_work(amount: int, least: int) -> None:
    """Decline an empty input, and work so small that NumPy is done before Numba has loaded."""
    require(amount > 0, "an input is empty")
    worthwhile(amount >= least)

"""The table that the modules beside this one fill."""

from typing import NoReturn

from refluid.backends.cpu import settings
from refluid.backends.interface import Kernel, KernelTable
from refluid.compiler.unsupported import Unsupported, require, worthwhile
from refluid.ops import Op


class _CompiledKernels(KernelTable):
    def candidates(self, op: Op) -> list[Kernel]:
        kernels = super().candidates(op)
        if kernels and not settings.compiles():
            return [kernel._replace(prepare=_not_compiled) for kernel in kernels]
        return kernels


def _not_compiled(op: Op) -> NoReturn:
    raise Unsupported("NUMBA_DISABLE_JIT is set")


KERNELS = _CompiledKernels("float32")
kernel_for = KERNELS.register

NARROWEST = 16  # numbers in a row. A shorter one leaves most of a vector idle


def require_work(amount: int, least: int) -> None:
    """Decline an empty input, and work so small that NumPy is done before Numba has loaded."""
    require(amount > 0, "an input is empty")
    worthwhile(amount >= least)

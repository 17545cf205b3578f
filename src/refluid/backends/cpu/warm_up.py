"""Compiling every Numba kernel ahead of its first use."""

import importlib
import pkgutil

from refluid.backends.cpu import boxes, conv, gemm, jit, rnn, rows
from refluid.ir.forking import no_fork


def warm_up() -> int:
    """Compile every kernel, or load it from the cache. Returns how many there are."""
    with no_fork:
        importlib.import_module(f"{__package__}.spin")
        for package in boxes, conv, gemm, rnn, rows:
            for module in pkgutil.iter_modules(package.__path__):
                getattr(package, module.name)
    return len([kernel.dispatcher for kernel in jit.KERNELS])

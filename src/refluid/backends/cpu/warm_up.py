"""Compiling every Numba kernel ahead of its first use."""

import importlib
import pkgutil

from refluid.backends import cpu
from refluid.backends.cpu import jit, settings
from refluid.ir.forking import no_fork


def warm_up() -> int:
    """Compile every kernel, or load it from the cache. Returns how many there are."""
    if not settings.compiles():
        return 0
    with no_fork:
        for module in pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}."):
            importlib.import_module(module.name)
        from refluid.backends.cpu.board import launcher
    for kernel in jit.KERNELS:
        if kernel.takes_part:
            launcher(kernel)
    return len([kernel.dispatcher for kernel in jit.KERNELS])

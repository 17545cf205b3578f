"""Tuned code and its thread pool: float32 arrays in, float32 arrays out.

Every module here but `pool` imports Numba, so import them where they are first needed.
"""

import importlib
import pkgutil


def warm_up() -> int:
    """Compile every kernel, or load it from the cache. Returns how many there are."""
    from refluid.kernels.jit import KERNELS

    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return len([kernel.dispatcher for kernel in KERNELS])

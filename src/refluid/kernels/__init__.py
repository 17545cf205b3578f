"""Tuned code and its thread pool: float32 arrays in, float32 arrays out.

Every module here but `opcodes`, `pool` and `ranks` imports Numba, so each is loaded when it is
first named, as in `kernels.matmul.pack(weight)`.
"""

import importlib
import pkgutil
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from refluid.kernels import (  # noqa: F401
        cells,
        chains,
        crf,
        fused,
        gelu,
        gru,
        lstm,
        machine,
        matmul,
        maxima,
        norms,
        pool,
        projection,
        segments,
        softmax,
        unary,
        walk,
        winograd,
    )


def _modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def __getattr__(name: str) -> ModuleType:
    if name not in _modules():
        raise AttributeError(f"there are no kernels named {name!r}")
    from refluid.ir.forking import no_fork  # here, so that `refluid run` starts without NumPy

    with no_fork:
        return importlib.import_module(f"{__name__}.{name}")


def warm_up() -> int:
    """Compile every kernel, or load it from the cache. Returns how many there are."""
    modules = {name: __getattr__(name) for name in _modules()}
    return len([kernel.dispatcher for kernel in modules["jit"].KERNELS])

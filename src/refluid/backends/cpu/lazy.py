"""Packages whose modules import Numba, and so are loaded only when they are first named."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType

from refluid.ir.forking import no_fork


def lazy_submodules(package: str) -> Callable[[str], ModuleType]:
    """A `__getattr__` for a package, so that `gemm.matmul.pack` imports `matmul`."""

    def load(name: str) -> ModuleType:
        with no_fork:
            if name.startswith("_") or not importlib.util.find_spec(f"{package}.{name}"):
                raise AttributeError(f"{package} has no module named {name!r}")
            return importlib.import_module(f"{package}.{name}")

    return load

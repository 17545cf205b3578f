"""PaddlePaddle Fluid 1.8, rebuilt in pure Python.

Write `import refluid.fluid as fluid`, or call `refluid.install()` and go on importing `paddle`.
"""

from __future__ import annotations

from importlib import import_module

# An activated environment imports this file at every start, so not even `typing` is loaded.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from refluid import compat, fluid, reader
    from refluid.compat.alias import install
    from refluid.fluid.reader_decorators import batch

__version__ = "0.1.0"
__all__ = ["batch", "compat", "fluid", "install", "reader"]

_FUNCTIONS = {"batch": "refluid.fluid.reader_decorators", "install": "refluid.compat.alias"}


def __getattr__(name: str) -> object:
    if name in _FUNCTIONS:
        return getattr(import_module(_FUNCTIONS[name]), name)
    if name in __all__:
        return import_module(f"refluid.{name}")
    raise AttributeError(f"module 'refluid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

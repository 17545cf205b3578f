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
    from refluid.onnx import export_onnx
    from refluid.ops import Op, apply, constant, floats, ints, many, need, optional, tensors
    from refluid.runtime.serving import Model, load

__version__ = "0.1.0"
__all__ = ["Model", "batch", "compat", "export_onnx", "fluid", "install", "load", "reader"]
__all__ += ["Op", "apply", "constant", "floats", "ints", "many", "need", "optional", "tensors"]

_HOMES = {
    "batch": "refluid.fluid.reader_decorators",
    "export_onnx": "refluid.onnx",
    "install": "refluid.compat.alias",
    "load": "refluid.runtime.serving",
    "Model": "refluid.runtime.serving",
}


def __getattr__(name: str) -> object:
    if name in ("compat", "fluid", "reader"):
        return import_module(f"refluid.{name}")
    if name in __all__:
        return getattr(import_module(_HOMES.get(name, "refluid.ops")), name)
    raise AttributeError(f"module 'refluid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

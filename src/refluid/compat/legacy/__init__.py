"""`--legacy`: puts back what Python and its libraries have removed since Fluid's time.

A library is patched when the program imports it. Nothing here imports one.
"""

import os
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec

from refluid.compat.import_hooks import when_imported
from refluid.compat.legacy import arrays, hashing, libraries, stdlib  # noqa: F401  (they register)
from refluid.compat.legacy.patches import ADAPTERS, REMOVED, absent_names, patch

_MODULES_FOLDER = os.path.join(os.path.dirname(__file__), "modules")


@cache
def enable() -> None:
    """Turn the patches on in this process. A second call does nothing."""
    # Only protobuf's pure-Python mode loads `_pb2.py` files from before version 3.19.
    os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
    sys.meta_path.append(_RemovedModules)  # last, so that an installed module wins
    for name in REMOVED | ADAPTERS:
        when_imported(name, patch)


def restores(name: str) -> bool:
    """Whether a dotted name is missing in this process, and `enable` would put it back."""
    package = name.partition(".")[0]
    if _RemovedModules.find_spec(package):
        return find_spec(package) is None
    modules = (module for module in REMOVED if name.startswith(f"{module}."))
    return any(name in _absent_from(module) for module in modules)


@cache
def _absent_from(module: str) -> set[str]:
    try:
        return {f"{module}.{name}" for name in absent_names(import_module(module))}
    except ImportError:
        return set()


class _RemovedModules:
    """Finds our replacements for modules that have left the standard library."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_top_level = path is None and name != "__init__"
        spec = PathFinder.find_spec(name, [_MODULES_FOLDER]) if is_top_level else None
        return spec if spec and spec.origin else None

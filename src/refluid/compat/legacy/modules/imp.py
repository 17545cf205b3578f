"""The parts of `imp` that training scripts use."""

import sys
from importlib import reload
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from types import ModuleType

__all__ = ["load_source", "new_module", "reload"]

new_module = ModuleType


def load_source(name: str, pathname: str) -> ModuleType:
    """Import a source file under a name."""
    loader = SourceFileLoader(name, pathname)
    spec = ModuleSpec(name, loader, origin=pathname)
    spec.has_location = True
    module = sys.modules.setdefault(name, module_from_spec(spec))
    loader.exec_module(module)
    return module

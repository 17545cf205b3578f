"""Calls a function on a module once it is imported, without importing it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Callback = Callable[[ModuleType], None]


def when_imported(name: str, callback: Callback) -> None:
    """Call back now if the module is loaded, and otherwise as soon as it is."""
    if (module := sys.modules.get(name)) is not None:
        callback(module)
        return
    _watcher.callbacks[name] = callback
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def find_after(asking: object, name: str, path: Any = None) -> ModuleSpec | None:
    """The spec that Python would find if the finder that is asking were not there."""
    finders = (each for each in sys.meta_path if each is not asking and hasattr(each, "find_spec"))
    specs = (finder.find_spec(name, path) for finder in finders)
    # A folder that merely has the name, as an uninstalled package leaves, has no origin.
    return next((spec for spec in specs if spec and spec.origin), None)


def with_callback(spec: ModuleSpec, callback: Callback) -> ModuleSpec:
    """The spec, changed to call back once its module has run."""
    spec.loader = _CallbackLoader(spec, callback)  # type: ignore[assignment]
    return spec


class _CallbackLoader:
    def __init__(self, spec: Any, callback: Callback) -> None:
        self._spec, self._loader, self._callback = spec, spec.loader, callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader  # libraries look at its type
        self._loader.exec_module(module)
        self._callback(module)


class _Watcher:
    def __init__(self) -> None:
        self.callbacks: dict[str, Callback] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self.callbacks and (spec := find_after(self, name, path)):
            return with_callback(spec, self.callbacks[name])
        return None


_watcher = _Watcher()

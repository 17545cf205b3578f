"""The two kinds of patch: a removed name is put back, and a stricter function is wrapped."""

from __future__ import annotations

from functools import reduce, wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    Names = Callable[[Any], dict[str, Any]]
    Adapter = Callable[[Any], None]

REMOVED: dict[str, Names] = {}
ADAPTERS: dict[str, Adapter] = {}
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def removed_from(module: str) -> Callable[[Names], Names]:
    """Register a function that, given the module, returns its old names and their values.

    A name may be dotted, as `Thread.isAlive` is. One that still exists is left alone.
    """
    return lambda names: REMOVED.setdefault(module, names)


def adapts(module: str) -> Callable[[Adapter], Adapter]:
    """Register a function that, given the module, makes it accept what it used to."""
    return lambda adapter: ADAPTERS.setdefault(module, adapter)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function with one that calls `wrapper(function, *args, **kwargs)`."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    wrapped.__module__, wrapped.__qualname__ = owner.__name__, name  # where pickle looks for it
    setattr(owner, name, wrapped)


def absent_names(module: ModuleType) -> dict[str, Any]:
    """The old names that this version of the module lacks, and their values."""
    names = REMOVED[module.__name__](module) if module.__name__ in REMOVED else {}
    return {path: value for path, value in names.items() if not _exists(*_split(module, path))}


def patch(module: ModuleType) -> None:
    """Apply what is registered for a module."""
    for path, value in absent_names(module).items():
        _add(*_split(module, path), value)
    if module.__name__ in ADAPTERS:
        ADAPTERS[module.__name__](module)


def _split(module: ModuleType, path: str) -> tuple[Any, str]:
    *owners, name = path.split(".")
    return reduce(getattr, owners, module), name


def _exists(owner: Any, name: str) -> bool:
    # A module's `__getattr__` may warn of a removed name, so `hasattr` is only for classes.
    return hasattr(owner, name) if isinstance(owner, type) else name in vars(owner)


def _add(owner: Any, name: str, value: Any) -> None:
    if not (isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE):
        setattr(owner, name, value)
        return
    import ctypes
    import gc

    # A class written in C refuses `setattr`. Write to the dict behind its read-only view.
    (attributes,) = gc.get_referents(vars(owner))
    attributes[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))

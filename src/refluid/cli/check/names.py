"""Looking up dotted names under `paddle`, in refluid and in the table of those that it lacks."""

import inspect
import sys
from enum import Enum, auto
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from refluid.fluid.placeholders import Placeholder

_ABSENT = object()


class Status(Enum):
    """How refluid stands to a name."""

    PRESENT = auto()
    UNUSABLE = auto()  # it can be imported, and raises an error when it is called
    MISSING = auto()
    NEVER_EXISTED = auto()  # Fluid 1.8.5 lacks it too


def is_ours(name: str) -> bool:
    """Whether it is for refluid to supply a name."""
    return name.partition(".")[0] in ("paddle", "refluid")


@cache
def look_up(name: str) -> tuple[Status, str]:
    """A name's status, and the shortest prefix of it that has that status."""
    parts = name.split(".")
    for count in range(1, len(parts) + 1):
        value = value_of(prefix := ".".join(parts[:count]))
        if value is _ABSENT:
            had = parts[count - 1] in _lacking().get(parts[count - 2], ())
            return Status.MISSING if had else Status.NEVER_EXISTED, prefix
        if isinstance(value, Placeholder) or _only_raises(value):
            return Status.UNUSABLE, prefix
        if not (inspect.ismodule(value) or inspect.isclass(value)):
            break  # the attributes of other objects may depend on what has run
    return Status.PRESENT, name


def is_attribute(name: str) -> bool:
    """Whether a name can be reached with dots. Some placeholders can only be imported."""
    owner, _, last = name.rpartition(".")
    return hasattr(value_of(owner), last)


def exported(module: str) -> dict[str, str]:
    """What `from module import *` binds, or would if refluid lacked nothing."""
    value = value_of(module)
    names = getattr(value, "__all__", [name for name in dir(value) if name[0] != "_"])
    placeholders = [
        name.rpartition(".")[2]
        for name, entry in list(sys.modules.items())
        if isinstance(entry, Placeholder) and entry.__module__ == getattr(value, "__name__", None)
    ]
    return {name: f"{module}.{name}" for name in [*names, *placeholders]}


@cache
def value_of(name: str) -> Any:
    """The object that a dotted name stands for in refluid."""
    owner, _, last = name.rpartition(".")
    try:  # a module first, because `fluid.data` is a function as well
        return _ABSENT if last == "__main__" else import_module(name)
    except ImportError:
        return getattr(value_of(owner), last, _ABSENT)


def _only_raises(value: Any) -> bool:
    return callable(value) and (inspect.getdoc(value) or "").startswith("Raises NotImplemented")


@cache
def _lacking() -> dict[str, list[str]]:
    lines = Path(__file__).with_name("lacking.txt").read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    table: dict[str, list[str]] = {}
    for owner, *names in rows:
        table.setdefault(owner.removesuffix(":"), []).extend(names)
    return table

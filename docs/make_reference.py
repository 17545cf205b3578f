"""Writes reference.md from the docstrings of the public interface. Run by `make reference`."""

import importlib
import inspect
from enum import Enum
from pathlib import Path

MODULES = """
    refluid fluid.layers fluid.nets fluid.contrib.layers fluid.initializer fluid.optimizer
    fluid.regularizer fluid.clip fluid.backward fluid.metrics fluid.io fluid.dygraph fluid
    fluid.core fluid.profiler fluid.unique_name fluid.layer_helper reader
"""


def public(owner):
    """The functions and classes of ours that a module or class offers."""
    for name in sorted(dir(owner), key=str.lower):
        value = None if name.startswith("_") else getattr(owner, name, None)
        offered = inspect.isfunction(value) or inspect.isclass(value)
        if offered and value.__module__.startswith("refluid.") and not is_borrowed(owner, value):
            yield name, value


def is_borrowed(owner, value):
    """Whether a module has only imported this part of the engine for its own use."""
    is_engine = value.__module__.startswith(("refluid.runtime.", "refluid.formats."))
    return is_engine and value.__name__ not in getattr(owner, "__all__", [value.__name__])


def signature(value):
    """Without annotations, and without `self`."""
    if inspect.isclass(value) and issubclass(value, Enum | Exception | list):
        return ""
    parameters = inspect.signature(value).parameters.values()
    shown = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"({', '.join(map(str, shown))})"


def entry(name, value, indent=""):
    text = " ".join((value.__doc__ or "").split())
    return f"{indent}- `{name}{signature(value)}`" + (f": {text}" if text else "")


def reference():
    lines = ["# Reference", "", "Generated from the docstrings by `make reference`."]
    first_spelling = {}
    for module in MODULES.split():
        path = module if module == "refluid" else f"refluid.{module}"
        lines += ["", f"## {path}", ""]
        for name, value in public(importlib.import_module(path)):
            if value in first_spelling:
                lines.append(f"- `{name}`: the same as `{first_spelling[value]}`.")
                continue
            first_spelling[value] = f"{path}.{name}"
            lines.append(entry(name, value))
            if inspect.isclass(value):
                own = [(n, method) for n, method in public(value) if n in vars(value)]
                lines += [entry(n, method, "  ") for n, method in own]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), encoding="utf-8")

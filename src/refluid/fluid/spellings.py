"""Module names that Fluid had and our layout does not, and the error for a name that we lack."""

import sys
from types import ModuleType
from typing import Any


def also_import_as(module: ModuleType, package: ModuleType, names: str) -> None:
    """Let `package.name` be this module, for each of some names. A function keeps its name."""
    for name in names.split():
        sys.modules[f"{package.__name__}.{name}"] = module
        vars(package).setdefault(name, module)


def explain_missing_names(module: ModuleType, fallback: ModuleType | None = None) -> None:
    """Have a module look in another for what it lacks, and then say that refluid lacks it."""

    def missing(name: str) -> Any:
        if fallback and not name.startswith("_") and name in vars(fallback):
            return vars(fallback)[name]
        spelling = f"{module.__name__.removeprefix('refluid.')}.{name}"
        raise AttributeError(f"refluid does not have {spelling} yet", name=name, obj=module)

    vars(module).setdefault("__getattr__", missing)

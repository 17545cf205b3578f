"""What the bindings of cuBLAS and cuDNN share."""

import os
from importlib import import_module
from typing import Any

from refluid.compiler.unsupported import Unsupported


def library(name: str) -> Any:
    """A module that the extra `cuda` installs. The first release's extra had only CuPy."""
    try:
        return import_module(name)
    except ModuleNotFoundError:
        raise Unsupported(
            f'{name} is not installed; `pip install "refluid[cuda]"` adds it'
        ) from None


def allows_tf32(default: bool) -> bool:
    """Whether float32 factors may be rounded to 10 bits. REFLUID_TF32 overrules the default."""
    return {"0": False, "1": True}.get(os.environ.get("REFLUID_TF32", ""), default)

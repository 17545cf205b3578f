"""Puts back names that NumPy and Python have removed since Fluid's time."""

import base64
import collections
import collections.abc
import fractions
import inspect
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


def _getargspec(function: Callable[..., Any]) -> _ArgSpec:
    return _ArgSpec(*inspect.getfullargspec(function)[:4])


_REMOVED: dict[Any, dict[str, Any]] = {
    np: {
        **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
        **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], np.inf),
        **dict.fromkeys(["NaN", "NAN"], np.nan),
        "NINF": -np.inf,
        "alltrue": np.all,
        "asfarray": lambda a, dtype=np.float64: np.asarray(a, dtype),
        "asscalar": lambda a: a.item(),
        "bool8": np.bool_,
        "complex_": np.complex128,
        "cumproduct": np.cumprod,
        "float_": np.float64,
        "in1d": lambda a, b, **options: np.isin(a, b, **options).ravel(),
        "mat": np.asmatrix,
        "math": math,
        "product": np.prod,
        "round_": np.round,
        "row_stack": np.vstack,
        "sometrue": np.any,
        "string_": np.bytes_,
        "trapz": np.trapezoid,
        "unicode": str,
        "unicode_": np.str_,
    },
    base64: {"decodestring": base64.decodebytes, "encodestring": base64.encodebytes},
    collections: {name: getattr(collections.abc, name) for name in collections.abc.__all__},
    fractions: {"gcd": math.gcd},
    inspect: {"getargspec": _getargspec},
    threading.Thread: {"isAlive": threading.Thread.is_alive},
    time: {"clock": time.process_time},
}


def removed_names() -> set[str]:
    """The dotted names that are missing in this process, and that we can put back."""
    homes = {owner: getattr(owner, "__module__", "") for owner in _REMOVED}
    return {
        f"{homes[owner]}.{owner.__name__}.{name}".lstrip(".")
        for owner, names in _REMOVED.items()
        for name in names.keys() - vars(owner).keys()
    }


def restore_removed_names() -> None:
    """Add each name that is missing, in this process. A name that exists is not touched."""
    for owner, names in _REMOVED.items():
        for name in names.keys() - vars(owner).keys():
            setattr(owner, name, names[name])

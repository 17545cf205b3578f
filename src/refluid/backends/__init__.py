"""The back ends: `interface.py` says what one is, and `cpu/` and `cuda/` are the two."""

from functools import cache
from importlib import import_module

from refluid.backends.interface import Backend
from refluid.values import Place


def backend_for(place: Place) -> Backend:
    """The back end that runs on a place."""
    return _backend("cuda" if place.is_gpu_place() else "cpu")


@cache
def _backend(name: str) -> Backend:
    return import_module(f"{__name__}.{name}.backend").BACKEND


_backend("cpu")  # now, so that no run or fork meets a half-finished import

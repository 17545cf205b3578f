"""What keeps a forked child from waiting for ever on a lock whose thread it does not have."""

import importlib
import logging  # noqa: F401  (its fork hook takes a lock that Numba needs, so must run after ours)
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

no_fork = threading.RLock()
"""A fork waits for this. Hold it round whatever takes other locks: late imports, and compiling."""

_IMPORTED_BY_NUMPY_ON_FIRST_USE = ("numpy.ma", "numpy.random")


def _before_fork() -> None:
    no_fork.acquire()
    for name in _IMPORTED_BY_NUMPY_ON_FIRST_USE:
        importlib.import_module(name)  # so that no other thread can be midway through it


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=no_fork.release, after_in_child=no_fork.release
    )


class cached_property(Generic[Result]):
    """That of `functools`, without the lock that it has in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))

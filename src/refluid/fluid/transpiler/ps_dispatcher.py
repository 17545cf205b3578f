"""Ways to assign variables to servers. A transpiler accepts one, and has no servers to assign."""

import zlib
from collections.abc import Iterable
from typing import Any


class PSDispatcher:
    """A subclass defines `dispatch`."""

    def __init__(self, pserver_endpoints: list[str]) -> None:
        self._eps, self._step = pserver_endpoints, 0

    @property
    def eps(self) -> list[str]:
        """The servers."""
        return self._eps

    def reset(self) -> None:
        """Start again from the first server."""
        self._step = 0

    def dispatch(self, varlist: Iterable[Any]) -> list[str]:
        """A server for each variable."""
        raise NotImplementedError(f"{type(self).__name__} must define dispatch")


class HashName(PSDispatcher):
    """By a checksum of the name, which is the same in every process."""

    def dispatch(self, varlist: Iterable[Any]) -> list[str]:
        names = (var.name() if callable(var.name) else var.name for var in varlist)
        return [self._eps[zlib.crc32(name.encode()) % len(self._eps)] for name in names]


class RoundRobin(PSDispatcher):
    """Each server in turn."""

    def dispatch(self, varlist: Iterable[Any]) -> list[str]:
        chosen = [self._eps[turn % len(self._eps)] for turn, _ in enumerate(varlist, self._step)]
        self._step += len(chosen)
        return chosen

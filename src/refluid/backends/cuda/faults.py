"""Checks on the device's data that do not make the host wait.

A kernel that meets a bad number records it, and carries on as if it were padding. The record is
read with the next download, and before anything is stored. Optimizers see it and do nothing.
"""

import threading
from functools import cache
from typing import Any

import numpy as np

from refluid.backends.cuda.launch import per_thread
from refluid.ir import EnforceNotMet
from refluid.ops import Op
from refluid.values.device import cupy

_messages: dict[int, str] = {}


class _Pending(threading.local):
    record: Any = None  # set while a kernel may have written to it


pending = _Pending()


@per_thread
def record() -> Any:
    """The first fault: the number of its message or zero, the bad value, and its limit."""
    return cupy().zeros(3, np.int64)


@cache
def _numbered(message: str) -> int:
    _messages[id(message)] = message
    return id(message)


class Check:
    """One operator's check. Its message may name `{value}`, `{limit}` and `{highest}`."""

    def __init__(self, op: Op, message: str) -> None:
        self._message, self.number = message, _numbered(f"{op.type}: {message}")

    def arguments(self) -> tuple[Any, int]:
        """A kernel's CHECK_PARAMETERS."""
        pending.record = record()
        return pending.record, self.number

    def of(self, numbers: Any, limit: int, allowed: int = 0) -> tuple[Any, int]:
        """The same, for numbers from 0 to below `limit`. If the host has them, it checks now."""
        if (known := numbers.host) is None:
            return self.arguments()
        if (wrong := known[((known < 0) | (known >= limit)) & (known != allowed)]).size:
            raise EnforceNotMet(_filled(self._message, wrong[0], limit))
        return None, 0


def raise_if_any() -> None:
    """Wait for the checks that have been launched, if there are any."""
    if (found := pending.record) is not None:
        number, value, limit = found.get().tolist()
        pending.record = None
        if number:
            found.fill(0)
            error = EnforceNotMet(_filled(_messages[number], value, limit))
            error.explained = True  # it is not the fault of the operator that is running now
            raise error


def _filled(message: str, value: int, limit: int) -> str:
    return message.format(value=value, limit=limit, highest=limit - 1)

"""Timing every step, while someone is watching."""

import time
from collections.abc import Callable
from typing import Any

observers: list[Callable[[str, float, float], None]] = []
"""Each is called with an operator's type and its start and end, in seconds."""


def observe(run_step: Any, frame: list[Any]) -> None:
    start = time.perf_counter()
    run_step(frame)
    end = time.perf_counter()
    for observer in observers:
        observer(run_step.__self__.op.type, start, end)

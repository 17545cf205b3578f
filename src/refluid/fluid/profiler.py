"""Where the time goes: a table by operator, and a trace for https://ui.perfetto.dev."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refluid.formats.folder import save_file
from refluid.ir.forking import no_fork
from refluid.runtime.binding import Binding
from refluid.runtime.profiling import observers

__all__ = ["cuda_profiler", "profiler", "reset_profiler", "start_profiler", "stop_profiler"]

MAX_TRACED = 1_000_000  # later calls count in the table, but are left out of the trace
_COLUMNS = ("calls", "total", "min", "max", "ave")


@dataclass
class _Times:
    """Of one type of operator, in milliseconds."""

    calls: int = 0
    total: float = 0.0
    min: float = float("inf")
    max: float = 0.0

    @property
    def ave(self) -> float:
        return self.total / self.calls


class _Recording:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.times: dict[str, _Times] = {}
        self.calls: list[tuple[str, int, float, float]] = []
        self.finished: dict[int, list[tuple[float, float]]] = {}  # by thread, the outermost calls

    def __call__(self, binding: Binding, returned: Any, start: float, end: float) -> None:
        thread, own = threading.get_native_id(), end - start
        with no_fork:
            # A loop ends after the steps of its body, whose time is not its own.
            finished = self.finished.setdefault(thread, [])
            while finished and finished[-1][0] >= start:
                own -= finished.pop()[1]
            finished.append((start, end - start))
            if len(finished) > 2 * MAX_TRACED:
                del finished[:MAX_TRACED]
            times = self.times.setdefault(binding.op.type, _Times())
            times.calls, times.total = times.calls + 1, times.total + own * 1e3
            times.min, times.max = min(times.min, own * 1e3), max(times.max, own * 1e3)
            if len(self.calls) < MAX_TRACED:
                self.calls.append((binding.op.type, thread, start, end))

    def table(self, column: str) -> str:
        rows = list(self.times.items())
        if column in _COLUMNS:
            rows.sort(key=lambda row: -getattr(row[1], column))
        whole = sum(times.total for times in self.times.values())
        width = max(map(len, ["Operator", *self.times]))
        headings = "".join(f"{name.title():>12}" for name in (*_COLUMNS, "share"))
        lines = [
            f"Profiling Report: {whole:.3f} ms in operators",
            f"{'Operator':{width}}{headings}",
        ]
        for name, times in rows:
            numbers = "".join(f"{getattr(times, column):12.3f}" for column in _COLUMNS[1:])
            lines.append(
                f"{name:{width}}{times.calls:12}{numbers}{times.total / (whole or 1):12.1%}"
            )
        return "\n".join(lines)

    def trace(self) -> bytes:
        """The calls in Chrome's trace event format, which counts microseconds."""
        origin, process = min((call[2] for call in self.calls), default=0), os.getpid()
        events = [
            {"name": name, "ph": "X", "pid": process, "tid": thread}
            | {"ts": (start - origin) * 1e6, "dur": (end - start) * 1e6}
            for name, thread, start, end in self.calls
        ]
        return json.dumps({"traceEvents": events}).encode()


_recording = _Recording()


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Begin to time operators. `state` is "CPU", "GPU" or "All", all to the same effect."""
    _check_choice("state", state, ("CPU", "GPU", "All"))
    _check_choice("tracer_option", tracer_option, ("Default", "OpDetail", "AllOpDetail"))
    if _recording not in observers:
        observers.append(_recording)


def reset_profiler() -> None:
    """Forget what has been timed so far."""
    with no_fork:
        _recording.reset()


def stop_profiler(sorted_key: str | None = None, profile_path: str = "/tmp/profile") -> None:
    """Print the table, largest first in one of its columns, and write the trace."""
    _check_choice("sorted_key", sorted_key, (None, "default", *_COLUMNS))
    if _recording in observers:
        observers.remove(_recording)
        table, trace = _recording.table(str(sorted_key)), _recording.trace()
        reset_profiler()
        print(table)
        if profile_path:
            save_file(Path(profile_path), lambda file: file.write(trace))


@contextmanager
def profiler(
    state: str,
    sorted_key: str | None = None,
    profile_path: str = "/tmp/profile",
    tracer_option: str = "Default",
) -> Iterator[None]:
    """`start_profiler` and `stop_profiler` around a `with` block."""
    _check_choice("sorted_key", sorted_key, (None, "default", *_COLUMNS))
    start_profiler(state, tracer_option)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)


def cuda_profiler(
    output_file: str, output_mode: str | None = None, config: Any = None
) -> AbstractContextManager[None]:
    """`profiler`, with its trace in `output_file` instead of nvprof's counters."""
    _check_choice("output_mode", output_mode, (None, "csv", "kvp"))
    return profiler("GPU", profile_path=output_file)


def _check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")

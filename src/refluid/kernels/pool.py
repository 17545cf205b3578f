"""The threads that kernels share.

Work is cut into tasks by its size and the thread count alone. Which thread runs a task never
changes a result, so results repeat bit for bit.
"""

import math
import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refluid.ir.forking import no_fork

GRAIN = 4_000_000  # multiply-adds; a smaller task is done before a sleeping thread wakes
LONGEST = 1 << 32  # multiply-adds in a task; Ctrl-C is heard only between tasks
_ALIGNMENT = 128  # bytes in the widest vector

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


@cache
def _configured() -> int:
    for name in ("REFLUID_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(name, "").partition(",")[0].strip()
        if value.isdecimal() and int(value):
            return int(value)
    return len(cores())


def cores() -> set[int]:
    """The cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def share_cores(processes: int) -> None:
    """Take an equal share of the cores, for BLAS too, unless a number of threads has been set."""
    from threadpoolctl import threadpool_limits

    os.environ.setdefault("OMP_NUM_THREADS", str(max(len(cores()) // processes, 1)))
    threadpool_limits(1 if _workers.count else _configured.__wrapped__(), "blas")
    _configured.cache_clear()


def threads() -> int:
    """How many threads a kernel called from here may use."""
    return min(_configured(), _limit.get() or _configured())


def set_limit(count: int) -> None:
    """From now on, let the kernels that this thread calls use at most `count` threads."""
    _limit.set(max(count, 1))


def limited(count: int | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function whose kernels may use at most `count` threads. None sets no limit."""
    token = _limit.set(None if count is None else max(count, 1))
    try:
        return function(*arguments)
    finally:
        _limit.reset(token)


def shares(work: int) -> int:
    """Into how many tasks it pays to cut this many multiply-adds."""
    return 1 if work < 2 * GRAIN else min(threads(), work // GRAIN)


def spans(size: int, count: int, multiple: int = 1) -> list[slice]:
    """`range(size)` as at most `count` nearly equal slices that start on a multiple."""
    length = max(-(-size // (count * multiple)), 1) * multiple
    return [slice(start, min(start + length, size)) for start in range(0, size, length)]


def run(tasks: Sequence[Callable[[], object]], count: int | None = None) -> None:
    """Run the tasks on `count` threads (one each by default), of which the caller's is one."""
    count = min(len(tasks), count or len(tasks))
    if count <= 1:
        for task in tasks:
            task()
        return
    jobs = [_Job(tasks[first::count]) for first in range(count)]
    _workers.offer(jobs[1:])
    # The caller takes whatever no worker has begun, so it never waits for a busy pool.
    try:
        for job in jobs:
            job.attempt(wait=False)
        for job in jobs:
            job.attempt(wait=True)
    except BaseException:  # Ctrl-C: the workers end with the task that they are on
        for job in jobs:
            job.cancelled = True
        raise
    for job in jobs:
        if job.error:
            raise job.error


class _Job:
    """Tasks that run once, on the first thread to attempt them."""

    def __init__(self, tasks: Sequence[Callable[[], object]]) -> None:
        self.tasks = tasks
        self.running = threading.Lock()
        self.error: Exception | None = None
        self.cancelled = False

    def attempt(self, wait: bool) -> None:
        if self.running.acquire(wait):
            tasks, self.tasks = self.tasks, ()
            try:
                for task in tasks:
                    if not self.cancelled:
                        task()
            except Exception as error:
                self.error = error
            finally:
                self.running.release()


class _Workers:
    """Threads that sleep on a queue. They start when first needed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.queue: SimpleQueue[_Job] = SimpleQueue()
        self.count = 0

    def offer(self, jobs: list[_Job]) -> None:
        if self.count < len(jobs):
            self._grow(len(jobs))
        for job in jobs:
            self.queue.put(job)

    def _grow(self, count: int) -> None:
        with no_fork:
            from threadpoolctl import threadpool_limits

            # BLAS's threads spin after each product, on the cores that these need.
            threadpool_limits(1, "blas")
            while self.count < count:
                threading.Thread(target=self._serve, name="refluid", daemon=True).start()
                self.count += 1

    def _serve(self) -> None:
        while True:
            self.queue.get().attempt(wait=False)


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.reset)


# Fresh pages cost as much as the arithmetic on them. Once glibc has freed a block this large, it
# serves all smaller ones from its heap, and keeps twice as much there for the next run.
np.empty(31 << 20, np.uint8)


def aligned(*shape: int) -> NDArray[np.float32]:
    """An uninitialised array that starts on a vector's boundary."""
    size = math.prod(shape)
    buffer = np.empty(size + _ALIGNMENT // 4, np.float32)
    start = -buffer.ctypes.data % _ALIGNMENT // 4
    return buffer[start : start + size].reshape(shape)

"""The threads that kernels share.

Work is cut into tasks by its size and the thread count alone. Which thread runs a task never
changes a result, so results repeat bit for bit.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import pairwise
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refluid.backends.cpu import settings
from refluid.distributed.cores import thread_budget as _configured
from refluid.ir.forking import no_fork

GRAIN = 3_000_000  # multiply-adds; a smaller task is done before another thread can begin it
LONGEST = 1 << 32  # multiply-adds in a task; Ctrl-C is heard only between tasks
_LINGER = 8  # turns of a spin, in which the caller starts its own task and so lets go of the GIL
_ALIGNMENT = 128  # bytes in the widest vector

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def threads() -> int:
    """How many threads a kernel called from here may use."""
    count = _configured()
    return min(count, _limit.get() or count)


def is_single() -> bool:
    """Whether no caller in this process can have more than one thread."""
    return _configured() == 1


def set_limit(count: int) -> None:
    """From now on, let the kernels that this thread calls use at most `count` threads."""
    _limit.set(max(count, 1))


def limited(count: int | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function whose kernels may use at most `count` threads. None sets no limit."""
    if _configured() == 1:
        return function(*arguments)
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


def tapering(size: int, work: int, multiple: int = 1) -> list[slice]:
    """`range(size)` as ever shorter slices, so that threads of unequal speeds end together."""
    count, units = shares(work), max(-(-size // multiple), 1)
    longest = max(units * LONGEST // max(work, 1), 1)
    shortest = max(units // (8 * count), -(-units * GRAIN // max(work, 1))) if count > 1 else units
    cuts = [0]
    while left := units - cuts[-1]:
        length = max(2 * left // (3 * count), shortest)
        cuts.append(cuts[-1] + min(length if left - length >= shortest else left, longest))
    return [slice(a * multiple, min(b * multiple, size)) for a, b in pairwise(cuts)]


def by_rows(function: Callable[..., object], cost: int, arrays: list[NDArray[Any]]) -> None:
    """`function(*arrays)`, some rows at a time. Each element of the first costs so much work."""
    parts = spans(len(arrays[0]), shares(arrays[0].size * cost))
    run([partial(function, *(array[part] for array in arrays)) for part in parts])


def by_elements(
    function: Callable[..., object], cost: int, arrays: list[NDArray[Any]], *others: object
) -> None:
    """`function(*arrays, *others)`, on contiguous arrays of one size, each as a single row."""
    size = arrays[0].size
    rows = [array.reshape(1, size) for array in arrays]
    if (count := shares(size * cost)) == 1:
        function(*rows, *others)
    else:
        parts = spans(size, count, _ALIGNMENT // 4)
        run([partial(function, *(row[:, part] for row in rows), *others) for part in parts])


def run(tasks: Sequence[Callable[[], object]], count: int | None = None) -> None:
    """Run the tasks on `count` threads (one each by default), of which the caller's is one.

    Each thread takes the next task when it is free, so put the longest first.
    """
    if count == 1 or len(tasks) <= 1:
        for task in tasks:
            task()
        return
    count = min(len(tasks), count or len(tasks))
    waiting = deque(tasks)
    slots = [_WorkerSlot(waiting) for _ in range(count - 1)]
    try:
        _workers.offer(slots)
        # The caller takes whatever no worker has begun, so it never waits for a busy pool.
        _drain(waiting)
    except Exception:
        waiting.clear()
        _await(slots)
        raise
    except BaseException:  # Ctrl-C: the workers end with the task that they are on
        waiting.clear()
        raise
    _await(slots)


def _drain(waiting: deque[Callable[[], object]]) -> None:
    while True:
        try:
            task = waiting.popleft()
        except IndexError:
            return
        task()


class _WorkerSlot:
    """An offer to one worker to help with some tasks."""

    def __init__(self, waiting: deque[Callable[[], object]]) -> None:
        self.waiting = waiting
        self.taken = threading.Lock()
        self.done = np.zeros(1, np.int64)  # a flag
        self.error: Exception | None = None

    def work(self) -> None:
        with self.taken:
            try:
                _drain(self.waiting)
            except Exception as error:
                self.error = error
                self.waiting.clear()


def _await(slots: list[_WorkerSlot]) -> None:
    for slot in slots:
        if slot.taken.locked():
            _workers.spin_wait(_workers.unwatched, slot.done, 0, 0)
            with slot.taken:
                pass
    for slot in slots:
        if slot.error:
            raise slot.error


class _Workers:
    """Threads that start when first needed. Out of work, they spin briefly and then sleep."""

    spin_wait: Callable[..., None]

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.queue: SimpleQueue[_WorkerSlot] = SimpleQueue()
        self.offers, self.unwatched = np.zeros(1, np.int64), np.zeros(1, np.int64)  # flags
        self.count = 0

    def offer(self, slots: list[_WorkerSlot]) -> None:
        if self.count < len(slots):
            self._grow(len(slots))
        for slot in slots:
            self.queue.put(slot)
        self.offers[0] += 1

    def _grow(self, count: int) -> None:
        with no_fork:
            from threadpoolctl import threadpool_limits

            from refluid.backends.cpu.spin import spin_wait

            self.spin_wait = spin_wait.dispatcher  # type: ignore[attr-defined]
            if settings.limits_blas():
                threadpool_limits(1, "blas")
            while self.count < count:
                threading.Thread(target=self._serve, name="refluid", daemon=True).start()
                self.count += 1

    def _serve(self) -> None:
        while True:
            slot = self.queue.get()
            slot.work()
            seen = self.offers.item()
            if self.queue.empty():
                self.spin_wait(slot.done, self.offers, seen, _LINGER)
            else:
                slot.done[0] = 1


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.reset)


def empty_aligned(*shape: int) -> NDArray[np.float32]:
    """An uninitialised array that starts on a vector's boundary."""
    size = math.prod(shape)
    buffer = np.empty(size + _ALIGNMENT // 4, np.float32)
    start = -buffer.ctypes.data % _ALIGNMENT // 4
    return buffer[start : start + size].reshape(shape)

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
from functools import cache, partial
from itertools import pairwise
from queue import SimpleQueue
from time import monotonic
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refluid.ir.forking import no_fork

GRAIN = 3_000_000  # multiply-adds; a smaller task is done before another thread can begin it
LONGEST = 1 << 32  # multiply-adds in a task; Ctrl-C is heard only between tasks
_LINGER = 8  # turns of a spin, in which the caller starts its own task and so lets go of the GIL
_PAUSE, _STREAK = 1e-3, 16  # seconds for which a worker spins; more calls than one request makes
_ALIGNMENT = 128  # bytes in the widest vector

_streak = 0, 0.0, 0  # who asked last, when, and how many times in a row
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


def in_a_streak() -> bool:
    """Whether this thread alone has been asking, without a pause, for some time.

    Only then does it pay to share a very small job. After a pause the workers are asleep, and
    several callers have a better use for the cores. The answer must not change any result.
    """
    global _streak
    caller, now = threading.get_ident(), monotonic()
    last_caller, last_time, length = _streak
    length = length + 1 if caller == last_caller and now - last_time < _PAUSE else 0
    _streak = caller, now, length
    return length >= _STREAK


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
    count = min(len(tasks), count or len(tasks))
    if count <= 1:
        for task in tasks:
            task()
        return
    waiting = deque(tasks)
    seats = [_Seat(waiting) for _ in range(count - 1)]
    try:
        _workers.offer(seats)
        # The caller takes whatever no worker has begun, so it never waits for a busy pool.
        _drain(waiting)
    except Exception:
        waiting.clear()
        _await(seats)
        raise
    except BaseException:  # Ctrl-C: the workers end with the task that they are on
        waiting.clear()
        raise
    _await(seats)


def _drain(waiting: deque[Callable[[], object]]) -> None:
    while True:
        try:
            task = waiting.popleft()
        except IndexError:
            return
        task()


class _Seat:
    """A place for one worker to help with some tasks."""

    def __init__(self, waiting: deque[Callable[[], object]]) -> None:
        self.waiting = waiting
        self.taken = threading.Lock()
        self.left = np.zeros(1, np.int64)  # a flag
        self.error: Exception | None = None

    def work(self) -> None:
        with self.taken:
            try:
                _drain(self.waiting)
            except Exception as error:
                self.error = error
                self.waiting.clear()


def _await(seats: list[_Seat]) -> None:
    for seat in seats:
        if seat.taken.locked():
            _workers.relay(_workers.unwatched, seat.left, 0, 0)
            with seat.taken:
                pass
    for seat in seats:
        if seat.error:
            raise seat.error


class _Workers:
    """Threads that start when first needed. Out of work, they spin briefly and then sleep."""

    relay: Callable[..., None]

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.queue: SimpleQueue[_Seat] = SimpleQueue()
        self.offers, self.unwatched = np.zeros(1, np.int64), np.zeros(1, np.int64)  # flags
        self.count = 0

    def offer(self, seats: list[_Seat]) -> None:
        if self.count < len(seats):
            self._grow(len(seats))
        for seat in seats:
            self.queue.put(seat)
        self.offers[0] += 1

    def _grow(self, count: int) -> None:
        with no_fork:
            from threadpoolctl import threadpool_limits

            from refluid.kernels.spin import relay

            self.relay = relay.dispatcher  # type: ignore[attr-defined]
            # BLAS's threads spin after each product, on the cores that these need.
            threadpool_limits(1, "blas")
            while self.count < count:
                threading.Thread(target=self._serve, name="refluid", daemon=True).start()
                self.count += 1

    def _serve(self) -> None:
        while True:
            seat = self.queue.get()
            seat.work()
            seen = self.offers.item()
            if self.queue.empty():
                self.relay(seat.left, self.offers, seen, _LINGER)
            else:
                seat.left[0] = 1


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

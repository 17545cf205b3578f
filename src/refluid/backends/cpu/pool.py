"""The threads that kernels share.

`share` runs the parts of one compiled kernel, for which the workers never take the GIL. `run` takes
Python functions, at a higher price. Work is cut by its size and the thread count alone. Which
thread runs a piece never changes a result, so results repeat bit for bit.
"""

import ctypes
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
PART_GRAIN = 400_000  # the same for a kernel's part
LONGEST = 1 << 32  # multiply-adds in a task; Ctrl-C is heard only between tasks
WHOLE = 0, 1  # the part that is all of a kernel's work
_LONG_PART, _MOST_PARTS = 24_000_000, 4  # for each thread, so that a quicker one can take more
_ALIGNMENT = 128  # bytes in the widest vector
_word_at = ctypes.c_size_t.from_address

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


def parts(work: int) -> int:
    """Into how many parts it pays to cut a kernel's multiply-adds."""
    if work < 2 * PART_GRAIN:
        return 1
    count = min(threads(), work // PART_GRAIN)
    each = min(work // (count * _LONG_PART), _MOST_PARTS) if count > 1 else 1
    return count * max(each, work // (count * LONGEST) + 1)


def share(kernel: Any, work: int, *arguments: Any, count: int = 0) -> None:
    """Call `kernel(*arguments, (i, count))` for each i. By default `count` is `parts(work)`."""
    count = count or parts(work)
    if count == 1:
        return kernel(*arguments, WHOLE)
    if (team := min(threads(), count)) == 1:
        return run([partial(kernel, *arguments, (i, count)) for i in range(count)], 1)
    launch, step = _workers.launcher(kernel, team - 1), team * max(LONGEST * count // (work + 1), 1)
    for first in range(0, count, step):
        failed = launch(_workers.board, arguments, first, min(first + step, count), count, team - 1)
        if failed >= 0:  # a kernel checks its arguments before it writes, so this only raises
            kernel(*arguments, (failed, count))
            raise MemoryError("a kernel could not allocate its scratch buffers")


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
    some = spans(len(arrays[0]), shares(arrays[0].size * cost))
    run([partial(function, *(array[rows] for array in arrays)) for rows in some])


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
    """An offer to one worker to help with some tasks or, if there are none, to watch the board."""

    def __init__(self, waiting: deque[Callable[[], object]]) -> None:
        self.waiting, self.is_wake_up = waiting, not waiting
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
            _workers.native.await_flag(slot.done)
            with slot.taken:
                pass
    for slot in slots:
        if slot.error:
            raise slot.error


class _Workers:
    """Threads that start when first needed. Out of work, they spin briefly and then sleep."""

    native: Any  # the module `board`, which loads Numba
    board: NDArray[np.int64]

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.queue: SimpleQueue[_WorkerSlot] = SimpleQueue()
        self.count = 0

    def offer(self, slots: list[_WorkerSlot]) -> None:
        if self.count < len(slots):
            self._grow(len(slots))
        for slot in slots:
            self.queue.put(slot)
        self.board[self.native.OFFERS] += 1

    def launcher(self, kernel: Any, count: int) -> Callable[..., int]:
        """What posts the kernel on the board, which so many workers will be watching."""
        if self.count < count:
            self._grow(count)
        launch, asleep = self.native.launcher(kernel), count - self.board.item(self.native.AWAKE)
        if asleep > 0 and self.queue.empty():
            for _ in range(asleep):
                self.queue.put(_WorkerSlot(deque()))
        return launch

    def _grow(self, count: int) -> None:
        with no_fork:
            from threadpoolctl import threadpool_limits

            from refluid.backends.cpu import board

            if not self.count:
                self.native, self.board = board, np.zeros(board.SIZE, np.int64)
            if settings.limits_blas():
                threadpool_limits(1, "blas")
            assist = board.assist.dispatcher  # type: ignore[attr-defined]
            while self.count < count:
                threading.Thread(None, self._serve, "refluid", [assist], daemon=True).start()
                self.count += 1

    def _serve(self, assist: Callable[..., None]) -> None:
        while True:
            slot = self.queue.get()
            slot.work()
            offers = self.board.item(self.native.OFFERS)
            if self.queue.empty() or slot.is_wake_up:
                assist(self.board, slot.done, offers)
            else:
                slot.done[0] = 1


_workers = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.reset)


def address(array: NDArray[Any]) -> int:
    """`array.ctypes.data` in a fifth of the time, from where NumPy's C interface keeps it."""
    return _word_at(id(array) + object.__basicsize__).value


def empty_aligned(*shape: int) -> NDArray[np.float32]:
    """An uninitialised array that starts on a vector's boundary."""
    size = math.prod(shape)
    buffer = np.empty(size + _ALIGNMENT // 4, np.float32)
    start = -address(buffer) % _ALIGNMENT // 4
    return buffer[start : start + size].reshape(shape)

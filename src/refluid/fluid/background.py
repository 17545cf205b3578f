"""Running readers ahead of their consumer, on threads or in processes.

A reader's exception is raised again in the consumer, and a consumer that leaves stops its readers.
"""

import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self

Reader = Callable[[], Iterable[Any]]
_GRACE_SECONDS = 2.0  # how long a stopped reader is given to finish the item that it is making


class Channel:
    """A queue between threads that either side can close. A capacity of 0 means no limit."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: deque[Any] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._error: BaseException | None = None

    def push(self, item: Any) -> bool:
        """Add an item when there is room. False if the queue has been closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed or not 0 < self._capacity <= self.size())
            if self._closed:
                return False
            self._items.append(item)
            self._changed.notify_all()
            return True

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed)
            if self._items:
                self._changed.notify_all()
                return self._items.popleft()
        raise self.take_error() or StopIteration

    def take_error(self) -> BaseException | None:
        """The error that closed the queue, once. Kept, it would keep its traceback's frames."""
        error, self._error = self._error, None
        return error

    def close(self, error: BaseException | None = None) -> None:
        """Take no more items. After those that wait, the consumer gets the error or the end."""
        with self._changed:
            if not self._closed:
                self._closed, self._error = True, error
            self._changed.notify_all()

    def size(self) -> int:
        """How many items wait."""
        return len(self._items)

    def capacity(self) -> int:
        """How many items may wait."""
        return self._capacity

    def is_closed(self) -> bool:
        """Whether no more items are taken."""
        return self._closed


class Prefetched:
    """An iterator over a reader that a thread keeps up to `capacity` items ahead."""

    def __init__(self, reader: Reader, capacity: int) -> None:
        self.channel = Channel(capacity)
        self._thread = threading.Thread(target=_fill, args=(self.channel, reader), daemon=True)
        self._thread.start()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self.channel)

    def stop(self) -> None:
        """Let the reader come to rest, so that it can be started again."""
        self.channel.close()
        self._thread.join(_GRACE_SECONDS)
        self.channel.take_error()

    def __del__(self) -> None:
        self.channel.close()
        self.channel.take_error()


def _fill(channel: Channel, reader: Reader) -> None:
    try:
        all(map(channel.push, reader()))
    except BaseException as error:
        channel.close(error)
    channel.close()


def can_fork(wanted_for: str) -> bool:
    """Warns if not. macOS has fork, but its system libraries may crash in the child."""
    if sys.platform not in ("win32", "darwin"):
        return True
    warnings.warn(f"{wanted_for} needs Linux, so the data is read in this process", stacklevel=3)
    return False


def in_turns(readers: Sequence[Reader]) -> Iterator[Any]:
    """An item from each reader, round and round, in this process."""
    unfinished = deque(iter(reader()) for reader in readers)
    while unfinished:
        for item in islice(items := unfinished.popleft(), 1):
            unfinished.append(items)
            yield item


def in_processes(
    readers: Sequence[Reader], capacity: int, in_turn: bool = True, timeout: float | None = None
) -> Iterator[Any]:
    """The items of readers that each run in a forked process: from each in turn, or as made."""
    from multiprocessing import connection, get_context

    context = get_context("fork")  # readers are closures, which cannot be sent to a new process
    processes: dict[Any, Any] = {}
    parent = os.getpid()
    try:
        for reader in readers:
            inbox, outbox = context.Pipe(duplex=False)
            arguments = (reader, capacity, outbox, [*processes, inbox])
            process = context.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            processes[inbox] = process
            outbox.close()
        unfinished = deque(processes)
        while unfinished:
            ready = connection.wait([unfinished[0]] if in_turn else list(unfinished), timeout)
            if not ready:
                raise RuntimeError(f"a reader's process gave nothing for {timeout} s, the timeout")
            unfinished.remove(ready[0])
            for item in _received(ready[0], processes[ready[0]]):
                unfinished.append(ready[0])
                yield item
    finally:
        for inbox, process in processes.items():
            if os.getpid() == parent:  # a later fork inherits this generator
                process.kill()
                process.join()
            inbox.close()


def _serve(reader: Reader, capacity: int, outbox: Any, inboxes: list[Any]) -> None:
    """Send each item in a list of one, and then an empty list or the error."""
    from multiprocessing import current_process

    current_process().daemon = False  # a daemon may not start processes, as some readers do
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for inbox in inboxes:  # so that writing fails once the parent has gone
        inbox.close()
    with suppress(BrokenPipeError):
        try:
            for message in Prefetched(lambda: (pickle.dumps([x]) for x in reader()), capacity):
                outbox.send_bytes(message)
            outbox.send([])
        except Exception as error:
            outbox.send(_portable(error))


def _portable(error: Exception) -> Exception:
    """An exception that survives pickling, with its traceback as a note."""
    note = "In the reader's process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        portable = pickle.loads(pickle.dumps(error))
    except Exception:
        portable = ValueError(f"{type(error).__name__}: {error}")
    portable.add_note(note)
    return portable


def _received(inbox: Any, process: Any) -> list[Any]:
    try:
        message = inbox.recv()
    except (EOFError, OSError):
        process.join(_GRACE_SECONDS)
        raise RuntimeError(
            f"a reader's process ended with the status {process.exitcode} before its data did; "
            "-9 usually means that the machine ran out of memory"
        ) from None
    if not isinstance(message, Exception):
        return message
    try:
        raise message
    finally:
        del message  # else it and this frame keep each other, and the caller's frames, alive

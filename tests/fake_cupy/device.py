"""The card itself: its memory, its streams, captured graphs, and counts of all that it does."""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager

import numpy as np

counts = Counter()
"""Of "launches", "uploads", "downloads", "replays", the "bytes" moved, and each kernel by name."""

largest_allocation = None
"""In bytes. A test sets it to run out of memory."""


class OutOfMemoryError(MemoryError):
    pass


class Misuse(BaseException):
    """What would crash, hang or give garbage on a card. No handler is meant to catch this."""


class _Thread(threading.local):
    stream = pool = None


_thread = _Thread()
_busy = threading.RLock()  # one kernel at a time


def owner_of(memory):
    while getattr(memory, "base", None) is not None:
        memory = memory.base
    return memory


def allocated(memory):
    if largest_allocation is not None and memory.nbytes > largest_allocation:
        raise OutOfMemoryError(f"Out of memory allocating {memory.nbytes:,} bytes")
    if _thread.pool:
        _thread.pool.blocks.append(owner_of(memory))
    return memory


def address_of(memory):
    """A graph keeps addresses, and does not keep their memory alive."""
    if graph := capturing():
        graph.memory.append(weakref.ref(owner_of(memory)))
    return memory.ctypes.data


def capturing():
    return _thread.stream and _thread.stream.graph


def transfer(direction, size):
    if capturing():
        raise Misuse(f"one of the {direction} is inside a stream capture")
    counts.update({direction: 1, "bytes": size})


def launch(name, run, is_done=False):
    """During a capture, work is only recorded."""
    if graph := capturing():
        return graph.work.append((name, run))
    counts.update(["launches", name])
    if not is_done:
        with _busy:
            run()


class Graph:
    def __init__(self):
        self.work, self.memory = [], []

    def launch(self, stream=None):
        if any(reference() is None for reference in self.memory):
            raise Misuse("a graph uses memory that has been freed")
        counts["replays"] += 1
        for name, run in self.work:
            launch(name, run)


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.non_blocking, self.graph = 0 if null else id(self), non_blocking, None

    def __enter__(self):
        self._outer, _thread.stream = _thread.stream, self
        return self

    def __exit__(self, *error):
        _thread.stream = self._outer

    def begin_capture(self):
        assert self.non_blocking and _thread.stream is self and not self.graph
        self.graph = Graph()

    def end_capture(self):
        graph, self.graph = self.graph, None
        return graph

    def synchronize(self):
        if self.graph:
            raise Misuse("a stream is waited for during its capture")


_NULL = Stream(null=True)


def get_current_stream():
    return _thread.stream or _NULL


class MemoryPool:
    """It keeps all that it has given out, and never gives a block out twice."""

    def __init__(self):
        self.blocks = []

    def malloc(self, size):
        raise NotImplementedError

    def total_bytes(self):
        return sum(block.nbytes for block in self.blocks)


@contextmanager
def using_allocator(allocator):
    outer, _thread.pool = _thread.pool, allocator.__self__
    try:
        yield
    finally:
        _thread.pool = outer


def empty_pinned(shape, dtype):
    return np.empty(shape, dtype)

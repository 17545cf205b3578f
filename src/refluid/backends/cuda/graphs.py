"""Capturing a run whose specs repeat as a CUDA graph, which is then replayed with one call.

A graph holds addresses. So its buffers come from a pool of its own, feeds are copied into fixed
ones, and it is valid only while each stored tensor is the array that it was captured with.
"""

import itertools
import threading
import weakref
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from refluid.backends.cuda import faults
from refluid.backends.cuda.array import DeviceArray, empty, host_work
from refluid.backends.cuda.kernels.sources import replays
from refluid.backends.cuda.launch import per_thread
from refluid.backends.cuda.offsets import recent_offsets
from refluid.ops import Context
from refluid.values import Tensor
from refluid.values.device import cupy

Values = list[Any]
Specialized = Callable[[Values, Context], Values]

MEMORY_SHARE, MOST_GRAPHS = 0.25, 64  # of a GPU, and in a process
_MOST_COPIED = 16 << 20  # bytes of stored tensors that are replaced at every run

_clock = itertools.count()
_captured: "weakref.WeakSet[_History]" = weakref.WeakSet()
_captured_lock = threading.Lock()


@per_thread
def _capture_stream() -> Any:
    return cupy().cuda.Stream(non_blocking=True)  # the default one cannot be captured


class _Graph:
    """One thread's, so its results stay as they are until that thread has used them."""

    def __init__(self, parameters: Values, stored_count: int, replaced: list[int]) -> None:
        """`replaced` are stored tensors that get a new array at every run, as a counter does."""
        self._inputs, self._replaced, self._pinned = parameters.copy(), replaced, {}
        for index in *replaced, *range(stored_count, len(parameters)):
            spec = parameters[index].spec
            self._inputs[index] = Tensor(empty(spec.shape, spec.dtype), spec)
            if index >= stored_count:
                self._pinned[index] = import_module("cupyx").empty_pinned(spec.shape, spec.dtype)
        self._kept = [(i, parameters[i].data) for i in range(stored_count) if i not in replaced]
        self._pool, self.obstacle = cupy().cuda.MemoryPool(), ""

    @property
    def size(self) -> int:
        return self._pool.total_bytes() + sum(each.nbytes for each in self._pinned.values())

    def is_valid_for(self, parameters: Values) -> bool:
        return all(parameters[index][0] is array for index, array in self._kept)

    def capture(self, run: Specialized, parameters: Values, context: Context, room: int) -> Values:
        """Make an ordinary run, which fills the pool. If a graph could repeat it, capture one."""
        self._fill(parameters)
        counter, stream = replays(), _capture_stream()
        cupy().get_default_memory_pool().free_all_blocks()  # or the run would need its memory twice
        cupy().cuda.get_current_stream().synchronize()
        with stream, cupy().cuda.using_allocator(self._pool.malloc):
            try:
                host_work.latest = ""
                results = run(self._inputs, context)
            finally:
                stream.synchronize()
            self.obstacle = host_work.latest or ("too much memory" if self.size > room else "")
            if not self.obstacle:
                stream.begin_capture()
                try:
                    cupy().add(counter, 1, out=counter)
                    self._results = run(self._inputs, context)
                finally:
                    self._graph = stream.end_capture()
        self._offsets, self._checked = [*recent_offsets().values()], faults.pending.record
        return results

    def replay(self, parameters: Values) -> Values:
        self._fill(parameters)
        if self._checked is not None:
            faults.pending.record = self._checked
        self._graph.launch(cupy().cuda.get_current_stream())
        return self._results

    def _fill(self, parameters: Values) -> None:
        cupy().cuda.get_current_stream().synchronize()  # the last run's uploads may be under way
        for index, pinned in self._pinned.items():
            np.copyto(pinned, parameters[index].data.host)
            self._inputs[index].data.raw.set(pinned)
        for index in self._replaced:
            cupy().copyto(self._inputs[index].data.raw, parameters[index].data.raw)


class _History:
    """Of one thread's runs of one specialised function."""

    def __init__(self) -> None:
        self.runs, self.patience, self.last_use = 0, 1, 0  # patience is the runs before a capture
        self.graph: _Graph | None = None
        self.stored: list[Callable[[], Any]] = []  # weak references to the last run's arrays

    def start_over(self) -> None:
        """Each time it waits twice as long, so that capturing never takes most of the time."""
        self.graph, self.runs, self.patience = None, 0, 2 * self.patience


def drop_graphs(room: int = 0, count: int = 0) -> None:
    """Free the least recently used, until the rest are within these bounds."""
    with _captured_lock:
        for history in sorted(_captured, key=lambda each: -each.last_use):
            if graph := history.graph:
                room, count = room - graph.size, count - 1
                if room < 0 or count < 0:
                    history.start_over()


class Replayer:
    """Stands in for a plan's specialised function, which takes stored tensors and then feeds."""

    def __init__(self, function: Specialized, stored_count: int) -> None:
        self._function, self._stored_count = function, stored_count
        self._history, self._is_hopeless = per_thread(_History), False
        self.remark = ""

    def __call__(self, parameters: Values, context: Context) -> Values:
        if self._is_hopeless or not self._takes(parameters):
            return self._function(parameters, context)
        history = self._history()
        history.last_use = next(_clock)
        if graph := history.graph:
            if graph.is_valid_for(parameters):
                return graph.replay(parameters)
            history.start_over()

        stored = [tensor.data for tensor in parameters[: self._stored_count]]
        before, history.stored = history.stored, [*map(weakref.ref, stored)]
        history.runs += 1
        if history.runs > history.patience:
            replaced = [i for i, array in enumerate(stored) if before[i]() is not array]
            if sum(stored[index].nbytes for index in replaced) <= _MOST_COPIED:
                return self._capture(history, parameters, replaced, context)
        return self._function(parameters, context)

    def _takes(self, parameters: Values) -> bool:
        are_dense = all(tensor and type(tensor[0]) is DeviceArray for tensor in parameters)
        return are_dense and all(t.data.host is not None for t in parameters[self._stored_count :])

    def _capture(
        self, history: _History, parameters: Values, replaced: list[int], context: Context
    ) -> Values:
        room = int(cupy().cuda.runtime.memGetInfo()[1] * MEMORY_SHARE)
        graph = _Graph(parameters, self._stored_count, replaced)
        history.runs = 0  # in case this run fails
        results = graph.capture(self._function, parameters, context, room)
        if graph.obstacle:
            self._is_hopeless = True
            self.remark = f"Not replayed as a CUDA graph, as it needs {graph.obstacle}"
        else:
            history.graph, self.remark = graph, "Replayed as a CUDA graph"
            with _captured_lock:
                _captured.add(history)
            drop_graphs(room, MOST_GRAPHS)
        return results

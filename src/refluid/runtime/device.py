"""Running on a GPU: the same plans, steps and operators, on arrays that stay on the device.

Each class here stands in for one of the engine's, so a run on the CPU never meets any of this.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from typing import Any

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.kernels.cuda.array import DeviceArray, on_device
from refluid.ops import Context, Op
from refluid.ops.cuda.table import device_kernels_for
from refluid.ops.tracing import Slots
from refluid.ops.tuning import Tuned
from refluid.runtime.eager import Call, Eager, EagerTracer
from refluid.runtime.loop import loop
from refluid.runtime.plan import Plan
from refluid.runtime.step import Frame, Step
from refluid.values import LoDTensor, Place, Scope, ScopeVariable, SparseRows, Tensor, TensorArray
from refluid.values.device import cupy, on_host


class HostFallbackWarning(RuntimeWarning):
    """An operator could not run on the GPU, so its values were copied to the host and back."""


def moved(value: Any, move: Callable[[Any], Any], entries: bool = True) -> Any:
    """A value with `move` applied to its arrays. Sparse row numbers stay on the host."""
    if type(value) is Tensor:
        data = moved(value.data, move, entries)
        cache: Any = None if value.cache is None else {}
        return value if data is value.data else Tensor(data, value.spec, cache)
    if type(value) in (list, tuple):
        return type(value)(moved(part, move, entries) for part in value)
    if isinstance(value, SparseRows):
        return SparseRows(on_host(value.rows), move(value.values), value.height)
    if isinstance(value, TensorArray) and entries:
        return TensorArray(moved(value.tolist(), move))
    return move(value)


_fallen_back: set[str] = set()


@cache
def _device_or_host(run: Callable[..., Any]) -> Callable[..., Any]:
    """An operator's NumPy code, run on the device if it can be."""

    def run_on_host(op: Op, arguments: Any) -> Any:
        return moved(run(op, *moved(arguments, on_host)), on_device)

    @wraps(run)
    def kernel(op: Op, *arguments: Any) -> Any:
        if op.effects and not isinstance(op, loop):  # files, readers, printing and Python's code
            return run_on_host(op, arguments)
        try:
            return moved(run(op, *arguments), on_device, entries=False)
        except (EnforceNotMet, MemoryError):
            raise
        except Exception as error:
            if op.updates or isinstance(op, loop):  # half of the work may have been done
                raise
            cause = f"{type(error).__name__}: {error}"
        results = run_on_host(op, arguments)
        if op.type not in _fallen_back:
            message = f"the operator {op.type} runs on the host, not on the GPU ({cause:.200})"
            warnings.warn(message, HostFallbackWarning, stacklevel=1)
            _fallen_back.add(op.type)
        return results

    return kernel


class DeviceStep(Step):
    """Chooses among the GPU's kernels, and never one that is tuned for the CPU."""

    def tuned(self, dtypes: list[np.dtype]) -> list[Tuned]:
        return device_kernels_for(self.op, dtypes)

    def plain(self) -> Callable[..., Any]:
        return _device_or_host(type(self.op).run)


class _DeviceVariable:
    """A scope's variable whose dense value moves to the GPU when it is read, and stays there."""

    def __init__(self, variable: ScopeVariable) -> None:
        self._variable = variable

    def read(self) -> Tensor | None:
        if isinstance(holder := self._variable.holder, LoDTensor):
            return holder.read_moved(on_device)
        return moved(self._variable.read(), on_device)

    def write(self, tensor: Tensor) -> None:
        if not isinstance(tensor.data, DeviceArray):
            return self._variable.write(moved(tensor, on_host))
        if not isinstance(self._variable.holder, LoDTensor):
            self._variable.holder = LoDTensor()
        self._variable.holder.write_moved(tensor)


class _DeviceScope:
    """A scope as a plan on the GPU sees it."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def note_updates(self, names: Sequence[str]) -> None:
        self._scope.note_updates(names)

    def var(self, name: str) -> _DeviceVariable:
        return _DeviceVariable(self._scope.var(name))

    def find_var(self, name: str) -> _DeviceVariable | None:
        variable = self._scope.find_var(name)
        return _DeviceVariable(variable) if variable else None

    def read_all(self, names: Sequence[str]) -> list[Tensor | None]:
        return [variable.read() if variable else None for variable in map(self.find_var, names)]


def _selected(place: Place) -> Any:
    return cupy().cuda.Device(place.gpu_device_id())


class DevicePlan(Plan):
    """Uploads the feeds and downloads the fetches."""

    step_kind = DeviceStep

    def run(self, feeds: Mapping[str, Tensor], context: Context) -> list[Tensor | None]:
        scope: Any = _DeviceScope(context.scope)
        with _selected(context.place):
            uploaded = {name: moved(tensor, on_device) for name, tensor in feeds.items()}
            return moved(super().run(uploaded, Context(scope, context.place)), on_host)


def _bring(values: list[Eager], move: Callable[[Any], Any]) -> None:
    for value in values:
        value.tensor = moved(value.tensor, move, entries=move is on_host)


class DeviceCall(Call):
    """Imperative mode on the GPU. A variable moves there when it is first used."""

    step_kind = DeviceStep

    def run(self, values: list[Eager], out: Slots, context: Context) -> list[Tensor | None]:
        with _selected(context.place):
            _bring(values, on_device)
            return super().run(values, out, context)

    def _unshare(self, frame: Frame, values: list[Eager], out: Slots) -> None:
        involved = [*values, *(target for targets in out.values() for target in targets)]
        if any(value.tensor and value.tensor.cache is not None for value in involved):
            for place in self.output_places:
                if isinstance(frame[place], DeviceArray):
                    frame[place] = frame[place].copy()


class _HostCall(Call):
    """Imperative mode on the CPU, in a process where some variables may be on a GPU."""

    def run(self, values: list[Eager], out: Slots, context: Context) -> list[Tensor | None]:
        _bring(values, on_host)
        return super().run(values, out, context)


def trace_on_device(tracer: EagerTracer, place: Place) -> None:
    """Have a tracer run its operators on a GPU."""
    tracer.context, tracer.call_kind = Context(place=place), DeviceCall
    EagerTracer.call_kind = _HostCall

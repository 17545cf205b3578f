"""The CUDA back end: the same plans and operators, on arrays that stay on the device."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from types import MethodType
from typing import Any

from refluid.backends.cuda.array import DeviceArray, on_device
from refluid.backends.cuda.kernels import table
from refluid.backends.interface import Backend
from refluid.compiler.graph import loop
from refluid.ir import EnforceNotMet
from refluid.ops import Op
from refluid.values import LoDTensor, Place, Scope, ScopeVariable, Tensor
from refluid.values.device import cupy, on_host
from refluid.values.moving import moved


class HostFallbackWarning(RuntimeWarning):
    """An operator could not run on the GPU, so its values were copied to the host and back."""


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


class CudaBackend(Backend):
    name = "cuda"
    kernels = table.KERNELS
    array_type = DeviceArray

    def reference(self, op: Op) -> Callable[..., Any]:
        return MethodType(_device_or_host(type(op).run), op)

    @contextmanager
    def running(self, place: Place) -> Iterator[None]:
        with super().running(place), cupy().cuda.Device(place.gpu_device_id()):
            yield

    def view_of(self, scope: Scope) -> Any:
        return _DeviceScope(scope)

    def adopt(self, tensor: Tensor) -> Tensor:
        return moved(tensor, on_device, entries=False)

    def upload(self, tensors: list[Tensor]) -> list[Tensor]:
        return moved(tensors, on_device)

    def download(self, tensors: list[Tensor | None]) -> list[Tensor | None]:
        return moved(tensors, on_host)

    def may_share_memory(self, a: Any, b: Any) -> bool:
        return True  # asking would cost more than the copy


BACKEND = CudaBackend()

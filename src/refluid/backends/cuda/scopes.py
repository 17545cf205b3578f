"""Keeping a scope's tensors on the device."""

from collections.abc import Sequence

from refluid.backends.cuda import faults
from refluid.backends.cuda.array import DeviceArray, on_device
from refluid.values import LoDTensor, Scope, ScopeVariable, Tensor
from refluid.values.device import on_host
from refluid.values.moving import moved


class _DeviceVariable:
    """A scope's variable whose dense value moves to the GPU when it is read, and stays there."""

    def __init__(self, variable: ScopeVariable) -> None:
        self._variable = variable

    def read(self) -> Tensor | None:
        if isinstance(holder := self._variable.holder, LoDTensor):
            return holder.read_moved(on_device)
        return moved(self._variable.read(), on_device)

    def write(self, tensor: Tensor) -> None:
        faults.raise_if_any()  # a run that fails stores nothing
        if not isinstance(tensor.data, DeviceArray):
            return self._variable.write(moved(tensor, on_host))
        if not isinstance(self._variable.holder, LoDTensor):
            self._variable.holder = LoDTensor()
        self._variable.holder.write_moved(tensor)


class DeviceScope:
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

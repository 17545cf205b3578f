"""Named values that outlive a run: parameters, optimizer state, readers."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, NoReturn, TypeVar

import numpy as np

from refluid.ir import EnforceNotMet, VarType, need
from refluid.values.holders import LoDTensor, LoDTensorArray, SelectedRows, hold
from refluid.values.tensor import Spec, Tensor

Holder = TypeVar("Holder")
_HOLDERS = (LoDTensor, SelectedRows, LoDTensorArray)
_checked_tensor = attrgetter("holder._checked")
_OPAQUE = Spec((), np.dtype("float32"), (), VarType.RAW)


class ScopeVariable:
    """One entry of a scope. It becomes the kind of container that is first asked of it."""

    def __init__(self) -> None:
        self.holder: Any = None

    def get_tensor(self) -> LoDTensor:
        return self._as(LoDTensor)

    def get_selected_rows(self) -> SelectedRows:
        return self._as(SelectedRows)

    def get_lod_tensor_array(self) -> LoDTensorArray:
        return self._as(LoDTensorArray)

    def get_fetch_list(self) -> list[Any]:
        return self._as(list)

    def get_lod_rank_table(self) -> Any:
        """What `lod_rank_table` wrote. Its `items()` are the sequences' indices and lengths."""
        need(hasattr(self.holder, "items"), "the variable holds no rank table")
        return self.holder

    def get_reader(self) -> NoReturn:
        raise NotImplementedError("refluid keeps no reader in a scope; call the loader's methods")

    def set_scope(self, scope: "Scope") -> None:
        self.holder = scope

    def get_bytes(self) -> bytes:
        return self._as(bytes)

    def set_int(self, value: int) -> None:
        self.holder = int(value)

    def get_int(self) -> int:
        return self._as(int)

    def is_int(self) -> bool:
        return isinstance(self.holder, int)

    def set_float(self, value: float) -> None:
        self.holder = float(np.float32(value))

    def get_float(self) -> float:
        return self._as(float)

    def is_float(self) -> bool:
        return isinstance(self.holder, float)

    def read(self) -> Tensor | None:
        if isinstance(self.holder, _HOLDERS):
            return self.holder.read()
        return None if self.holder is None else Tensor(self.holder, _OPAQUE)

    def write(self, tensor: Tensor) -> None:
        """Store a value. A container of its kind that the user got earlier sees it."""
        if isinstance(self.holder, _HOLDERS) and isinstance(tensor.data, self.holder.holds):
            self.holder.write(tensor)
        else:
            self.holder = hold(tensor)

    def _as(self, kind: type[Holder]) -> Holder:
        if self.holder is None:
            self.holder = kind()
        held = type(self.holder).__name__
        need(isinstance(self.holder, kind), f"the variable holds a {held}, not a {kind.__name__}")
        return self.holder


class Scope:
    """Variables by name. A name that is not found here is looked up in the parent."""

    def __init__(self) -> None:
        self._vars: dict[str, ScopeVariable] = {}
        self._parent: Scope | None = None

    def var(self, name: str) -> ScopeVariable:
        """This scope's own variable of that name, made if need be."""
        return self._vars.get(name) or self._vars.setdefault(name, ScopeVariable())

    def find_var(self, name: str) -> ScopeVariable | None:
        """The variable of that name here or in an ancestor, or None."""
        return self._vars.get(name) or (self._parent.find_var(name) if self._parent else None)

    def read_all(self, names: Sequence[str]) -> list[Tensor | None]:
        """The value of each name, or None. Every run reads all of its parameters this way."""
        try:
            if all(tensors := [*map(_checked_tensor, map(self._vars.__getitem__, names))]):
                return tensors
        except (KeyError, AttributeError):
            pass
        return [self._read(name) for name in names]

    def _read(self, name: str) -> Tensor | None:
        try:
            return variable.read() if (variable := self.find_var(name)) else None
        except EnforceNotMet as error:
            raise EnforceNotMet(f"the variable {name!r}: {error}") from None

    def note_updates(self, names: Iterable[str]) -> None:
        """Forget what kernels derived from tensors that may have been overwritten in place."""
        for name in names:
            variable = self._vars.get(name) or self.find_var(name)
            if variable and isinstance(variable.holder, LoDTensor):
                variable.holder.note_update()

    def new_scope(self) -> "Scope":
        """A child scope."""
        child = Scope()
        child._parent = self
        return child

    def drop_kids(self) -> None:
        """Does nothing: a child scope is freed with the last reference to it."""

    def local_var_names(self) -> list[str]:
        return list(self._vars)

    def erase(self, names: Iterable[str]) -> None:
        for name in names:
            self._vars.pop(name, None)

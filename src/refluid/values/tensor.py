"""A value in flight: its data, and the spec that describes it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refluid.ir import VarDesc, VarType
from refluid.values.lod import UNKNOWN, LoD

Array = NDArray[Any]
_DENSE = VarType.LOD_TENSOR


class Spec(NamedTuple):
    """Everything about a value but its data. While a program is built, sizes may be -1."""

    shape: tuple[int, ...]
    dtype: np.dtype
    lod: LoD = ()
    kind: VarType = VarType.LOD_TENSOR

    @classmethod
    def declared(cls, var: VarDesc) -> "Spec":
        return cls(var.shape, var.dtype, (UNKNOWN,) * var.lod_level, var.kind)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def known(self) -> bool:
        """Whether no size or LoD is left open."""
        shape, _, lod, _ = self
        return bool(shape) and min(shape) >= 0 and (not lod or all(level.known for level in lod))

    def replace(
        self, shape: Iterable[int] | None = None, dtype: Any = None, lod: LoD | None = None
    ) -> "Spec":
        """A dense tensor's spec that differs from this one in what is given."""
        fields = (
            self.shape if shape is None else tuple(shape),
            self.dtype if dtype is None else np.dtype(dtype),
            self.lod if lod is None else lod,
            _DENSE,
        )
        return tuple.__new__(Spec, fields)  # half the cost of Spec(*fields), on every new batch

    def but(self, *args: Any, **changes: Any) -> "Spec":
        """`replace` under its name in the first release."""
        return self.replace(*args, **changes)

    def __str__(self) -> str:
        kind = "" if self.kind == VarType.LOD_TENSOR else f" {self.kind.name.lower()}"
        lod = f" LoD {list(self.lod)}" if self.lod else ""
        return f"{self.dtype}{list(self.shape)}{kind}{lod}"


class Tensor(NamedTuple):
    """Data with its spec. `data` is an array, SparseRows, a TensorArray or an opaque object."""

    data: Any
    spec: Spec
    # Where kernels keep what they derive from a stored tensor, such as packed weights.
    # Every write to the tensor brings a new, empty one. None for a passing value.
    cache: dict[Any, Any] | None = None


UNSET = Tensor(None, None)  # type: ignore[arg-type]
"""What a kernel returns for an output that has no value, and so no spec either."""


def dense(array: Array, lod: LoD = ()) -> Tensor:
    """An array as a Tensor."""
    spec = tuple.__new__(Spec, (array.shape, array.dtype, lod, _DENSE))
    return tuple.__new__(Tensor, (array, spec, None))

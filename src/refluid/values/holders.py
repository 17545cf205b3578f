"""The mutable containers that users fill, feed and find in scopes.

Each has `read()`, which checks its contents and gives the engine a Tensor, or None if empty.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from refluid.ir import EnforceNotMet, VarType, dtype_code, need, to_dtype
from refluid.values.device import on_host
from refluid.values.lod import Level, LoD, checked_lod, whole_numbers
from refluid.values.place import CPUPlace, Place
from refluid.values.sparse_rows import SparseRows
from refluid.values.tensor import Array, Spec, Tensor
from refluid.values.tensor_array import TensorArray


class LoDTensor:
    """An array whose rows may be grouped into sequences."""

    holds = np.ndarray

    def __init__(self, recursive_sequence_lengths: Iterable[Sequence[int]] = ()) -> None:
        self._array: Array | None = None
        self._lod: LoD = ()
        self._checked: Tensor | None = None
        if isinstance(recursive_sequence_lengths, np.ndarray) or recursive_sequence_lengths:
            self.set_recursive_sequence_lengths(recursive_sequence_lengths)

    def read(self) -> Tensor | None:
        if self._checked is None and (array := self._array) is not None:
            lod = checked_lod(self._lod, len(array)) if self._lod else ()
            self._checked = Tensor(on_host(array), Spec(array.shape, array.dtype, lod), {})
        return self._checked

    def write(self, tensor: Tensor) -> None:
        """Take over a tensor's array, without copying it."""
        self._array, self._lod = tensor.data, tensor.spec.lod
        self._checked = tuple.__new__(Tensor, (tensor.data, tensor.spec, {}))

    def note_update(self) -> None:
        """The array was overwritten in place, so what kernels derived from it is stale."""
        if (tensor := self._checked) and tensor.data is self._array:
            self._checked = tuple.__new__(Tensor, (tensor.data, tensor.spec, {}))
        else:  # on a GPU, of which `read` had made a copy
            self._checked = None

    def read_moved(self, to_gpu: Callable[[Array], Array]) -> Tensor | None:
        """Move the array to a GPU for good. From then on, `read` gives a copy on the host."""
        if (before := self._array) is None:
            return None
        if (array := to_gpu(before)) is not before:
            self._array, self._checked = array, None
        lod = checked_lod(self._lod, len(array)) if self._lod else ()
        return Tensor(array, Spec(array.shape, array.dtype, lod))

    def write_moved(self, tensor: Tensor) -> None:
        """Keep a tensor that is on a GPU: a copy, unless it is this one, updated in place."""
        array = tensor.data if tensor.data is self._array else tensor.data.copy()
        self._array, self._lod, self._checked = array, tensor.spec.lod, None

    def set(self, array: Any, place: Place | None = None, zero_copy: bool = False) -> None:
        """Copy an array in. The LoD stays as it was."""
        array = np.asarray(array)
        try:
            dtype = to_dtype(array.dtype)
        except ValueError as error:
            raise EnforceNotMet(f"cannot make a tensor of this array: {error}") from None
        self._array, self._checked = np.array(array, dtype, order="C", ndmin=1), None

    def lod(self) -> list[list[int]]:
        """The offsets of each level."""
        return [level.offsets.tolist() for level in self._lod]

    def set_lod(self, lod: Iterable[Any]) -> None:
        """Group the rows by offsets, such as `[[0, 2, 5]]`."""
        rows = None if self._array is None else len(self._array)
        self._lod, self._checked = checked_lod(lod, rows), None

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """The lengths of each level's sequences."""
        return [level.lengths.tolist() for level in self._lod]

    def set_recursive_sequence_lengths(
        self, recursive_sequence_lengths: Iterable[Sequence[int]]
    ) -> None:
        """Group the rows by lengths, such as `[[2, 3]]`."""
        levels: list[Any] = list(map(whole_numbers, recursive_sequence_lengths))
        need(
            all(level is not None for level in levels),
            "sequence lengths are a list of lists of integers, such as [[2, 3]]",
        )
        self.set_lod(map(Level.from_lengths, levels))

    def has_valid_recursive_sequence_lengths(self) -> bool:
        """Whether the LoD covers exactly the rows that there are, if any have been set."""
        return not self._lod or self._array is None or self._lod[-1].total == len(self._array)

    def shape(self) -> list[int]:
        return [0] if self._array is None else list(self._array.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # Always a copy: optimizers update a scope's arrays in place.
        return np.array([] if self._array is None else on_host(self._array), dtype)

    def __getitem__(self, index: Any) -> "LoDTensor":
        """A copy of a part. As in Fluid, an integer leaves its axis with the size 1."""
        array, part = np.asarray(on_host(self._array)), LoDTensor()
        array[index]  # raises the IndexError that ends a loop
        indices = index if isinstance(index, tuple) else (index,)
        kept = (slice(i, i + 1 or None) if isinstance(i, int | np.integer) else i for i in indices)
        part.set(array[tuple(kept)])
        return part

    def __copy__(self) -> "LoDTensor":
        # Never shares the array: an update in place would go unseen by the other's cache.
        copy = LoDTensor()
        copy._array, copy._lod = None if self._array is None else np.array(self), self._lod
        return copy

    def _copy(self, place: Place | None = None) -> "LoDTensor":
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_checked": None}

    def __str__(self) -> str:
        return f"LoDTensor(lod={self.lod()}, shape={self.shape()}, data=\n{self._array})"

    def _dtype(self) -> VarType:
        return VarType.FP32 if self._array is None else dtype_code(self._array.dtype)

    def _get_dims(self) -> list[int]:
        return self.shape()

    def _set_dims(self, shape: Sequence[int]) -> None:
        """Give the elements another shape. If it has more of them, they are unspecified."""
        self.set(np.resize(np.float32(0) if self._array is None else np.array(self), shape))

    def _alloc_float(self, place: Place | None = None) -> None:
        self.set(np.array(self, "float32"))

    def _alloc_int(self, place: Place | None = None) -> None:
        self.set(np.array(self, "int32"))

    def _share_data_with(self, other: "LoDTensor") -> "LoDTensor":
        """Be another name for a tensor from now on. An imperative variable's is only copied."""
        if type(self) is type(other) is LoDTensor:
            self.__dict__ = other.__dict__
        else:
            self.set(other)
        return self

    def _get_float_element(self, index: int) -> float:
        return float(np.ravel(self)[index])

    def _set_float_element(self, index: int, value: float) -> None:
        array = np.array(self)
        array.flat[index] = value
        self.set(array)

    _get_double_element, _set_double_element = _get_float_element, _set_float_element

    def _to_dlpack(self) -> Any:
        """A copy, as a capsule that other array libraries take."""
        return np.array(self).__dlpack__()

    def _place(self) -> Place:
        return CPUPlace()

    def _is_initialized(self) -> bool:
        return self._array is not None

    def _clear(self) -> None:
        self._array, self._lod, self._checked = None, (), None


class SelectedRows:
    """Some rows of a table, with their row numbers."""

    holds = SparseRows

    def __init__(self, rows: Iterable[int] = (), height: int = 0) -> None:
        self._values = LoDTensor()
        self.set_rows(rows)
        self.set_height(height)

    def read(self) -> Tensor | None:
        if (values := self._values.read()) is None:
            return None
        rows, count = self._rows, len(values.data)
        height = self._height or int(rows.max(initial=-1)) + 1  # if none was set
        need(len(rows) == count, f"{len(rows)} row numbers are given for {count} rows of values")
        need(
            ((rows >= 0) & (rows < height)).all(),
            f"row numbers must lie in [0, {height}), the height of the SelectedRows",
        )
        return SparseRows(rows, values.data, height).tensor()

    def write(self, tensor: Tensor) -> None:
        self._rows, self._height = np.array(tensor.data.rows, np.int64), tensor.data.height
        self._values.set(on_host(tensor.data.values))

    def get_tensor(self) -> LoDTensor:
        """The rows' values."""
        return self._values

    def rows(self) -> list[int]:
        return self._rows.tolist()

    def set_rows(self, rows: Iterable[int]) -> None:
        self._rows = np.fromiter(rows, np.int64)

    def height(self) -> int:
        return self._height

    def set_height(self, height: int) -> None:
        self._height = height

    def numel(self) -> int:
        return math.prod(self._values.shape())

    def sync_index(self) -> None:
        """Does nothing: there is no index to keep up."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        tensor = self.read()
        return np.array(tensor.data.to_dense() if tensor else [], dtype)


class LoDTensorArray(list[LoDTensor]):
    """A list of LoDTensors."""

    holds = TensorArray

    def read(self) -> Tensor:
        return TensorArray(tensor.read() for tensor in self).tensor()

    def write(self, tensor: Tensor) -> None:
        self[:] = map(hold, tensor.data.tolist())


def hold(tensor: Tensor | None) -> Any:
    """The container for a value, sharing its arrays. An opaque object is its own container."""
    if tensor is None or tensor.spec.kind == VarType.LOD_TENSOR:
        holder = LoDTensor()
        if tensor is not None:
            holder.write(Tensor(on_host(tensor.data), tensor.spec))
        return holder
    if isinstance(tensor.data, SparseRows):
        selected = SelectedRows()
        selected.write(tensor)
        return selected
    if isinstance(tensor.data, TensorArray):
        return LoDTensorArray(map(hold, tensor.data.tolist()))
    return tensor.data

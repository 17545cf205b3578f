"""What a predictor's `run` takes and gives: bytes, with a shape, a dtype and a LoD beside them."""

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np

from refluid.ir import DtypeError, EnforceNotMet, to_dtype
from refluid.values import Array, Tensor

_USUAL = np.dtype("int64"), np.dtype("float32")


class PaddleDType(IntEnum):
    """The element types that Fluid's predictor knows."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2

    def __repr__(self) -> str:
        return f"PaddleDType.{self.name}"

    __str__ = __repr__


class PaddlePlace(IntEnum):
    """Where a predictor's tensor is."""

    UNK = -1
    CPU = 0
    GPU = 1


def paddle_dtype(dtype: np.dtype) -> PaddleDType:
    """The PaddleDType for a NumPy dtype."""
    if dtype.name.upper() not in PaddleDType.__members__:
        raise DtypeError(f"the tensor holds {dtype}, for which there is no PaddleDType")
    return PaddleDType[dtype.name.upper()]


def own_copy(data: Any) -> Array:
    """The data as an array of our own, in row-major order and this machine's byte order."""
    if type(data) is np.ndarray and data.ndim and data.dtype in _USUAL:
        return data.copy()
    array = np.asarray(data)
    return np.array(array, to_dtype(array.dtype), order="C", ndmin=1)


class PaddleBuf:
    """Bytes: as many zeros as asked for, or a copy of an array, or of a list as float32."""

    def __init__(self, data: Any = 0) -> None:
        self._array: Array
        self.reset(np.zeros(data, np.uint8) if isinstance(data, int | np.integer) else data)

    def reset(self, data: Any) -> None:
        """Replace the contents with a copy of an array, or of a list as float32."""
        self._array = own_copy(data if isinstance(data, np.ndarray) else np.float32(data))

    def resize(self, length: int) -> None:
        """Grow to `length` bytes, by adding zeros. A buffer never shrinks."""
        self._array = np.pad(self._view(np.uint8), (0, max(length - self.length(), 0)))

    def length(self) -> int:
        """The size in bytes."""
        return self._array.nbytes

    def empty(self) -> bool:
        """Whether there are no bytes."""
        return not self._array.size

    def tolist(self, dtype: str) -> list[Any]:
        """The bytes read as "float32", "int32" or "int64"."""
        return self._view(to_dtype(dtype)).tolist()

    def float_data(self) -> list[float]:
        """The bytes read as float32."""
        return self._view(np.float32).tolist()

    def int32_data(self) -> list[int]:
        """The bytes read as int32."""
        return self._view(np.int32).tolist()

    def int64_data(self) -> list[int]:
        """The bytes read as int64."""
        return self._view(np.int64).tolist()

    def _view(self, dtype: Any) -> Array:
        return np.frombuffer(self._array, dtype, self._array.nbytes // np.dtype(dtype).itemsize)


class PaddleTensor:
    """An input or output of a predictor. `shape`, `lod`, `dtype` and `data` may be set later.

    `lod` holds offsets, such as `[[0, 2, 5]]`. The data is always copied.
    """

    def __init__(
        self, data: Any = None, name: str = "", lod: Iterable[Any] = [], copy: bool = True
    ) -> None:
        self.name = name
        self.lod = list(lod)
        self.data = PaddleBuf(() if data is None else np.asarray(data))
        self.shape = [] if data is None else list(self.data._array.shape)
        self._dtype = self.data._array.dtype

    @classmethod
    def _of(cls, tensor: Tensor, name: str) -> "PaddleTensor":
        return cls(tensor.data, name, [level.offsets.tolist() for level in tensor.spec.lod])

    # Declared on the class as well, where `dir` and `hasattr` look.
    name: str = ""
    lod: list[list[int]] = []
    shape: list[int] = []
    data: PaddleBuf = PaddleBuf()

    @property
    def dtype(self) -> PaddleDType:
        """What the bytes of `data` are read as."""
        return paddle_dtype(self._dtype)

    @dtype.setter
    def dtype(self, dtype: PaddleDType) -> None:
        self._dtype = np.dtype(PaddleDType(dtype).name.lower())

    def as_ndarray(self) -> Array:
        """A copy of the data, with this shape and dtype."""
        return self._view().copy()

    def _view(self) -> Array:
        size = math.prod(self.shape) * self._dtype.itemsize
        if size != self.data.length() or min(self.shape, default=-1) < 0:
            raise EnforceNotMet(
                f"the PaddleTensor is declared {self._dtype}{list(self.shape)}, but its data has "
                f"{self.data.length()} bytes; set its shape and dtype to match the data"
            )
        return self.data._view(self._dtype).reshape(self.shape)

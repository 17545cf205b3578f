"""Fluid's type codes, and the NumPy dtypes that the engine uses in their place."""

from enum import IntEnum
from typing import Any

import numpy as np


class VarType(IntEnum):
    """One enumeration for both element types and kinds of variable, as in Fluid's files."""

    BOOL = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    FP16 = 4
    FP32 = 5
    FP64 = 6
    LOD_TENSOR = 7
    SELECTED_ROWS = 8
    FEED_MINIBATCH = 9
    FETCH_LIST = 10
    STEP_SCOPES = 11
    LOD_RANK_TABLE = 12
    LOD_TENSOR_ARRAY = 13
    PLACE_LIST = 14
    READER = 15
    RAW = 17
    TUPLE = 18
    SIZE_T = 19
    UINT8 = 20
    INT8 = 21

    def __repr__(self) -> str:
        return f"VarType.{self.name}"

    __str__ = __repr__


_DTYPES: dict[int, np.dtype] = {
    VarType.BOOL: np.dtype("bool"),
    VarType.INT8: np.dtype("int8"),
    VarType.UINT8: np.dtype("uint8"),
    VarType.INT16: np.dtype("int16"),
    VarType.INT32: np.dtype("int32"),
    VarType.INT64: np.dtype("int64"),
    VarType.SIZE_T: np.dtype("uint64"),
    VarType.FP16: np.dtype("float16"),
    VarType.FP32: np.dtype("float32"),
    VarType.FP64: np.dtype("float64"),
}
_CODES = {dtype: VarType(code) for code, dtype in _DTYPES.items()}


class UnknownDtype(TypeError, ValueError):
    """Fluid raises the first if NumPy does not know the dtype either, and else the second."""


def to_dtype(spelling: Any) -> np.dtype:
    """The NumPy dtype for a Fluid type code, or for anything that NumPy takes as a dtype."""
    if isinstance(spelling, np.dtype) and spelling in _CODES:
        return spelling
    try:
        dtype = _DTYPES[spelling] if isinstance(spelling, int) else np.dtype(spelling)
        return _DTYPES[_CODES[dtype.newbyteorder("=")]]
    except (KeyError, TypeError):
        known = ", ".join(dtype.name for dtype in _CODES)
        raise UnknownDtype(f"{spelling!r} is not a dtype of Fluid's; use one of {known}") from None


def dtype_code(spelling: Any) -> VarType:
    """The Fluid type code for any spelling of a dtype."""
    return _CODES[to_dtype(spelling)]

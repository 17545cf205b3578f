"""NumPy as it was in 2020."""

from __future__ import annotations

import math
import sys
import warnings
from functools import wraps

from refluid.compat.legacy.patches import adapts, removed_from, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# These were written for today's NumPy, and count on its errors.
_CURRENT_PACKAGES = {"matplotlib", "numba", "pandas", "refluid", "scipy", "skimage", "sklearn"}


@removed_from("numpy")
def _names(np: Any) -> dict[str, Any]:
    def asfarray(a: Any, dtype: Any = np.float64) -> Any:
        return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)

    return {
        **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
        **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], np.inf),
        **dict.fromkeys(["NaN", "NAN"], np.nan),
        **dict.fromkeys(["cfloat", "complex_"], np.complex128),
        **dict.fromkeys(["bytes0", "string_"], np.bytes_),
        **dict.fromkeys(["str0", "unicode_"], np.str_),
        "AxisError": np.exceptions.AxisError,
        "ComplexWarning": np.exceptions.ComplexWarning,
        "NINF": -np.inf,
        "NZERO": -0.0,
        "PZERO": 0.0,
        "RankWarning": np.exceptions.RankWarning,
        "VisibleDeprecationWarning": np.exceptions.VisibleDeprecationWarning,
        "alltrue": np.all,
        "asfarray": asfarray,
        "asscalar": lambda a: a.item(),
        "bool8": np.bool_,
        "cumproduct": np.cumprod,
        "float_": np.float64,
        "in1d": lambda a, b, *args, **kwargs: np.isin(a, b, *args, **kwargs).ravel(),
        "int0": np.intp,
        "lib.pad": np.pad,
        "longfloat": np.longdouble,
        "mat": np.asmatrix,
        "math": math,
        "msort": lambda a: np.sort(a, axis=0),
        "ndarray.tostring": np.ndarray.tobytes,
        "object0": np.object_,
        "product": np.prod,
        "round_": np.round,
        "row_stack": np.vstack,
        "sctypes": {
            "int": [np.int8, np.int16, np.int32, np.int64],
            "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
            "float": [np.float16, np.float32, np.float64, np.longdouble],
            "complex": [np.complex64, np.complex128, np.clongdouble],
            "others": [bool, object, bytes, str, np.void],
        },
        "sometrue": np.any,
        "trapz": np.trapezoid,
        "uint0": np.uintp,
        "unicode": str,
        "warnings": warnings,
    }


@adapts("numpy")
def _adapt(np: Any) -> None:
    def fromstring(
        original: Any, string: Any, dtype: Any = float, count: int = -1, sep: str = ""
    ) -> Any:
        if sep:
            return original(string, dtype, count, sep=sep)
        data = string.encode() if isinstance(string, str) else string
        return np.frombuffer(data, dtype, count).copy()

    def reshape(original: Any, a: Any, *args: Any, newshape: Any = None, **kwargs: Any) -> Any:
        return original(a, *args, **kwargs) if newshape is None else original(a, newshape, **kwargs)

    wrap(np, "fromstring", fromstring)
    wrap(np, "reshape", reshape)
    for name in ("array", "asarray", "asanyarray"):
        setattr(np, name, _lenient(getattr(np, name)))
    # Programs write lists of scalars to files, and cannot read `np.float32(0.5)` back.
    np.set_printoptions(legacy="1.21")


def _lenient(convert: Callable[..., Any]) -> Callable[..., Any]:
    """`np.array` or its like, taking ragged lists as objects and `copy=False` as a preference."""

    @wraps(convert)
    def lenient(*args: Any, **kwargs: Any) -> Any:
        try:
            return convert(*args, **kwargs)
        except ValueError:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if caller.partition(".")[0] in _CURRENT_PACKAGES:
                raise
        return _convert_as_before(convert, *args, **kwargs)

    return lenient


def _convert_as_before(
    convert: Callable[..., Any], /, *args: Any, dtype: Any = None, **kwargs: Any
) -> Any:
    data, dtype = args[:1], args[1] if len(args) > 1 else dtype
    if kwargs.get("copy") is False:
        kwargs["copy"] = None
    try:
        return convert(*data, dtype=dtype, **kwargs)
    except ValueError as error:
        if "inhomogeneous" not in str(error):
            raise
        ragged = convert(*data, dtype=object, **kwargs)
        # Among numbers, an array of one element passed for a number.
        numbers = [x.item() if getattr(x, "size", 0) == 1 else x for x in ragged.flat]
        if not any(hasattr(number, "__len__") for number in numbers):
            return convert(numbers, object if dtype is None else dtype).reshape(ragged.shape)
        if dtype is None:
            return ragged
        raise

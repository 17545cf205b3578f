"""The functions of `paddle.compat`, which once hid the differences between Python 2 and 3."""

from __future__ import annotations

import math

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

int_type = long_type = int


def to_text(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Decode bytes, or the bytes in a list, set or dict. Anything else is returned as it is."""
    return _convert(obj, lambda x: x.decode(encoding) if isinstance(x, bytes) else x, inplace)


def to_bytes(obj: Any, encoding: str = "utf-8", inplace: bool = False) -> Any:
    """Encode a string, or the strings in a list, set or dict. Anything else is left as it is."""
    return _convert(obj, lambda x: x.encode(encoding) if isinstance(x, str) else x, inplace)


def round(x: float, d: int = 0) -> float:
    """Round to `d` decimals, with halves going away from zero."""
    return math.copysign(math.floor(abs(x) * 10**d + 0.5) / 10**d, x)


def floor_division(x: Any, y: Any) -> Any:
    """`x // y`."""
    return x // y


def get_exception_message(exc: BaseException) -> str:
    """An exception's text."""
    return str(exc)


def _convert(obj: Any, convert: Callable[[Any], Any], inplace: bool) -> Any:
    converted: Any
    if isinstance(obj, dict):
        converted = {convert(key): convert(value) for key, value in obj.items()}
    elif isinstance(obj, set):
        converted = set(map(convert, obj))
    elif isinstance(obj, list):
        converted = list(map(convert, obj))
    else:
        return convert(obj)
    if not inplace:
        return converted
    obj.clear()
    (obj.extend if isinstance(obj, list) else obj.update)(converted)
    return obj

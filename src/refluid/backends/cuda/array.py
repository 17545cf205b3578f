"""An array on a GPU that NumPy code can use as it stands.

NumPy hands every call that involves one to its `__array_ufunc__` or `__array_function__`, and
those pass it on to CuPy. Operands on the host, such as the indices that a LoD gives, are uploaded.
Nothing is downloaded unless it is asked for: by `to_host`, `item`, `tolist` or a test of truth.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from refluid.backends.cuda.substitutes import SUBSTITUTES
from refluid.values.device import cupy

_WRITE_INTO_FIRST = {"copyto", "put_along_axis", "add.at", "subtract.at", "maximum.at"}


class DeviceArray(NDArrayOperatorsMixin):
    """Wraps `raw`, one of CuPy's arrays."""

    __slots__ = ("raw",)

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    def to_host(self) -> np.ndarray:
        """A copy in the host's memory."""
        return self.raw.get()

    def contiguous(self) -> Any:
        """The CuPy array that a kernel can take for this one."""
        return cupy().ascontiguousarray(self.raw)

    def as_strided(self, shape: Any, strides: Any) -> "DeviceArray":
        """As NumPy's function of this name."""
        return _call("lib.stride_tricks.as_strided", self, shape, strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("an array on the GPU was used where NumPy needs one on the host")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        if "out" in named:
            (named["out"],) = named["out"]
        order = named.pop("order", None)
        out = _call(f"{ufunc.__name__}.{method}".removesuffix(".__call__"), *args, **named)
        return out.astype(out.dtype, order, copy=False) if order else out

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _call(name, *args, **{key: named[key] for key in named if key != "device"})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "base":
            raise AttributeError(name)
        member = getattr(self.raw, name)
        return partial(_call, f"ndarray.{name}", self) if callable(member) else _wrapped(member)

    def __getitem__(self, index: Any) -> "DeviceArray":
        return DeviceArray(self.raw[_raw(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.raw[_raw(index)] = _raw(value)

    def __len__(self) -> int:
        return len(self.raw)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.raw.item())

    def __int__(self) -> int:
        return int(self.raw.item())

    def __index__(self) -> int:
        return operator.index(self.raw.item() if not self.raw.ndim else self.raw)

    def __float__(self) -> float:
        return float(self.raw.item())

    def __repr__(self) -> str:
        return str(self.to_host())

    def __reduce__(self) -> Any:
        """It is pickled, and deeply copied, as an array on the host."""
        return np.asarray, (self.to_host(),)


def on_device(data: Any) -> Any:
    """An array as one on the current GPU, copied if it is elsewhere. Anything else, as it is."""
    if isinstance(data, DeviceArray):
        raw = cupy().asarray(data.raw)
        return data if raw is data.raw else DeviceArray(raw)
    return DeviceArray(cupy().asarray(data)) if isinstance(data, np.ndarray | np.generic) else data


def empty(shape: Any, dtype: Any) -> Any:
    """A new array on the current GPU."""
    return DeviceArray(cupy().empty(shape, dtype))


def contiguous(array: Any) -> Any:
    """The CuPy array that a kernel can take for this one. None stays None."""
    return None if array is None else cupy().ascontiguousarray(_raw(array))


def _call(name: str, /, *args: Any, **named: Any) -> Any:
    """Call what NumPy has under this name, on the GPU."""
    target = args[0] if name in _WRITE_INTO_FIRST else named.get("out")
    if isinstance(target, np.ndarray):
        raise TypeError(f"{name} cannot write from the GPU into an array on the host")
    function: Callable[..., Any] = SUBSTITUTES.get(name) or operator.attrgetter(name)(cupy())
    result = function(*map(_raw, args), **{key: _raw(value) for key, value in named.items()})
    # `x += y` must leave the same object in x: that is how the engine sees an update in place.
    return target if "out" in named and target is not None else _wrapped(result)


def _raw(value: Any) -> Any:
    if isinstance(value, DeviceArray):
        return value.raw
    if isinstance(value, np.ndarray):
        return cupy().asarray(value)
    return type(value)(map(_raw, value)) if type(value) in (list, tuple) else value


def _wrapped(value: Any) -> Any:
    if isinstance(value, cupy().ndarray):
        return DeviceArray(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_wrapped, value))
    return value

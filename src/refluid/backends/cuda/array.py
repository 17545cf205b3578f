"""An array on a GPU that NumPy code can use as it stands.

NumPy hands every call that involves one to its `__array_ufunc__` or `__array_function__`, and
those pass it on to CuPy. Operands on the host, such as the indices that a LoD gives, are uploaded.
Nothing is downloaded unless it is asked for: by `to_host`, `item`, `tolist` or a test of truth.

A *mirrored* array, such as a feed or a loop's counter, came from the host and keeps its copy there.
It is uploaded only when the device needs it, and reading it never waits.
"""

import math
import operator
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import EllipsisType
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from refluid.backends.cuda import faults
from refluid.backends.cuda.substitutes import SUBSTITUTES
from refluid.values.device import cupy

_WRITE_INTO_FIRST = {
    "copyto",
    "put_along_axis",
    "ndarray.fill",
    "ndarray.put",
    "add.at",
    "subtract.at",
    "maximum.at",
}
_HOST_ARRAYS = np.ndarray, np.generic
_ON_THE_HOST_COPY = {"astype", "item", "ravel", "tolist"}  # methods, if that has one number
_WITH_NO_WAIT = """
    add.reduce ascontiguousarray broadcast_to empty empty_like expand_dims full_like moveaxis
    ones_like zeros zeros_like ndarray.astype ndarray.clip ndarray.copy ndarray.max ndarray.mean
    ndarray.min ndarray.ravel ndarray.reshape ndarray.squeeze ndarray.sum ndarray.transpose
"""
_UFUNCS = {name for name, f in vars(np).items() if isinstance(f, np.ufunc) and not f.signature}
_CAPTURABLE = _UFUNCS.union(_WITH_NO_WAIT.split())


class _HostWork(threading.local):
    latest = ""


host_work = _HostWork()
"""The last thing that this thread did which a captured graph could not do again."""


class DeviceArray(NDArrayOperatorsMixin):
    """Wraps `raw`, one of CuPy's arrays. `host` is None unless it is mirrored."""

    __slots__ = ("__weakref__", "host", "raw")

    def __init__(self, raw: Any) -> None:
        self.raw, self.host = raw, None  # type: Any, Any

    @classmethod
    def mirror(cls, host: np.ndarray) -> "DeviceArray":
        """The host's array must not change while this one lives."""
        array = cls.__new__(cls)
        array.host = host
        return array

    def forget_host(self) -> None:
        """Before it is written to."""
        self.raw, self.host = self.raw, None

    def to_host(self) -> np.ndarray:
        """A copy in the host's memory."""
        if self.host is not None:
            return self.host.copy()
        host_work.latest = "a download"
        faults.raise_if_any()
        return self.raw.get()

    def contiguous(self) -> Any:
        """The CuPy array that a kernel can take. A strided view is copied, and only once."""
        if not self.raw.flags.c_contiguous:
            self.raw = cupy().ascontiguousarray(self.raw)
        return self.raw

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.raw if self.host is None else self.host).shape

    @property
    def dtype(self) -> np.dtype:
        return (self.raw if self.host is None else self.host).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def as_strided(self, shape: Any, strides: Any) -> "DeviceArray":
        """As NumPy's function of this name."""
        return _call("lib.stride_tricks.as_strided", self, shape, strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("an array on the GPU was used where NumPy needs one on the host")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **named: Any) -> Any:
        if "out" in named:
            (named["out"],) = named["out"]
        elif method == "__call__" and ufunc.nout == 1 and all(map(_is_known_number, args)):
            known = [getattr(each, "host", each) for each in args]
            return DeviceArray.mirror(np.asarray(ufunc(*known, **named)))
        order = named.pop("order", None)
        out = _call(f"{ufunc.__name__}.{method}".removesuffix(".__call__"), *args, **named)
        return out.astype(out.dtype, order, copy=False) if order else out

    def __array_function__(self, function: Any, types: Any, args: Any, named: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _call(name, *args, **{key: named[key] for key in named if key != "device"})

    def __getattr__(self, name: str) -> Any:
        if name == "raw":  # of a mirrored array, at its first use. One number needs no transfer
            host = self.host
            self.raw = (
                cupy().full(host.shape, host.item(), host.dtype) if host.size == 1 else _raw(host)
            )
            return self.raw
        if name.startswith("_") or name == "base":
            raise AttributeError(name)
        if name in _ON_THE_HOST_COPY and _is_known_number(self):
            return lambda *args, **named: mirrored(getattr(self.host, name)(*args, **named))
        member = getattr(self.raw, name)
        return partial(_call, f"ndarray.{name}", self) if callable(member) else _wrapped(member)

    def __getitem__(self, index: Any) -> "DeviceArray":
        if (
            type(index) is slice
            and self.host is not None
            and _is_known_number(part := DeviceArray.mirror(self.host[index]))
        ):
            return part
        return DeviceArray(self.raw[_index(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.forget_host()
        self.raw[_index(index)] = _raw(value)

    def __len__(self) -> int:
        return len(self.raw if self.host is None else self.host)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.item() if not self.ndim else self.raw)

    def __float__(self) -> float:
        return float(self.item())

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
    return DeviceArray(_raw(np.asarray(data))) if isinstance(data, _HOST_ARRAYS) else data


def mirrored(data: Any) -> Any:
    """An array of the host's as a mirrored one. Anything else, as it is."""
    return DeviceArray.mirror(np.asarray(data)) if isinstance(data, _HOST_ARRAYS) else data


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
    if isinstance(target, DeviceArray):
        target.forget_host()
    if name not in _CAPTURABLE:
        host_work.latest = f"CuPy's {name}"
    function: Callable[..., Any] = SUBSTITUTES.get(name) or operator.attrgetter(name)(cupy())
    if name == "ndarray.take" and isinstance(args[1], np.ndarray):
        function, args = partial(function, args[0].raw, args[1]), args[2:]
    result = function(*map(_raw, args), **{key: _raw(value) for key, value in named.items()})
    # `x += y` must leave the same object in x: that is how the engine sees an update in place.
    return target if "out" in named and target is not None else _wrapped(result)


def _is_known_number(value: Any) -> bool:
    """Arithmetic on these, such as a loop's counting, is done on the host."""
    if type(value) is DeviceArray:
        return value.host is not None and value.host.size == 1
    return isinstance(value, int | float | np.number)


def _index(index: Any) -> Any:
    parts = index if type(index) is tuple else (index,)
    if not all(isinstance(part, int | slice | EllipsisType | None) for part in parts):
        host_work.latest = "indexing by an array"
    return _raw(index)


def _raw(value: Any) -> Any:
    if isinstance(value, DeviceArray):
        return value.raw
    if isinstance(value, np.ndarray):
        host_work.latest = "an upload"
        return cupy().asarray(value)
    return type(value)(map(_raw, value)) if type(value) in (list, tuple) else value


def _wrapped(value: Any) -> Any:
    if isinstance(value, cupy().ndarray):
        return DeviceArray(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_wrapped, value))
    return value

"""Compiling CUDA source, and launching its kernels."""

import re
import threading
from collections.abc import Callable
from functools import cache, lru_cache, wraps
from importlib.resources import files
from typing import Any, TypeVar

import numpy as np

from refluid.values.device import cupy

Made = TypeVar("Made")

FLOATS = np.dtype("float32"), np.dtype("float64")
C_TYPES = {
    np.dtype(name): c_type
    for name, c_type in {
        "bool": "bool",
        "int8": "signed char",
        "uint8": "unsigned char",
        "int16": "short",
        "int32": "int",
        "int64": "long long",
        "float32": "float",
        "float64": "double",
    }.items()
}
THREADS, MOST_BLOCKS = 256, 65535
MOST_ELEMENTS = 2**31 - 1  # for kernels that count in 32 bits, whose division is much quicker
_LONGEST_FOR_A_WARP = 1024
_NULL = np.int64(0)


@cache
def _file(name: str) -> str:
    return _with_includes((files(__package__) / "source" / name).read_text())


def _with_includes(text: str) -> str:
    return re.sub(r'#include "(.*)"', lambda found: _file(found[1]), text)


def whole_source(body: str, dtype: np.dtype, **constants: Any) -> str:
    """What is compiled. A constant that is a dtype becomes a type, and any other an integer."""
    lines = [
        f"typedef {C_TYPES[value]} {name};"
        if isinstance(value, np.dtype)
        else f"constexpr int {name} = {int(value)};"
        for name, value in ({"T": dtype} | constants).items()
    ]
    return "\n".join([*lines, _file("common.cu"), _with_includes(body)])


@lru_cache(1024)
def _compiled(source: str) -> Any:
    return cupy().RawModule(code=source)


class Function:
    """One kernel. It is compiled at its first launch on each GPU."""

    def __init__(self, source: str, name: str, dtype: np.dtype) -> None:
        self._source, self._name, self._float = source, name, dtype.type
        self._by_device: dict[int, Any] = {}

    def __call__(self, blocks: Any, *arguments: Any, threads: int = THREADS) -> None:
        """An int is passed as an Index, a float as a T, and None as a null pointer."""
        grid = blocks if type(blocks) is tuple else (blocks,)
        if all(grid):
            if (kernel := self._by_device.get(device := cupy().cuda.runtime.getDevice())) is None:
                kernel = self._by_device[device] = _compiled(self._source).get_function(self._name)
            kernel(grid, (threads,), tuple(map(self._typed, arguments)))

    def each(self, count: int, *arguments: Any) -> None:
        """Launch a kernel that takes `count` first, and goes through them by FOR_EACH."""
        self(min(-(-count // THREADS), MOST_BLOCKS), count, *arguments)

    def _typed(self, argument: Any) -> Any:
        kind = type(argument)
        if kind is int or kind is bool:
            return np.int64(argument)
        if kind is float:
            return self._float(argument)
        if argument is None:
            return _NULL
        return argument.contiguous() if hasattr(kind, "contiguous") else argument


class Module:
    """The kernels of one file in `source/`."""

    def __init__(self, name: str) -> None:
        self.name, self.function = name, cache(self._function)

    def _function(self, name: str, dtype: np.dtype, **constants: Any) -> Function:
        return Function(whole_source(_file(f"{self.name}.cu"), dtype, **constants), name, dtype)

    def each(self, name: str, count: int, *arguments: Any) -> None:
        """`Function.each`, for the dtype of the last argument."""
        self.function(name, arguments[-1].dtype).each(count, *arguments)


def lanes_for(lines: int, length: int) -> tuple[int, int]:
    """The LANES of `lanes.cu`, and the number of blocks."""
    lanes = 32 if length <= _LONGEST_FOR_A_WARP else THREADS
    return lanes, -(-lines * lanes // THREADS)


def by_value(words: list[int], size: int, dtype: Any = np.int64) -> np.ndarray:
    """A struct of `size` integers or addresses. It travels with the launch, and is no upload."""
    struct = np.zeros(1, [("words", dtype, (size,))])
    struct["words"][0, : len(words)] = words
    return struct


def per_thread(make: Callable[..., Made]) -> Callable[..., Made]:
    """Keep what a function gives for each thread, GPU and tuple of arguments."""
    local = threading.local()

    @wraps(make)
    def kept(*arguments: Any) -> Made:
        made, key = vars(local), (cupy().cuda.runtime.getDevice(), *arguments)
        if key not in made:
            made[key] = make(*arguments)  # type: ignore[index]
        return made[key]  # type: ignore[index]

    return kept

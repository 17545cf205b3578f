"""Compiling `kernels.cu`, and launching its kernels."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from refluid.values.device import cupy

C_TYPES: dict[np.dtype, str] = {np.dtype("float32"): "float", np.dtype("float64"): "double"}
THREADS, MOST_BLOCKS = 256, 65535


def source(dtype: np.dtype) -> str:
    """The CUDA C of every kernel, for floats of one dtype."""
    return f"typedef {C_TYPES[dtype]} T;\n" + (files(__package__) / "kernels.cu").read_text()


@cache
def _module(dtype: np.dtype) -> Any:
    return cupy().RawModule(code=source(dtype))


def launch(name: str, count: int, *arguments: Any) -> None:
    """Run a kernel on `count` elements. The last argument, an array, decides the dtype.

    The others are contiguous CuPy arrays, None for a null pointer, ints and floats.
    """
    dtype = arguments[-1].dtype

    def typed(argument: Any) -> Any:
        if isinstance(argument, int | None):
            return np.int64(argument or 0)
        return dtype.type(argument) if isinstance(argument, float) else argument

    if count:
        blocks = min(-(-count // THREADS), MOST_BLOCKS)
        kernel = _module(dtype).get_function(name)
        kernel((blocks,), (THREADS,), tuple(map(typed, (count, *arguments))))

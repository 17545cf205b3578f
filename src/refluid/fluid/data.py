"""Declaring a program's inputs."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.framework import Variable, default_main_program


def data(
    name: str, shape: Sequence[int | None], dtype: Any = "float32", lod_level: int = 0
) -> Variable:
    """An input, checked against this shape and dtype when it is fed. None or -1 is any size."""
    return declare_input(name, shape, dtype=dtype, lod_level=lod_level, need_check_feed=True)


def declare_input(name: str, shape: Sequence[int | None], **declared: Any) -> Variable:
    """A variable that is to be fed."""
    if not isinstance(name, str) or not isinstance(shape, list | tuple):
        raise TypeError(f"an input takes a name and a list of sizes, not {name!r} and {shape!r}")
    declared.setdefault("stop_gradient", True)
    block = default_main_program().global_block()
    return Variable(block, name=name, shape=shape, is_data=True, **declared)

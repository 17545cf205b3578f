"""Declaring inputs, the old way."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.data import declare_input
from refluid.fluid.framework import Variable
from refluid.ir import VarType

__all__ = ["data"]


def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
    type: VarType = VarType.LOD_TENSOR,
    stop_gradient: bool = True,
) -> Variable:
    """An input that is not checked when fed. It gains a batch axis unless a size is left open."""
    if append_batch_size and all(size is not None and size >= 0 for size in shape):
        shape = [-1, *shape]
    return declare_input(
        name, shape, dtype=dtype, lod_level=lod_level, type=type, stop_gradient=stop_gradient
    )

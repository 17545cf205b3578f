"""Embedding layers."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.ir import to_dtype

__all__ = ["embedding"]


def look_up(
    op_type: str,
    input: Variable,
    size: Sequence[int],
    is_sparse: bool,
    is_distributed: bool,
    padding_idx: int | None,
    param_attr: Any,
    dtype: Any,
) -> Variable:
    """Make a table, and apply one of the two lookup operators to it."""
    if to_dtype(dtype).kind != "f":
        raise TypeError(f"embedding: dtype must be a float type, not {dtype}")
    layer = LayerHelper("embedding")
    if padding_idx is not None and padding_idx < 0:
        padding_idx += size[0]
    return layer.apply(
        op_type,
        W=layer.create_parameter(param_attr, size, dtype),
        Ids=input,
        is_sparse=is_sparse,
        is_distributed=is_distributed,
        padding_idx=padding_idx,
    )


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """Rows of a table of `size` = [ids, width], for ids whose last axis has size one.

    With `is_sparse`, the gradient holds only the rows that were read.
    """
    return look_up("lookup_table", **locals())

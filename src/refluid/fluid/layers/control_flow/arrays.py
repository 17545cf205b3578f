"""Tensor arrays and rank tables. In imperative mode an array is a Python list."""

from typing import Any

import numpy as np

from refluid.fluid.framework import Variable, in_dygraph_mode
from refluid.fluid.layer_helper import LayerHelper
from refluid.ir import VarType
from refluid.ops import apply


def _new_array(layer: LayerHelper, dtype: Any) -> Any:
    if in_dygraph_mode():
        return []
    kind = VarType.LOD_TENSOR_ARRAY
    return layer.create_variable(name=f"{layer.name}.out", type=kind, dtype=dtype)


def create_array(dtype: Any) -> Any:
    """An empty tensor array."""
    return _new_array(LayerHelper("array"), dtype)


def array_write(x: Variable, i: Variable, array: Any = None) -> Any:
    """Make x entry i of an array, or of a new one, and return the array."""
    layer = LayerHelper("array_write", x=x)
    array = _new_array(layer, layer.input("x").dtype) if array is None else array
    if in_dygraph_mode():
        index = i.numpy().item()
        assert 0 <= index <= len(array), f"cannot write entry {index} of a list of {len(array)}"
        array[index : index + 1] = [x]
        return array
    return layer.apply("write_to_array", X=x, I=i, out=array)


def array_read(array: Any, i: Variable) -> Variable:
    """Entry i of an array."""
    if in_dygraph_mode():
        return array[i.numpy().item()]
    return LayerHelper("array_read").apply("read_from_array", X=array, I=i)


def array_length(array: Any) -> Any:
    """How many entries an array has."""
    if in_dygraph_mode():
        return len(array)
    return LayerHelper("array_length").apply("lod_array_length", X=array)


def tensor_array_to_tensor(
    input: Any, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Variable, Variable]:
    """An array's entries concatenated or stacked along an axis, and each one's size there."""
    if not in_dygraph_mode():
        return apply("tensor_array_to_tensor", name, X=input, axis=axis, use_stack=use_stack)
    sizes = np.array([x.shape[min(axis, len(x.shape) - 1)] for x in input], "int64")
    joined = apply("stack" if use_stack else "concat", X=input, axis=axis)
    return joined, LayerHelper("tensor_array_to_tensor").to_variable(sizes)


def lod_rank_table(x: Variable, level: int = 0) -> Variable:
    """The sequences at one level of x, ranked from the longest to the shortest."""
    return apply("lod_rank_table", X=x, level=level)


def max_sequence_len(rank_table: Variable) -> Variable:
    """The length of the longest sequence in a rank table."""
    return apply("max_sequence_len", RankTable=rank_table)


def lod_tensor_to_array(x: Variable, table: Variable) -> Variable:
    """An array whose entry t has item t of each sequence that long, in the table's order."""
    return apply("lod_tensor_to_array", X=x, RankTable=table)


def array_to_lod_tensor(x: Variable, table: Variable) -> Variable:
    """Undo `lod_tensor_to_array`."""
    return apply("array_to_lod_tensor", X=x, RankTable=table)


def shrink_memory(x: Variable, i: Variable, table: Variable) -> Variable:
    """The part of x, which is in the table's order, for the sequences longer than i."""
    return LayerHelper("shrink_memory").apply("shrink_rnn_memory", X=x, I=i, RankTable=table)


def reorder_lod_tensor_by_rank(x: Variable, rank_table: Variable) -> Variable:
    """The sequences of x, or its rows, in a rank table's order."""
    return apply("reorder_lod_tensor_by_rank", X=x, RankTable=rank_table)

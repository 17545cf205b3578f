"""Reading and writing the places of a tensor that indices name."""

from collections.abc import Sequence

from refluid.fluid.framework import Variable
from refluid.fluid.layers.creation import Shape, zeros
from refluid.ops import apply

__all__ = [
    "gather",
    "gather_nd",
    "get_tensor_from_selected_rows",
    "index_sample",
    "index_select",
    "merge_selected_rows",
    "multiplex",
    "scatter",
    "scatter_nd",
    "scatter_nd_add",
]


def gather(input: Variable, index: Variable, overwrite: bool = True) -> Variable:
    """The rows that `index` lists. The gradients of a repeated row add up."""
    return apply("gather", X=input, Index=index, overwrite=overwrite)


def gather_nd(input: Variable, index: Variable, name: str | None = None) -> Variable:
    """The parts of `input` whose leading coordinates lie along the last axis of `index`."""
    return apply("gather_nd", name, X=input, Index=index)


def index_select(input: Variable, index: Variable, dim: int = 0) -> Variable:
    """The slices across axis `dim` that `index` lists."""
    return apply("index_select", X=input, Index=index, dim=dim)


def index_sample(x: Variable, index: Variable) -> Variable:
    """From each row of x, the columns that the same row of `index` lists."""
    return apply("index_sample", X=x, Index=index)


def multiplex(inputs: Sequence[Variable], index: Variable) -> Variable:
    """Row i of `inputs[index[i]]`, for each i."""
    if len(inputs) < 2:
        raise ValueError(f"multiplex chooses among two inputs or more, not {len(inputs)}")
    return apply("multiplex", X=inputs, Ids=index)


def scatter(
    input: Variable,
    index: Variable,
    updates: Variable,
    name: str | None = None,
    overwrite: bool = True,
) -> Variable:
    """Replace the rows `index`: by the last update of each, or without `overwrite` their sum."""
    return apply("scatter", name, X=input, Ids=index, Updates=updates, overwrite=overwrite)


def scatter_nd_add(
    ref: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """`ref`, with `updates` added at the parts that `gather_nd` would read."""
    if ref.dtype != updates.dtype:
        raise ValueError(f"scatter_nd_add: ref holds {ref.dtype} but updates {updates.dtype}")
    return apply("scatter_nd_add", name, X=ref, Index=index, Updates=updates)


def scatter_nd(
    index: Variable, updates: Variable, shape: Shape, name: str | None = None
) -> Variable:
    """`scatter_nd_add` into zeros of this shape."""
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates, name)


def merge_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """Sparse rows, with those of one number added together."""
    return apply("merge_selected_rows", name, X=x)


def get_tensor_from_selected_rows(x: Variable, name: str | None = None) -> Variable:
    """The values of sparse rows, without their numbers."""
    return apply("get_tensor_from_selected_rows", name, X=x)

"""Turning ids of any shape into vectors."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layers.lookup import look_up
from refluid.ops import apply


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """Rows of a table of `size` = [ids, width]. The result has the ids' shape, and one axis more.

    With `is_sparse`, the gradient holds only the rows that were read.
    """
    return look_up("lookup_table_v2", **locals())


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """Ids as float32 with one axis more, of size `depth`. If allowed, a bad id gives zeros."""
    return apply("one_hot_v2", X=input, depth=depth, allow_out_of_range=allow_out_of_range)

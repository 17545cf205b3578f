"""Ranges of numbers, grids, and diagonal and triangular matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.creation import as_tensors, assign, cast, frozen, named
from refluid.ir import dtype_code
from refluid.ops import apply

__all__ = ["arange", "diag", "diag_embed", "eye", "linspace", "meshgrid", "range", "tril", "triu"]

Number = float | Variable


def arange(
    start: Number, end: Number, step: Number = 1, dtype: Any = None, name: str | None = None
) -> Variable:
    """`start`, `start + step` and so on, up to but without `end`.

    The dtype is by default that of `start` if it is a Variable, and else float32.
    """
    default = start.dtype if isinstance(start, Variable) else "float32"
    dtype = dtype_code(default if dtype is None else dtype)
    bounds = [
        n if n.dtype == dtype else cast(n, dtype) for n in as_tensors([start, end, step], dtype)
    ]
    return frozen(apply("range", name, **dict(zip(("Start", "End", "Step"), bounds))))


def range(start: Number, end: Number, step: Number, dtype: Any) -> Variable:
    """`start`, `start + step` and so on, up to but without `end`."""
    return arange(start, end, step, dtype)


def linspace(start: Number, stop: Number, num: int | Variable, dtype: Any) -> Variable:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""
    first, last = as_tensors([start, stop], dtype)
    return apply("linspace", Start=first, Stop=last, Num=as_tensors([num]))


def meshgrid(input: Sequence[Variable], name: str | None = None) -> list[Variable]:
    """From k vectors, k tensors of rank k. The i-th varies along axis i as vector i does."""
    return apply("meshgrid", name, X=input)


def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: Any = "float32",
) -> Variable:
    """Ones on the diagonal of a matrix, which is repeated over the axes of `batch_shape`."""
    columns = num_rows if num_columns is None else num_columns
    if min(num_rows, columns) < 0 or min(batch_shape or [1]) < 1:
        raise TypeError(f"eye: {batch_shape or []} + {[num_rows, columns]} is not a shape")
    result = frozen(apply("eye", num_rows=num_rows, num_columns=columns, dtype=dtype))
    for count in reversed(batch_shape or ()):
        result = apply("stack", X=[result] * count)
    return result


def _variable(value: Variable | np.ndarray) -> Variable:
    return assign(value) if isinstance(value, np.ndarray) else value


def diag(diagonal: Variable | np.ndarray) -> Variable:
    """The square matrix with this diagonal."""
    return frozen(apply("diag", Diagonal=_variable(diagonal)))


def diag_embed(
    input: Variable | np.ndarray, offset: int = 0, dim1: int = -2, dim2: int = -1
) -> Variable:
    """Lay the last axis along the diagonal `offset` of the result's axes `dim1` and `dim2`."""
    return frozen(apply("diag_embed", Input=_variable(input), offset=offset, dim1=dim1, dim2=dim2))


def _triangle(kind: str, x: Variable, diagonal: int, name: str | None) -> Variable:
    if isinstance(x, Variable) and len(x.shape) == 1:
        raise ValueError(f"{kind}: {x.name!r} is a vector, but must have at least two axes")
    name = LayerHelper(kind, name=name).name
    return apply("tril_triu", name, named(name), X=x, diagonal=diagonal, lower=kind == "tril")


def tril(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zero what is above a diagonal of the last two axes. The main diagonal is 0."""
    return _triangle("tril", input, diagonal, name)


def triu(input: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    """Zero what is below a diagonal of the last two axes. The main diagonal is 0."""
    return _triangle("triu", input, diagonal, name)

"""Finding the largest elements, the order of elements, and the distinct ones."""

from typing import Any

from refluid.fluid.framework import Variable, in_dygraph_mode
from refluid.fluid.layers.creation import frozen
from refluid.fluid.layers.slicing import slice
from refluid.ops import apply

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "nonzero",
    "topk",
    "unique",
    "unique_with_counts",
    "where",
]


def argmax(x: Variable, axis: int = 0) -> Variable:
    """The place of the first largest element along an axis, as int64."""
    return apply("arg_max", X=x, axis=axis)


def argmin(x: Variable, axis: int = 0) -> Variable:
    """The place of the first smallest element along an axis, as int64."""
    return apply("arg_min", X=x, axis=axis)


def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """The sorted values and their places. In a program, the values have `stop_gradient` set."""
    values, places = apply("argsort", name, X=input, axis=axis, descending=descending)
    return values if in_dygraph_mode() else frozen(values), places


def topk(input: Variable, k: int | Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The k largest along the last axis, and their places. The values have `stop_gradient` set."""
    values, places = apply("top_k", name, X=input, k=k)
    return frozen(values), places


def where(condition: Variable) -> Variable:
    """A row of int64 coordinates for each element that is true."""
    return apply("where_index", Condition=condition)


def nonzero(input: Variable, as_tuple: bool = False) -> Variable | tuple[Variable, ...]:
    """A row of coordinates for each element that is not zero, or a tuple of those columns."""
    places, ndim = where(input), len(input.shape)
    if not as_tuple:
        return places
    return (places,) if ndim == 1 else tuple(slice(places, [1], [i], [i + 1]) for i in range(ndim))


def unique(x: Variable, dtype: Any = "int32") -> tuple[Variable, Variable]:
    """A vector's distinct values as they first appear, and each element's place among them."""
    return apply("unique", X=x, dtype=dtype)


def unique_with_counts(x: Variable, dtype: Any = "int32") -> tuple[Variable, Variable, Variable]:
    """As `unique`, and also how often each value appears."""
    if isinstance(x, Variable) and len(x.shape) > 1:
        raise ValueError(f"unique_with_counts: {x.name!r} has {len(x.shape)} axes, not one")
    return apply("unique_with_counts", X=x, dtype=dtype)

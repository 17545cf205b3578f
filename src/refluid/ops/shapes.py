"""Arithmetic and checks on shapes in which -1 is a size not yet known."""

import math
from collections.abc import Iterable, Sequence

from refluid.ir import DtypeError, EnforceNotMet
from refluid.values import Level, Spec


def size(dims: Sequence[int]) -> int:
    """The product of some sizes, or -1 if one is unknown."""
    return -1 if dims and min(dims) < 0 else math.prod(dims)


def total(sizes: Iterable[int]) -> int:
    """The sum of some sizes, or -1 if one is unknown."""
    sizes = list(sizes)
    return -1 if sizes and min(sizes) < 0 else sum(sizes)


def fits(a: int, b: int) -> bool:
    """Whether two sizes are equal, or may turn out so."""
    return a == b or a < 0 or b < 0


def shapes_fit(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(fits, a, b))


def axis_of(axis: int, ndim: int) -> int:
    """An axis counted from the front, refused if there is none such."""
    if not -ndim <= axis < ndim:
        raise EnforceNotMet(f"axis {axis} is out of range for a tensor of rank {ndim}")
    return axis % ndim


def same_dtype(first: Spec, *others: Spec | None) -> None:
    """Refuse inputs that differ in dtype."""
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise DtypeError(
                f"the inputs must share a dtype, but hold {first.dtype} and {other.dtype}; "
                "cast one, or feed it as it is declared"
            )


def sequences(x: Spec, slot: str = "X") -> Level:
    """The level that groups the rows of an input that must have a LoD."""
    if not x.lod:
        raise EnforceNotMet(
            f"{slot} has no LoD; declare it with lod_level=1 and feed it as a LoDTensor"
        )
    return x.lod[-1]

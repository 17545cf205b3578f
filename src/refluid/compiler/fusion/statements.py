"""The pointwise IR: scalar expressions, the memory that they load from, and stores of them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refluid.values import Array, Level

Shape = tuple[int, ...]

PREDICATES = {"less", "less_equal", "equal", "not_equal", "and", "or", "xor", "not"}
_numbers = itertools.count()


class Expr:
    """One element of a tensor. Besides the PREDICATES, `op` is one of these:

    - `load` of a View and `constant` of a float, which are the `source` and have no `args`
    - `add subtract multiply divide power negative absolute sqrt floor ceil rint trunc copy`
    - `exp expm1 log log1p tanh erf sin cos arcsin arccos arctan`
    - `where` of a condition and two values, and `float` of a condition
    """

    __slots__ = ("args", "is_bool", "number", "op", "source")

    def __init__(self, op: str, *args: "Expr", source: Any = None) -> None:
        self.op, self.args, self.source = op, args, source
        self.is_bool = op in PREDICATES or (op == "load" and source.buffer.dtype.kind == "b")
        self.number = next(_numbers)  # rises, so it sorts expressions after their arguments


def constant(value: float) -> Expr:
    return Expr("constant", source=float(value))


@dataclass(eq=False, slots=True)
class Buffer:
    """A contiguous array. In a scan, `rows` says how long its first axis is at each step."""

    shape: Shape
    dtype: np.dtype
    rows: Level | None = None  # None if that length never changes
    source: Callable[[list[Any]], Array] | None = None  # from a run's inputs; None for scratch
    initial: float | None = None  # what it is filled with before anything is stored in it
    stacked: bool = False  # whether each step of a scan has rows of its own
    invariant: bool = False  # whether it holds the same at every step

    def view(self) -> "View":
        return View(self, 0, self.shape, contiguous_strides(self.shape), self.rows)


class View(NamedTuple):
    """Part of a buffer, as NumPy would describe it but in elements. A stride of 0 broadcasts."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    rows: Level | None

    def is_contiguous(self, first_axis: int = 0) -> bool:
        axes = [*zip(self.shape, self.strides, contiguous_strides(self.shape))][first_axis:]
        return all(size == 1 or stride == dense for size, stride, dense in axes)


def contiguous_strides(shape: Sequence[int]) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


class Store(NamedTuple):
    """`target = value` for every element. "sum" and "max" combine with what is there instead."""

    target: View
    value: Expr
    mode: str = "store"


class Call(NamedTuple):
    """Work in a scan that is not pointwise, on matrices.

    - `product`: `a @ b`, where b is invariant
    - `segment_sum`, `segment_spread`, `segment_softmax`: of a, by the sequence offsets in b
    """

    target: View
    function: str
    a: View
    b: View


class Trace:
    """The statements that symbolic tensors have made, in order."""

    def __init__(self, dtype: np.dtype, steps: int | None = None) -> None:
        self.dtype, self.steps = dtype, steps  # of its floats; and of the scan, if it is one
        self.statements: list[Store | Call] = []
        self.stored: dict[Expr, View] = {}

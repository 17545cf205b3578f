"""A value of a loop's body at all its steps, which NumPy's code can take for an array.

From step to step only the number of rows may change. So a sheet is a matrix for each step, and a
`Level` over the steps says how many rows each has.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from refluid import kernels
from refluid.kernels import opcodes
from refluid.values import Array, Level

FLOAT = np.dtype("float32")
_clock = itertools.count()


class Unsupported(Exception):
    """This loop has to run step by step."""


def require(condition: object) -> None:
    if not condition:
        raise Unsupported


@lru_cache(64)
def uniform(steps: int, rows: int) -> Level:
    """The same number of rows at every step."""
    return Level(np.arange(steps + 1) * rows)


def is_uniform(rows: Level) -> bool:
    return rows.total == rows.count * rows.longest


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory for a matrix. If `stacked`, each step has its own rows; else all use the same."""

    rows: Level
    width: int
    dtype: np.dtype = FLOAT
    stacked: bool = False
    # Gives its array in a run, from that of `parent` or else from the loop's inputs.
    make: Callable[..., Array] | None = None
    parent: "Buffer | None" = None
    is_fixed: bool = False  # whether it holds the same at every step
    writes: list["Instruction"] = field(default_factory=list)


class Instruction(NamedTuple):
    time: float
    opcode: int
    out: "Sheet"
    a: "Sheet"
    b: "Sheet"


class Transposed(NamedTuple):
    """Fit only for the right side of a product."""

    sheet: "Sheet"


def _operator(opcode: int, swapped: bool = False) -> Callable[..., Any]:
    return lambda x, y: elementwise(opcode, y, x) if swapped else elementwise(opcode, x, y)


class Sheet:
    """Some columns of a buffer, from `left`. Its `shape` is that of the first step."""

    __slots__ = ("buffer", "left", "rows", "sequences", "shape", "stride", "width")

    def __init__(self, buffer: Buffer | None, rows: Level, tail: Sequence[int]) -> None:
        self.buffer, self.rows = buffer, rows  # without a buffer there is only a spec
        self.shape, self.width = (int(rows.offsets[1]), *tail), math.prod(tail)
        self.left, self.stride = 0, self.width
        self.sequences: Level | None = None  # how many of the first step's each step has
        require(self.width)

    def view(self, rows: Level | None = None, tail: Sequence[int] | None = None) -> "Sheet":
        """The leading rows or columns."""
        view = Sheet(self.buffer, rows or self.rows, self.shape[1:] if tail is None else tail)
        view.left, view.stride = self.left, self.stride
        return view

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype if self.buffer else FLOAT

    @property
    def T(self) -> Transposed:
        return Transposed(self)

    def __len__(self) -> int:
        require(is_uniform(self.rows))
        return self.shape[0]

    def ravel(self) -> "Sheet":
        return self.reshape(self.shape[0] * self.width)

    def contiguous(self) -> "Sheet":
        return self if self.stride == self.width else elementwise(opcodes.COPY, self)

    def reshape(self, *shape: Any) -> "Sheet":
        shape = tuple(shape[0]) if isinstance(shape[0], Sequence) else shape
        if shape == (-1,):
            return self.ravel()
        require(min(shape) > 0 and math.prod(shape) == self.shape[0] * self.width)
        if shape[0] == self.shape[0]:
            return self.view(tail=shape[1:])
        require(is_uniform(self.rows))
        view = self.contiguous().view(uniform(self.rows.count, shape[0]), shape[1:])
        view.stride = view.width
        return view

    def __getitem__(self, index: Any) -> "Sheet":
        if type(index) is slice:
            rows = range(len(self))[index]
            require(rows.step == 1)
            view = self.view(uniform(self.rows.count, len(rows)))
            view.left += rows.start * self.stride
            return view
        require(type(index) is tuple and len(index) > 1 and type(index[1]) is slice)
        require(all(part == slice(None) for part in index[:1] + index[2:]))
        columns = range(self.shape[1])[index[1]]
        require(columns.step == 1)
        view = self.view(tail=(len(columns), *self.shape[2:]))
        view.left += columns.start * math.prod(self.shape[2:])
        return view

    def dot(self, other: Any) -> "Sheet":
        """The product with a matrix that is the same at every step."""
        transposed = type(other) is Transposed
        matrix = other.sheet if transposed else other
        require(matrix.buffer.is_fixed and matrix.stride == matrix.width and matrix.ndim == 2)
        depth, width = (len(matrix), matrix.width)[:: -1 if transposed else 1]
        require(self.shape[1:] == (depth,) and matrix.dtype == FLOAT)
        if depth == 1:
            return self * matrix.reshape(1, width)
        if width == 1:
            return (self * matrix.reshape(1, depth)).row_sums()
        make = partial(_packed, matrix.left, matrix.shape, transposed)
        panels = Sheet(Buffer(matrix.rows, 1, make=make, parent=matrix.buffer), matrix.rows, ())
        return emit(opcodes.PRODUCT, fresh(self.rows, [width]), self, panels)

    def row_sums(self) -> "Sheet":
        """One column. The terms of a product are summed as they are made."""
        writes = self.buffer.writes if self.buffer else []
        if len(writes) == 1 and writes[0].opcode == opcodes.MULTIPLY:
            _, _, out, a, b = writes[0]
            if out.rows == self.rows and out.width == self.width == a.width == b.width:
                return emit(opcodes.DOTS, fresh(self.rows, [1]), a, b)
        return (self * np.ones((1, *self.shape[1:]), FLOAT)).row_sums()

    def __neg__(self) -> "Sheet":
        return self * -1

    def __pow__(self, exponent: Any) -> "Sheet":
        require(isinstance(exponent, int | float) and exponent == 2)
        return self * self

    __add__ = __radd__ = _operator(opcodes.ADD)
    __mul__ = __rmul__ = _operator(opcodes.MULTIPLY)
    __sub__, __rsub__ = _operator(opcodes.SUBTRACT), _operator(opcodes.SUBTRACT, True)
    __truediv__, __rtruediv__ = _operator(opcodes.DIVIDE), _operator(opcodes.DIVIDE, True)
    __gt__, __lt__ = _operator(opcodes.GREATER), _operator(opcodes.GREATER, True)
    __matmul__ = dot

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        require(method == "__call__" and not options)
        if ufunc is np.square:
            return self * self
        require(ufunc in _UFUNCS)
        return elementwise(_UFUNCS[ufunc], *operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        require(function in _FUNCTIONS)
        return _FUNCTIONS[function](*arguments, **options)

    def __bool__(self) -> bool:
        return True

    def _refuse(self, *arguments: Any, **options: Any) -> Any:
        raise Unsupported

    __getattr__ = __array__ = __iter__ = __abs__ = __ge__ = __le__ = __setitem__ = _refuse


def fresh(rows: Level, tail: Sequence[int]) -> Sheet:
    return Sheet(Buffer(rows, math.prod(tail)), rows, tail)


def _packed(start: int, shape: tuple[int, ...], transposed: bool, array: Array) -> Array:
    matrix = array.reshape(-1)[start : start + math.prod(shape)].reshape(shape)
    return kernels.matmul.pack(matrix.T if transposed else matrix).panels


def constant(array: Array, rows: Level, stacked: bool = False) -> Sheet:
    """An array that is the same in every run."""
    width = math.prod(array.shape[1:])
    buffer = Buffer(rows, width, array.dtype, stacked, lambda given: array, is_fixed=not stacked)
    return Sheet(buffer, rows, array.shape[1:])


def as_sheet(value: Any, steps: int) -> Sheet:
    """A sheet, or a number or an array that a formula brings with it."""
    if type(value) is Sheet:
        return value
    require(isinstance(value, np.ndarray | np.generic | int | float))
    array = np.ascontiguousarray(value, FLOAT)
    return constant(array, uniform(steps, len(array)))


def emit(opcode: int, out: Sheet, a: Sheet, b: Sheet | None = None) -> Sheet:
    """Add an instruction to those that write `out`."""
    b = b or a
    require(a.buffer and b.buffer and a.dtype == FLOAT)
    require(b.dtype == FLOAT or opcode >= opcodes.SUMS)
    assert out.buffer is not None
    written = out.view()
    written.buffer = None  # a cycle would keep the operands until the next collection
    out.buffer.writes.append(Instruction(next(_clock), opcode, written, a, b))
    return out


def elementwise(opcode: int, *operands: Any) -> Sheet:
    """As NumPy broadcasts, provided that what is repeated is one row or one column."""
    steps = next(each for each in operands if type(each) is Sheet).rows.count
    sheets = [as_sheet(each, steps) for each in operands]
    a, b = sheets[0], sheets[-1]
    if a.ndim != b.ndim:
        a, b = (x.reshape((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape) for x in (a, b))
    one = uniform(steps, 1)
    out = fresh(b.rows if a.rows == one else a.rows, (b if a.width == 1 else a).shape[1:])

    def fitted(x: Sheet) -> Sheet:
        require(x.width == 1 or x.shape[1:] == out.shape[1:])
        if x.rows == out.rows:
            return x
        require(x.rows == one)
        repeated = x.view(out.rows)
        repeated.stride = 0
        return repeated

    return emit(opcode, out, fitted(a), fitted(b))


def concatenate(sheets: Sequence[Sheet], axis: int = 0) -> Sheet:
    first = sheets[0]
    require(first.ndim > 1 and axis in (1, 1 - first.ndim))
    require(all(x.rows == first.rows and x.shape[2:] == first.shape[2:] for x in sheets))
    out, left = fresh(first.rows, [sum(x.shape[1] for x in sheets), *first.shape[2:]]), 0
    for sheet in sheets:
        emit(opcodes.COPY, out[:, left : (left := left + sheet.shape[1])], sheet)
    return out


def _split(x: Sheet, count: int, axis: int = 0) -> list[Sheet]:
    require(axis == 1 and type(count) is int)
    size = x.shape[1] // count
    return [x[:, part * size : (part + 1) * size] for part in range(count)]


_UFUNCS = {
    np.add: opcodes.ADD,
    np.subtract: opcodes.SUBTRACT,
    np.multiply: opcodes.MULTIPLY,
    np.divide: opcodes.DIVIDE,
    np.maximum: opcodes.MAXIMUM,
    np.minimum: opcodes.MINIMUM,
    np.greater: opcodes.GREATER,
    np.exp: opcodes.EXP,
    np.sqrt: opcodes.SQRT,
    np.tanh: opcodes.TANH,
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.ascontiguousarray: lambda x: x,
    np.clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    np.concatenate: concatenate,
    np.split: _split,
}

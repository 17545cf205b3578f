"""A stand-in for an array, on which an operator's NumPy code writes the pointwise IR.

Arithmetic only builds expressions. A tensor is stored when something needs it in another shape.
Whatever cannot be said this way raises Unsupported.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from refluid.compiler.fusion.scalars import UFUNCS, as_float
from refluid.compiler.fusion.statements import (
    Buffer,
    Call,
    Expr,
    Shape,
    Store,
    Trace,
    View,
    constant,
    contiguous_strides,
)
from refluid.compiler.unsupported import Unsupported, require
from refluid.ops.math import special
from refluid.values import Level

BOOL = np.dtype(bool)
_LOADABLE = BOOL, np.dtype("uint8")  # besides floats: conditions, and dropout's masks
VARYING = "the number of rows changes from step to step"


class SymbolicTensor(NDArrayOperatorsMixin):
    """It has an expression, a view, both, or neither if only its spec is known.

    In a scan, `shape` is that of the first step, and `rows` gives the first size at every step.
    """

    __slots__ = ("_expr", "_view", "dtype", "rows", "sequences", "shape", "trace")

    def __init__(
        self,
        trace: Trace,
        shape: Sequence[int],
        dtype: np.dtype,
        rows: Level | None = None,
        expr: Expr | None = None,
        view: View | None = None,
    ) -> None:
        self.trace, self.shape, self.dtype, self.rows = trace, tuple(shape), dtype, rows
        self._expr, self._view = expr, view
        self.sequences: Level | None = None  # with a LoD: how many sequences each step has

    def of_view(self, view: View) -> "SymbolicTensor":
        return SymbolicTensor(self.trace, view.shape, view.buffer.dtype, view.rows, view=view)

    def of_expr(self, expr: Expr, dtype: np.dtype | None = None) -> "SymbolicTensor":
        """A tensor of this one's shape."""
        return SymbolicTensor(self.trace, self.shape, dtype or self.dtype, self.rows, expr)

    @property
    def has_data(self) -> bool:
        return bool(self._expr or self._view)

    @property
    def expr(self) -> Expr:
        if self._expr is None:
            require(self.dtype == self.trace.dtype or self.dtype in _LOADABLE, "it reads integers")
            self._expr = Expr("load", source=self.view)
        return self._expr

    @property
    def view(self) -> View:
        """Where it is in memory, for which it may have to be stored."""
        if self._view is None:
            require(self._expr, "it reads a value of which only the shape was kept")
            self._view = self.trace.stored.get(self.expr) or self.stored()
            if self.expr.args:
                self.trace.stored[self.expr] = self._view
        return self._view

    def stored(self) -> View:
        """A copy in a new buffer."""
        require(self.dtype in (self.trace.dtype, BOOL), "it computes integers")
        target = Buffer(self.shape, self.dtype, self.rows).view()
        self.trace.statements.append(Store(target, self.expr))
        return target

    def matrix(self) -> View:
        """Its rows, each of them contiguous."""
        require(self.dtype == self.trace.dtype, "it takes a product or a sum of integers")
        view = self.view if self.view.is_contiguous(1) else self.stored()
        shape = view.shape[0], math.prod(view.shape[1:])
        return view._replace(shape=shape, strides=(view.strides[0], 1))

    def broadcast(self, shape: Shape, rows: Level | None) -> Expr:
        """Its element at each position of a shape that it broadcasts to."""
        if self.shape == shape and self.rows == rows:
            return self.expr
        if self._expr and self._expr.op == "constant":
            return self._expr
        view, added = self.view, len(shape) - self.ndim
        strides = [0 if size == 1 else stride for size, stride in zip(view.shape, view.strides)]
        if self.rows:
            require(not added and self.rows == rows, VARYING)
            strides[0] = view.strides[0]
        else:
            require(not rows or added or self.shape[0] == 1, VARYING)
        spread = View(view.buffer, view.offset, shape, (*[0] * added, *strides), rows)
        return self.of_view(spread).expr

    # From here on, what NumPy's arrays have.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "SymbolicTensor":
        require(not self.rows, VARYING)
        view = self.view
        return self.of_view(view._replace(shape=view.shape[::-1], strides=view.strides[::-1]))

    def __len__(self) -> int:
        require(not self.rows, VARYING)
        return self.shape[0]

    def copy(self) -> "SymbolicTensor":
        return self.astype(self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> "SymbolicTensor":
        if dtype == BOOL:
            return self.of_expr(Expr("not_equal", as_float(self.expr), constant(0)), BOOL)
        require(dtype == self.trace.dtype, "it casts to another type")
        return self.of_expr(Expr("copy", as_float(self.expr)), self.trace.dtype)

    def clip(self, low: Any, high: Any) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def ravel(self) -> "SymbolicTensor":
        return self.reshape(-1)

    def reshape(self, *sizes: Any) -> "SymbolicTensor":
        shape = tuple(sizes[0]) if isinstance(sizes[0], Sequence) else sizes
        count = math.prod(self.shape)
        if -1 in shape:
            shape = tuple(count // max(-math.prod(shape), 1) if n == -1 else n for n in shape)
        require(math.prod(shape) == count, "it reshapes an empty tensor")
        if shape == self.shape:
            return SymbolicTensor(self.trace, shape, self.dtype, self.rows, self._expr, self._view)
        keeps_rows = shape[0] == self.shape[0]
        require(keeps_rows or not self.rows, VARYING)
        view = self.view if self.view.is_contiguous(keeps_rows) else self.stored()
        strides = view.strides[:keeps_rows] + contiguous_strides(shape)[keeps_rows:]
        return self.of_view(view._replace(shape=shape, strides=strides))

    def __getitem__(self, index: Any) -> "SymbolicTensor":
        index = index if type(index) is tuple else (index,)
        require(all(type(part) is slice for part in index), "it takes more than a slice")
        require(not self.rows or index[0] == slice(None), VARYING)
        view, spans = self.view, [range(size)[part] for size, part in zip(self.shape, index)]
        require(all(span and span.step == 1 for span in spans), "it takes a strided or empty slice")
        offset = view.offset + sum(span.start * step for span, step in zip(spans, view.strides))
        shape = (*map(len, spans), *self.shape[len(spans) :])
        return self.of_view(view._replace(offset=offset, shape=shape))

    def sum(self, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> "SymbolicTensor":
        require(dtype is None or dtype == self.dtype, "it sums into another type")
        return self._reduced("sum", 0.0, axis, keepdims)

    def max(
        self, axis: Any = None, keepdims: bool = False, initial: float = -math.inf
    ) -> "SymbolicTensor":
        return self._reduced("max", initial, axis, keepdims)

    def _reduced(self, mode: str, initial: float, axis: Any, keepdims: bool) -> "SymbolicTensor":
        require(self.dtype == self.trace.dtype, "it reduces integers")
        axes = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
        kept = tuple(1 if i in axes else size for i, size in enumerate(self.shape))
        result = Buffer(kept, self.dtype, None if 0 in axes else self.rows, initial=initial).view()
        strides = tuple(0 if i in axes else step for i, step in enumerate(result.strides))
        target = View(result.buffer, 0, self.shape, strides, self.rows)
        self.trace.statements.append(Store(target, self.expr, mode))
        rest = [size for i, size in enumerate(self.shape) if i not in axes] or [1]
        return self.of_view(result).reshape(kept if keepdims else rest)

    def dot(self, other: Any) -> Any:
        """The product with a matrix that is the same at every step of a scan."""
        is_matrix = type(other) is SymbolicTensor and self.ndim == other.ndim == 2
        require(is_matrix and other.view.buffer.invariant, "it multiplies two varying matrices")
        require(not other.rows and other.dtype == self.dtype, VARYING)
        depth, width = other.shape
        if depth == 1:
            return self * other
        if width == 1:
            return (self * other.T).sum(1, keepdims=True)
        return self.called("product", other.view, (self.shape[0], width), self.rows)

    __matmul__ = dot

    def called(self, function: str, b: View, shape: Shape, rows: Level | None) -> "SymbolicTensor":
        """The result of a Call on this tensor."""
        result = self.of_view(Buffer(shape, self.dtype, rows).view())
        self.trace.statements.append(Call(result.matrix(), function, self.matrix(), b))
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if (ufunc, method) == (np.add, "reduce"):
            return self.sum(**options)
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or ufunc not in UFUNCS:
            raise Unsupported(f"the pointwise IR has no np.{ufunc.__name__} of this kind")
        result = _pointwise(UFUNCS[ufunc], *operands)
        if out is None:
            return result
        fits = type(out) is SymbolicTensor and (out.shape, out.rows) == (result.shape, result.rows)
        require(fits, "it writes into an array")
        out._expr, out._view, out.dtype = result.expr, None, result.dtype
        return out

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            raise Unsupported(f"the pointwise IR has no np.{function.__name__}")
        return _FUNCTIONS[function](*arguments, **options)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # NumPy is probing for a protocol
            raise AttributeError(name)
        raise Unsupported(f"the pointwise IR has no .{name}")

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise Unsupported("it needs the values themselves")

    __array__ = __bool__ = __float__ = __int__ = __index__ = __iter__ = __setitem__ = _refuse


def _pointwise(formula: Any, *operands: Any) -> SymbolicTensor:
    """A function of expressions, on tensors and numbers that broadcast as in NumPy."""
    tensors = [operand for operand in operands if type(operand) is SymbolicTensor]
    first = tensors[0]
    shape, rows = first.shape, first.rows
    for tensor in tensors[1:]:
        shape = shape if tensor.shape == shape else np.broadcast_shapes(shape, tensor.shape)
        rows = rows or tensor.rows
    require(not rows or rows.lengths[0] == shape[0], VARYING)
    expr = formula(*[_element(operand, shape, rows) for operand in operands])
    # NumPy would give integers, or booleans that add as `or`.
    require(expr.is_bool or any(t.dtype.kind == "f" for t in tensors), "it computes integers")
    return SymbolicTensor(
        first.trace, shape, BOOL if expr.is_bool else first.trace.dtype, rows, expr
    )


def _element(operand: Any, shape: Shape, rows: Level | None) -> Expr:
    if type(operand) is SymbolicTensor:
        return operand.broadcast(shape, rows)
    require(isinstance(operand, int | float | np.number), "it brings an array of its own")
    return constant(operand)


def _where(condition: Expr, a: Expr, b: Expr) -> Expr:
    require(condition.is_bool and not (a.is_bool or b.is_bool), "it selects among booleans")
    return Expr("where", condition, a, b)


def concatenate(parts: Sequence[Any], axis: Any = 0) -> SymbolicTensor:
    require(axis is not None and all(type(p) is SymbolicTensor for p in parts), "it joins arrays")
    first, start = parts[0], 0
    axis = normalize_axis_index(axis, first.ndim)
    require(all(p.rows == first.rows for p in parts) and (axis or not first.rows), VARYING)
    shape = *first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :]
    whole = first.of_view(Buffer(shape, first.dtype, first.rows).view())
    require(first.dtype == first.trace.dtype, "it joins integers")
    for part in parts:
        span = slice(start, start := start + part.shape[axis])
        first.trace.statements.append(Store(whole[*[slice(None)] * axis, span].view, part.expr))
    return whole


def _split(x: SymbolicTensor, count: Any, axis: int = 0) -> list[SymbolicTensor]:
    require(type(count) is int, "it splits at given places")
    before, size = [slice(None)] * (axis % x.ndim), x.shape[axis] // count
    return [x[*before, part * size : (part + 1) * size] for part in range(count)]


_FUNCTIONS: dict[Any, Any] = {
    np.array: lambda x, dtype=None: x.astype(dtype or x.dtype),
    np.ascontiguousarray: lambda x: x,
    np.clip: SymbolicTensor.clip,
    np.concatenate: concatenate,
    np.split: _split,
    np.where: lambda *operands: _pointwise(_where, *operands),
}
special.erf.register(SymbolicTensor, lambda x: _pointwise(lambda e: Expr("erf", e), x))  # type: ignore

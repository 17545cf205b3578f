"""Operators that the backward pass is held together with.

A gradient is dense, SparseRows, a TensorArray, or ABSENT where nothing flowed back.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.ir import VarType, need
from refluid.ops.definition import Op
from refluid.ops.shapes import same_dtype, shapes_fit
from refluid.ops.slots import anything, constant, many, maybe_unset, optional, tensors
from refluid.ops.tracing import apply
from refluid.ops.value import Value
from refluid.values import Array, SparseRows, Spec, Tensor, TensorArray

ABSENT = Tensor(None, Spec((), np.dtype("float32"), (), VarType.RAW))


def add_gradients(terms: Sequence[Tensor]) -> Tensor:
    """The sum of gradients of any kinds. It is sparse only if all of them are."""
    terms = [term for term in terms if term.data is not None]
    if len(terms) < 2:
        return terms[0] if terms else ABSENT
    if isinstance(terms[0].data, TensorArray):
        return _add_arrays([term.data for term in terms]).tensor()
    parts = [term.data for term in terms if isinstance(term.data, SparseRows)]
    whole = [term for term in terms if not isinstance(term.data, SparseRows)]
    if parts:
        rows = np.concatenate([part.rows for part in parts])
        joined = SparseRows(rows, np.concatenate([p.values for p in parts]), parts[0].height)
        if not whole:
            return joined.merged().tensor()
    total = whole[0].data + whole[1].data if len(whole) > 1 else whole[0].data.copy()
    for term in whole[2:]:
        total += term.data
    if parts:
        joined = joined.merged()
        total[joined.rows] += joined.values
    return Tensor(total, whole[0].spec)


def _add_arrays(arrays: list[TensorArray]) -> TensorArray:
    # Into the fullest, so that a step of a loop costs by the entries that it touches.
    total, *others = sorted(arrays, key=lambda array: -len(array.entries()))
    for other in others:
        for index, entry in list(other.entries().items()):
            total = total.put(index, add_gradients([total.get(index) or ABSENT, entry]))
    return total


class sum_(Op):
    """Add tensors of one shape."""

    inputs, outputs = {"X": many(anything)}, {"Out": anything}
    views = pointwise = True

    def infer(self, x: list[Spec]) -> Spec:
        shaped = [term for term in x if term.shape and term.shape != (0,)] or x[:1]
        first = next((t for t in shaped if t.kind == VarType.LOD_TENSOR), shaped[0])
        same_dtype(first, *shaped)
        need(all(shapes_fit(t.shape, first.shape) for t in shaped), "the shapes must be equal")
        return first

    def run(self, x: list[Any], x_spec: list[Spec]) -> Any:
        if len(x) == 2 and type(x[0]) is type(x[1]) is np.ndarray and x[0].size == x[1].size:
            return x[0] + x[1]
        terms = list(map(Tensor, x, x_spec))
        return add_gradients([term for term in terms if term.spec.shape != (0,)] or terms[:1])

    def grad(self, x_spec: list[Value], d_out: Value) -> list[Value]:
        return [d_out] * len(x_spec)


class assign(Op):
    """X again. Values never change, so nothing is copied."""

    inputs, outputs = {"X": anything}, {"Out": anything}
    views = True

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x_tensor: Tensor) -> Tensor:
        return x_tensor

    def grad(self, d_out: Value) -> Value:
        return d_out


class private_copy(assign):
    """X in a buffer of its own, for an operator that is about to overwrite it."""

    inputs = {"X": tensors}
    views = False

    def run(self, x: Array) -> Array:  # type: ignore[override]
        return x.copy()


class or_zeros(Op):
    """X, the gradient of Like, with Like's LoD. Zeros if X is absent or not given."""

    inputs = {
        "X": optional(maybe_unset(anything)),
        "Like": optional(constant(maybe_unset(anything))),
    }
    outputs = {"Out": anything}
    views = pointwise = True

    def infer(self, like: Spec | None) -> Spec:
        return like or ABSENT.spec

    def run(self, x: Any, x_spec: Spec, like_spec: Spec | None) -> Any:
        kind = like_spec and like_spec.kind
        if x is not None:
            return x if kind == x_spec.kind == VarType.LOD_TENSOR else Tensor(x, x_spec)
        if kind == VarType.LOD_TENSOR_ARRAY:
            return TensorArray().tensor()
        if like_spec and kind in (VarType.LOD_TENSOR, VarType.SELECTED_ROWS):
            return Tensor(np.zeros(like_spec.shape, like_spec.dtype), like_spec.replace())
        return ABSENT

    def grad(self, d_out: Value) -> Value:
        return d_out


def add_values(terms: Sequence[Value]) -> Value:
    """The sum of one or more values."""
    return terms[0] if len(terms) == 1 else apply("sum", X=list(terms))

"""Adding up the gradients of a value that a loop in imperative mode read many times.

One dense gradient for each reading would cost time or memory that grows with the square of the
loop's length. So some are put off as cheap ingredients, and combined once.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refluid.ir import VarType
from refluid.ops import Op, Value, add_values, apply, floats, many, size
from refluid.ops.tracing import current_tracer
from refluid.values import Array, Spec

_PARTS_HELD = 4


class Deferred(NamedTuple):
    """`combine(*settings, ingredients)` is the sum of all those that agree in the first two."""

    combine: Callable[..., Value]
    settings: tuple[Any, ...]
    ingredient: Any


def accumulate(parts: list[Any], part: Any) -> None:
    """The dense parts are kept last, and are summed whenever there are a few."""
    if type(part) is Deferred:
        dense = sum(type(each) is not Deferred for each in parts[-_PARTS_HELD:])
        parts.insert(len(parts) - dense, part)
        return
    parts.append(part)
    if len(parts) > _PARTS_HELD and type(parts[-_PARTS_HELD - 1]) is not Deferred:
        parts[-_PARTS_HELD - 1 :] = [add_values(parts[-_PARTS_HELD - 1 :])]


def total(parts: list[Any]) -> Value:
    if Deferred not in map(type, parts):
        return add_values(parts)
    kinds = defaultdict(list)
    for part in parts:
        if type(part) is Deferred:
            kinds[part[:2]].append(part.ingredient)
    combined = [combine(*settings, each) for (combine, settings), each in kinds.items()]
    return add_values(combined + [part for part in parts if type(part) is not Deferred])


def sparse_part(gradient: Value) -> Deferred:
    """Sparse rows are small, and summing them early would copy them again and again."""
    return Deferred(add_values, (), gradient)


def is_plain_slice(op: Op, specs: list[Spec | None]) -> bool:
    """Whether it takes a box with constant bounds from a dense tensor."""
    is_slice = op.type in ("slice", "strided_slice") and len(specs) == 1
    return bool(is_slice and specs[0] and specs[0].kind == VarType.LOD_TENSOR)


def slice_part(op: Any, whole: Value, d_out: Value) -> Deferred:
    spans = tuple((axis, s.start, s.stop, s.step) for axis, s in zip(op.axes, op.spans()))
    return Deferred(_sum_of_slices, (), (spans, whole, d_out))


def _sum_of_slices(ingredients: list[Any]) -> Value:
    spans, wholes, gradients = zip(*ingredients)
    return _traced(SumOfSlices().replace(spans=spans), X=[*gradients], Like=[wholes[0]])


def is_product_by_matrix(op: Any, specs: list[Spec | None]) -> bool:
    """Whether it multiplies each row of X, along the last axis, by a matrix Y."""
    if op.type not in ("matmul", "mul") or not (specs[0] and specs[1] and specs[1].ndim == 2):
        return False
    if op.type == "mul":
        return op.x_num_col_dims == specs[0].ndim - 1
    return not op.transpose_X and op.head_number == 1


def weight_part(op: Op, x: Value, d_out: Value) -> Deferred:
    settings = op.attrs.get("transpose_Y", False), op.attrs.get("alpha", 1.0)
    return Deferred(_one_product, settings, (x, d_out))


def _one_product(transposed: bool, alpha: float, pairs: list[Any]) -> Value:
    x, d_out = (_traced(JoinedRows(), X=[*each]) for each in zip(*pairs))
    product = partial(apply, "matmul", transpose_X=True, alpha=alpha)
    return product(X=d_out, Y=x) if transposed else product(X=x, Y=d_out)


def _traced(op: Op, **inputs: list[Value]) -> Value:
    return current_tracer().trace(op, inputs, {}, None)["Out"][0]


class SumOfSlices(Op):
    """Zeros like Like, with each X added in its box."""

    type, differentiable = "sum_of_slices", False
    inputs = {"X": many(floats), "Like": floats}
    spans: Any  # for each X: (axis, start, stop, step) along the axes that were sliced

    def infer(self, like: Spec) -> Spec:
        return like

    def run(self, x: list[Array], like_spec: Spec) -> Array:
        out = np.zeros_like(x[0], shape=like_spec.shape, order="C")
        for spans, part in zip(self.spans, x):
            box = [slice(None)] * out.ndim
            for axis, *bounds in spans:
                box[axis] = slice(*bounds)
            region = out[tuple(box)]
            region += part.reshape(region.shape)
        return out


class JoinedRows(Op):
    """The rows of every X, along its last axis, as one matrix."""

    type, differentiable = "joined_rows", False
    inputs = {"X": many(floats)}

    def infer(self, x: list[Spec]) -> Spec:
        rows = sum(size(each.shape[:-1]) for each in x)
        return x[0].replace([rows, x[0].shape[-1]], lod=())

    def run(self, x: list[Array]) -> Array:
        return np.concatenate([each.reshape(size(each.shape[:-1]), each.shape[-1]) for each in x])

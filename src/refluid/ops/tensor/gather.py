"""Reading and writing the places of a tensor that indices name."""

import numpy as np

from refluid.ops import (
    Op,
    Value,
    apply,
    axis_of,
    bools,
    fits,
    ints,
    many,
    need,
    same_dtype,
    shapes_fit,
    size,
    tensors,
)
from refluid.ops.tensor.join import common_shape
from refluid.ops.tensor.reshape import in_shape
from refluid.values import Array, SparseRows, Spec


def in_range(index: Array, count: int, slot: str = "Index") -> Array:
    """Indices, refused unless each is from 0 up to `count`."""
    if index.size and not 0 <= index.min() <= index.max() < count:
        wrong = index[(index < 0) | (index >= count)][0]
        need(False, f"{slot} holds {wrong}, but must be from 0 to {count - 1}")
    return index


def summed_rows(rows: Array, values: Array, height: int) -> Array:
    """A table of zeros, with `values[i]` added to row `rows[i]`."""
    if size(values.shape[1:]) != 1:
        return SparseRows(rows, values, height).to_dense()
    table = np.zeros_like(values, shape=(height, *values.shape[1:]))
    np.add.at(table.reshape(-1), rows, values.reshape(-1))
    return table


def _index_count(index: Spec, slot: str = "Index") -> int:
    need(index.ndim == 1 or shapes_fit(index.shape, (-1, 1)), f"{slot} must be [n] or [n, 1]")
    return index.shape[0]


class Indexed(Op):
    inputs = {"X": tensors, "Index": ints}
    linear = "jointly"


class index_select(Indexed):
    """The slices of X across axis `dim` that Index lists."""

    dim: int = 0

    def infer(self, x: Spec, index: Spec) -> Spec:
        shape = list(x.shape)
        shape[axis_of(self.dim, x.ndim)] = _index_count(index)
        return in_shape(x, shape)

    def run(self, x: Array, index: Array) -> Array:
        return x.take(in_range(index.ravel(), x.shape[self.dim]), self.dim, mode="clip")

    def backward(self, x_spec: Spec, index: Array, d_out: Array) -> Array:
        table = summed_rows(index.ravel(), d_out.swapaxes(0, self.dim), x_spec.shape[self.dim])
        return np.ascontiguousarray(table.swapaxes(0, self.dim), like=table)


class gather(index_select):
    """Rows of X. The gradients of a repeated row add up, whatever `overwrite` says."""

    overwrite: bool = True

    def infer(self, x: Spec, index: Spec) -> Spec:
        return super().infer(x, index).replace(lod=())


def _addressed_shape(x: Spec, index: Spec) -> tuple[int, ...]:
    """The shape of the parts of X whose coordinates lie along the last axis of Index."""
    depth = index.shape[-1]
    need(depth <= x.ndim, f"Index gives {depth} coordinates, but X has only {x.ndim} axes")
    return index.shape[:-1] + x.shape[max(depth, 0) :] or (1,)


def _addressed_rows(shape: tuple[int, ...], index: Array) -> tuple[Array, tuple[int, int]]:
    """Those parts as rows of a matrix, and the shape of X as that matrix."""
    depth = index.shape[-1]
    rows = np.zeros(size(index.shape[:-1]), np.int64, like=index)
    for axis in range(depth):
        rows = rows * shape[axis] + in_range(index[..., axis].ravel(), shape[axis])
    return rows, (size(shape[:depth]), size(shape[depth:]))


def _read_parts(x: Array, index: Array) -> Array:
    rows, matrix = _addressed_rows(x.shape, index)
    return x.reshape(matrix).take(rows, 0)


def _summed_parts(shape: tuple[int, ...], index: Array, parts: Array) -> Array:
    rows, (height, width) = _addressed_rows(shape, index)
    return summed_rows(rows, parts.reshape(len(rows), width), height).reshape(shape)


class gather_nd(Indexed):
    def infer(self, x: Spec, index: Spec) -> Spec:
        return in_shape(x, _addressed_shape(x, index))

    def run(self, x: Array, index: Array, out_spec: Spec) -> Array:
        return _read_parts(x, index).reshape(out_spec.shape)

    def backward(self, x_spec: Spec, index: Array, d_out: Array) -> Array:
        return _summed_parts(x_spec.shape, index, d_out)


class scatter_nd_add(Op):
    """X, with Updates added at the parts that `gather_nd` would read."""

    inputs = {"X": tensors, "Index": ints, "Updates": tensors}

    def infer(self, x: Spec, index: Spec, updates: Spec) -> Spec:
        same_dtype(x, updates)
        shape = _addressed_shape(x, index)
        need(shapes_fit(updates.shape, shape), f"Updates must have the shape {list(shape)}")
        return x

    def run(self, x: Array, index: Array, updates: Array) -> Array:
        return x + _summed_parts(x.shape, index, updates)

    def grad_x(self, d_out: Value) -> Value:
        return d_out

    def grad_updates(self, index: Value, d_out: Value) -> Value:
        return apply("gather_nd", X=d_out, Index=index)


class index_sample(Indexed):
    """`Out[i, j] = X[i, Index[i, j]]`."""

    def infer(self, x: Spec, index: Spec) -> Spec:
        need(x.ndim == index.ndim == 2, "X and Index must be matrices")
        need(fits(x.shape[0], index.shape[0]), "Index must have a row for each row of X")
        return x.replace(index.shape)

    def run(self, x: Array, index: Array) -> Array:
        return np.take_along_axis(x, in_range(index, x.shape[1]), 1)

    def backward(self, x_spec: Spec, index: Array, d_out: Array) -> Array:
        return summed_in_rows(x_spec.shape, index, d_out)


def summed_in_rows(shape: tuple[int, ...], columns: Array, values: Array) -> Array:
    """A matrix of zeros, with `values[i, j]` added at `[i, columns[i, j]]`."""
    places = columns + np.arange(shape[0])[:, None] * shape[1]
    return summed_rows(places.ravel(), values.ravel(), size(shape)).reshape(shape)


class scatter(Op):
    """X with the rows Ids replaced: by the last update of each, or without `overwrite` the sum."""

    inputs = {"X": tensors, "Ids": ints, "Updates": tensors}
    linear = "jointly"
    overwrite: bool = True

    def infer(self, x: Spec, ids: Spec, updates: Spec) -> Spec:
        same_dtype(x, updates)
        shape = [_index_count(ids, "Ids"), *x.shape[1:]]
        need(shapes_fit(updates.shape, shape), f"Updates must have the shape {shape}")
        return x.replace(lod=())

    def run(self, x: Array, ids: Array, updates: Array) -> Array:
        out, rows = x.copy(), in_range(ids.ravel(), len(x), "Ids")
        if self.overwrite:
            out[rows] = updates
        else:
            merged = SparseRows(rows, updates, len(x)).merged()
            out[merged.rows] = merged.values
        return out

    def backward(self, ids: Array, d_out: Array) -> tuple[Array, Array]:
        rows = ids.ravel()
        d_x, d_updates = d_out.copy(), d_out[rows]
        d_x[rows] = 0
        if self.overwrite:
            last, order = np.empty(len(d_out), np.int64, like=d_out), np.arange(len(rows))
            last[rows] = order
            d_updates[last[rows] != order] = 0
        return d_x, d_updates


class multiplex(Op):
    """Row i comes from the input `X[Ids[i]]`."""

    inputs = {"Ids": ints, "X": many(tensors)}
    linear = "jointly"

    def infer(self, ids: Spec, x: list[Spec]) -> Spec:
        same_dtype(*x)
        shape = common_shape([each.shape for each in x])
        need(fits(_index_count(ids, "Ids"), shape[0]), f"Ids must have {shape[0]} rows")
        return x[0].replace(shape, lod=())

    def run(self, ids: Array, x: list[Array]) -> Array:
        return np.stack(x)[in_range(ids.ravel(), len(x), "Ids"), np.arange(len(ids))]

    def backward(self, ids: Array, x_spec: list[Spec], d_out: Array) -> list[Array]:
        stacked = np.zeros_like(d_out, shape=(len(x_spec), *d_out.shape))
        stacked[ids.ravel(), np.arange(len(ids))] = d_out
        return list(stacked)


class where(Op):
    """X where Condition holds, and Y elsewhere."""

    inputs = {"Condition": bools, "X": tensors, "Y": tensors}
    linear = "jointly"

    def infer(self, condition: Spec, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        common_shape([condition.shape, x.shape, y.shape])
        return x

    def run(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def backward(self, condition: Array, d_out: Array) -> tuple[Array, Array]:
        return np.where(condition, d_out, 0), np.where(condition, 0, d_out)

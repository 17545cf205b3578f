"""Diagonal and triangular matrices."""

import numpy as np

from refluid.ir import Long
from refluid.ops import Op, Value, apply, axis_of, need, tensors
from refluid.values import Array, Spec


class eye(Op):
    """Square if `num_columns` is -1."""

    inputs = {}
    num_rows: Long
    num_columns: Long = Long(-1)
    dtype: np.dtype = np.dtype("float32")

    def infer(self) -> Spec:
        shape = self.num_rows, self.num_rows if self.num_columns == -1 else self.num_columns
        need(min(shape) >= 0, f"the shape {list(shape)} has a negative size")
        return Spec(tuple(map(int, shape)), self.dtype)

    def run(self, out_spec: Spec) -> Array:
        rows, columns = out_spec.shape
        return np.eye(rows, columns, dtype=self.dtype)


class diag(Op):
    inputs = {"Diagonal": tensors}
    linear = "jointly"

    def infer(self, diagonal: Spec) -> Spec:
        need(diagonal.ndim == 1, "Diagonal must be a vector")
        return diagonal.replace(diagonal.shape * 2, lod=())

    def run(self, diagonal: Array) -> Array:
        return np.diag(diagonal)

    def backward(self, d_out: Array) -> Array:
        return d_out.diagonal().copy()


class diag_embed(Op):
    """The last axis of Input becomes the diagonal `offset` of the axes `dim1` and `dim2`."""

    inputs = {"Input": tensors}
    linear = "jointly"
    offset: int = 0
    dim1: int = -2
    dim2: int = -1

    def infer(self, input: Spec) -> Spec:
        *shape, length = input.shape
        axes = {axis_of(axis, input.ndim + 1) for axis in (self.dim1, self.dim2)}
        need(len(axes) == 2, f"dim1 ({self.dim1}) and dim2 ({self.dim2}) must be different axes")
        for axis in sorted(axes):
            shape.insert(axis, -1 if length < 0 else length + abs(self.offset))
        return input.replace(shape, lod=())

    def run(self, input: Array, out_spec: Spec) -> Array:
        out, steps = np.zeros_like(input, shape=out_spec.shape), np.arange(input.shape[-1])
        matrices = np.moveaxis(out, (self.dim1, self.dim2), (-2, -1))
        matrices[..., steps - min(self.offset, 0), steps + max(self.offset, 0)] = input
        return out

    def backward(self, d_out: Array) -> Array:
        return d_out.diagonal(self.offset, self.dim1, self.dim2).copy()


class tril_triu(Op):
    """Keeps what is on and below a diagonal of the last two axes, or on and above it."""

    inputs = {"X": tensors}
    diagonal: int = 0
    lower: bool

    def infer(self, x: Spec) -> Spec:
        need(x.ndim >= 2, "X must have at least two axes")
        return x

    def run(self, x: Array) -> Array:
        return (np.tril if self.lower else np.triu)(x, self.diagonal)

    def grad(self, d_out: Value) -> Value:
        return apply("tril_triu", X=d_out, **self.attrs)

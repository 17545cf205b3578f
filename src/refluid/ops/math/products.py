"""Products of vectors and matrices. Each is linear in its operands, so has every derivative."""

from typing import Any

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.ops import (
    Op,
    Value,
    apply,
    axis_of,
    fits,
    floats,
    need,
    numbers,
    same_dtype,
    shapes_fit,
    size,
)
from refluid.ops.math.broadcasting import Shape, broadcast_shape, sum_to
from refluid.values import Array, Spec


class ShapeError(EnforceNotMet, AssertionError, ValueError):
    """Shapes that do not fit. Fluid raises any of the base classes, depending on who notices."""


class matmul(Op):
    """`alpha X Y` over the last two axes; the others broadcast.

    A vector X is a row and a vector Y is a column, before they are transposed. With several heads,
    each multiplies its share of X's columns by its share of Y, and the results lie side by side.
    """

    inputs = {"X": floats, "Y": floats}
    linear = "separately"
    transpose_X: bool = False
    transpose_Y: bool = False
    alpha: float = 1.0
    head_number: int = 1
    multiply: Any = np.matmul  # the tuned kernel puts its own here
    always_broadcasts = False

    def pairs_up(self, x: Shape, y: Shape) -> bool:
        """Batches of unlike ranks but of as many matrices are matched in order, as in Fluid."""
        short, long = sorted((x[:-2], y[:-2]), key=len)
        if self.always_broadcasts or len(short) in (0, len(long)) or long[-len(short) :] == short:
            return False
        return size(short) == size(long)

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        *x_batch, rows, inner = _flipped((1,) * (2 - x.ndim) + x.shape, self.transpose_X)
        *y_batch, y_inner, columns = _flipped(y.shape + (1,) * (2 - y.ndim), self.transpose_Y)
        if (heads := self.head_number) != 1:
            shares = [inner] if fits(inner, y_inner) else [inner, columns]
            is_even = heads > 0 and all(n > 0 and n % heads == 0 for n in shares)
            need(is_even, f"{shares} columns do not divide among {heads} heads")
            if fits(inner, y_inner):
                columns *= heads
            else:
                inner //= heads
        if x_batch and y_batch and self.pairs_up(x.shape, y.shape):
            y_batch = x_batch
        if not fits(inner, y_inner):
            raise ShapeError(f"X has {inner} columns but Y has {y_inner} rows, as transposed")
        if not all(fits(a, b) or 1 in (a, b) for a, b in zip(x_batch[::-1], y_batch[::-1])):
            raise ShapeError(f"X is a batch of {x_batch} matrices but Y is one of {y_batch}")
        shape = list(x_batch or y_batch)
        if x_batch and y_batch and not shapes_fit(x_batch, y_batch):
            shape = list(broadcast_shape(tuple(x_batch), tuple(y_batch), -1))
        shape += [n for n, of in ((rows, x), (columns, y)) if n != 1 or of.ndim > 1]
        return x.replace(shape or [1], lod=x.lod if shape and fits(shape[0], x.shape[0]) else ())

    def matrices(self, x: Array, y: Array) -> tuple[Array, Array]:
        x, y = x[None] if x.ndim == 1 else x, y[:, None] if y.ndim == 1 else y
        if x.ndim != y.ndim > 2 and self.pairs_up(x.shape, y.shape):
            y = y.reshape(*x.shape[:-2], *y.shape[-2:])
        return x.mT if self.transpose_X else x, y.mT if self.transpose_Y else y

    def by_heads(self, a: Array, b: Array) -> Array:
        """Y is shared out by rows if it has as many as X has columns, and else by columns."""
        shares = np.split(b, self.head_number, -2 if a.shape[-1] == b.shape[-2] else -1)
        products = map(self.product, np.split(a, self.head_number, -1), shares)
        return np.concatenate(list(products), -1)

    def product(self, a: Array, b: Array) -> Array:
        """`alpha a b`. A batch times one matrix is a single product."""
        out = self.multiply(_folded(a) if b.ndim == 2 else a, b)
        if self.alpha != 1:
            out *= self.alpha
        return out.reshape(*a.shape[:-1], b.shape[1]) if b.ndim == 2 else out

    def run(self, x: Array, y: Array, out_spec: Spec) -> Array:
        product = self.product if self.head_number == 1 else self.by_heads
        return product(*self.matrices(x, y)).reshape(out_spec.shape)

    def backward(self, x: Array, y: Array, d_out: Array) -> tuple[Array | None, Array | None]:
        need(self.head_number == 1, "head_number is only for inference; put the heads in the batch")
        a, b = self.matrices(x, y)
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        d_out = d_out.reshape(*batch, a.shape[-2], b.shape[-1])
        d_x = d_y = None
        if "d_x" in self.wanted:
            d_x = self.adjoint(d_out, b.mT, a.shape, self.transpose_X).reshape(x.shape)
        if "d_y" in self.wanted:
            if b.ndim == 2:
                a, d_out = _folded(a), _folded(d_out)
            d_y = self.adjoint(a.mT, d_out, b.shape, self.transpose_Y).reshape(y.shape)
        return d_x, d_y

    def adjoint(self, left: Array, right: Array, shape: Shape, transposed: bool) -> Array:
        """The gradient `left right` of an operand, laid out as that was before its transpose."""
        product = self.product(right.mT, left.mT) if transposed else self.product(left, right)
        return sum_to(product, _flipped(shape, transposed), -1)


def _flipped(shape: Shape, transposed: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if transposed else shape


def _folded(x: Array) -> Array:
    return x.reshape(size(x.shape[:-1]), x.shape[-1])


class bmm(matmul):
    """`matmul` of two equal batches of matrices."""

    def infer(self, x: Spec, y: Spec) -> Spec:
        need(x.ndim == y.ndim == 3, "X and Y must each have rank 3")
        need(fits(x.shape[0], y.shape[0]), f"X has {x.shape[0]} matrices but Y has {y.shape[0]}")
        return super().infer(x, y)


class addmm(Op):
    """`Beta Input + Alpha X Y`, where Input broadcasts."""

    inputs = {"Input": floats, "X": floats, "Y": floats}
    Alpha: float = 1.0
    Beta: float = 1.0

    def infer(self, input: Spec, x: Spec, y: Spec) -> Spec:
        need(x.ndim == y.ndim == 2 >= input.ndim, "Input, X and Y must be matrices")
        same_dtype(input, x)
        shape = matmul().infer(x, y).shape
        fitting = shapes_fit(broadcast_shape(input.shape, shape, -1), shape)
        need(fitting, f"Input must broadcast to {list(shape)}")
        return input.replace(shape, lod=input.lod if fits(input.shape[0], shape[0]) else ())

    def run(self, input: Array, x: Array, y: Array) -> Array:
        return x @ y * self.Alpha + input * self.Beta

    def grad_input(self, input_spec: Value, d_out: Value) -> Value:
        return apply("sum_like", X=d_out, Like=input_spec) * self.Beta

    def grad_x(self, y: Value, d_out: Value) -> Value:
        return apply("matmul", X=d_out, Y=y, transpose_Y=True, alpha=self.Alpha)

    def grad_y(self, x: Value, d_out: Value) -> Value:
        return apply("matmul", X=x, Y=d_out, transpose_X=True, alpha=self.Alpha)


class OfEqualShapes(Op):
    inputs = {"X": numbers, "Y": numbers}

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        need(shapes_fit(x.shape, y.shape), "X and Y must have the same shape")
        return x.replace(lod=())


class dot(OfEqualShapes):
    """The inner product over the last axis."""

    def infer(self, x: Spec, y: Spec) -> Spec:
        return super().infer(x, y).replace([*x.shape[:-1], 1])

    def run(self, x: Array, y: Array) -> Array:
        return (x * y).sum(-1, x.dtype, keepdims=True)

    def grad(self, x: Value, y: Value, d_out: Value) -> tuple[Value, Value]:
        return y * d_out, x * d_out


class cross(OfEqualShapes):
    """The vector product along `dim`; by default, along the first axis of size 3."""

    FIRST_OF_THREE = 9
    dim: int = FIRST_OF_THREE

    def axis(self, shape: Shape) -> int:
        if self.dim != self.FIRST_OF_THREE:
            return axis_of(self.dim, len(shape))
        return shape.index(3) if 3 in shape else int(np.argmin(shape))

    def infer(self, x: Spec, y: Spec) -> Spec:
        need(fits(x.shape[self.axis(x.shape)], 3), "the axis of the vectors must have size 3")
        return super().infer(x, y)

    def run(self, x: Array, y: Array) -> Array:
        return np.ascontiguousarray(np.cross(x, y, axis=self.axis(x.shape)), like=x)

    def grad(self, x: Value, y: Value, d_out: Value) -> tuple[Value, ...]:
        return tuple(apply("cross", X=a, Y=b, dim=self.dim) for a, b in ((y, d_out), (d_out, x)))


class kron(Op):
    """The Kronecker product: a copy of Y for each element of X, times that element."""

    inputs = {"X": numbers, "Y": numbers}
    linear = "separately"

    def pairs(self, x: Shape, y: Shape) -> list[tuple[int, int]]:
        return list(zip((1,) * (len(y) - len(x)) + x, (1,) * (len(x) - len(y)) + y))

    def interleaved(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Views in which each axis of X is followed by that of Y."""
        pairs = self.pairs(x.shape, y.shape)
        x = x.reshape([n for a, _ in pairs for n in (a, 1)])
        return x, y.reshape([n for _, b in pairs for n in (1, b)])

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        return x.replace(map(size, self.pairs(x.shape, y.shape)), lod=())

    def run(self, x: Array, y: Array, out_spec: Spec) -> Array:
        return np.multiply(*self.interleaved(x, y)).reshape(out_spec.shape)

    def backward(self, x: Array, y: Array, d_out: Array) -> tuple[Array, Array]:
        a, b = self.interleaved(x, y)
        d_out = d_out.reshape(np.broadcast_shapes(a.shape, b.shape))
        d_a, d_b = sum_to(d_out * b, a.shape, -1), sum_to(d_out * a, b.shape, -1)
        return d_a.reshape(x.shape), d_b.reshape(y.shape)


class trace(Op):
    """The sum of the diagonal `offset` of the planes that `dim1` and `dim2` span."""

    inputs = {"Input": numbers}
    linear = "jointly"
    offset: int = 0
    dim1: int = -2
    dim2: int = -1

    def infer(self, input: Spec) -> Spec:
        rank = input.ndim
        axes = {dim % rank for dim in (self.dim1, self.dim2) if -rank <= dim < rank}
        if len(axes) != 2:
            raise ShapeError(f"dim1 {self.dim1} and dim2 {self.dim2} must be two of {rank} axes")
        shape = [size for axis, size in enumerate(input.shape) if axis not in axes]
        return input.replace(shape or [1], lod=())

    def run(self, input: Array) -> Array:
        diagonal = input.diagonal(self.offset, self.dim1, self.dim2)
        return np.atleast_1d(diagonal.sum(-1, input.dtype))

    def backward(self, input_spec: Spec, d_out: Array) -> Array:
        d_input = np.zeros_like(d_out, shape=input_spec.shape)
        planes = np.moveaxis(d_input, (self.dim1, self.dim2), (-2, -1))
        rows, columns = np.eye(planes.shape[-2], planes.shape[-1], self.offset).nonzero()
        planes[..., rows, columns] = d_out.reshape(*planes.shape[:-2], 1)
        return d_input

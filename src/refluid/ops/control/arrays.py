"""Tensor arrays: writing, reading, and turning them into tensors and back."""

import numpy as np

from refluid.formats.limits import MAX_ARRAY_LENGTH
from refluid.ir import EnforceNotMet, VarType
from refluid.ops import (
    Op,
    Value,
    anything,
    apply,
    arrays,
    axis_of,
    constant,
    ints,
    many,
    need,
    optional,
    size,
    tensors,
)
from refluid.ops.gradients import ABSENT
from refluid.values import UNKNOWN, Array, Level, PackedArray, Spec, Tensor, TensorArray, dense

COUNT = Spec((1,), np.dtype("int64"))


def array_of(element: Spec) -> Spec:
    """An array is declared by the spec of its entries."""
    return element._replace(kind=VarType.LOD_TENSOR_ARRAY)


def position(i: Array) -> int:
    if i.size != 1 or i.item() < 0:
        raise EnforceNotMet(f"the index must be one number, not below zero, but is {i.tolist()}")
    if i.item() >= MAX_ARRAY_LENGTH:
        raise EnforceNotMet(f"the index {i.item():,} is past the limit of {MAX_ARRAY_LENGTH:,}")
    return i.item()


def filled(array: TensorArray) -> list[Tensor]:
    """The entries of an array that must have no holes."""
    holes = array.length - len(array.entries())
    need(not holes, f"of the array's {array.length} entries, some were never written")
    return array.tolist()  # type: ignore[return-value]


class new_array(Op):
    """An empty array, with what is declared of its entries."""

    inputs, outputs = {}, {"Out": arrays}
    shape: list[int]
    dtype: np.dtype
    lod_level: int

    def infer(self) -> Spec:
        return array_of(Spec(tuple(self.shape), self.dtype, (UNKNOWN,) * self.lod_level))

    def run(self, out_spec: Spec) -> Tensor:
        return Tensor(TensorArray(), out_spec)


class write_to_array(Op):
    """The array with X as its entry I. It grows as needed."""

    inputs = {"X": tensors, "I": ints, "Array": optional(arrays)}
    outputs = {"Out": arrays}
    extends = {"Array": "Out"}
    views = True

    def infer(self, x: Spec) -> Spec:
        return array_of(x)

    def run(self, x_tensor: Tensor, i: Array, array: TensorArray) -> Tensor:
        return array.put(position(i), x_tensor).tensor()

    def grad_x(self, x_spec: Value, i: Value, d_out: Value) -> Value:
        return apply("or_zeros", X=apply("entry_or_absent", X=d_out, I=i), Like=x_spec)

    def grad_array(self, i: Value, d_out: Value) -> Value:
        return apply("without_entry", X=d_out, I=i)


class read_from_array(Op):
    """Entry I of an array."""

    inputs = {"X": arrays, "I": ints}
    views = True

    def infer(self, x: Spec) -> Spec:
        return x.replace()

    def run(self, x: TensorArray, i: Array) -> Tensor:
        if (entry := x.get(position(i))) is None:
            raise EnforceNotMet(f"entry {i.item()} of an array of {x.length} has not been written")
        return entry

    def grad(self, i: Value, d_out: Value) -> Value:
        return apply("only_entry", X=d_out, I=i)


class entry_or_absent(read_from_array):
    """Entry I of an array's gradient, which may have a hole there."""

    def run(self, x: TensorArray, i: Array) -> Tensor:
        return x.get(i.item()) or ABSENT


class only_entry(Op):
    """An array's gradient that is X at I, and zero elsewhere."""

    inputs, outputs = {"X": anything, "I": ints}, {"Out": arrays}
    views = True

    def infer(self, x: Spec) -> Spec:
        return array_of(x)

    def run(self, x_tensor: Tensor, i: Array) -> Tensor:
        return TensorArray().put(i.item(), None if x_tensor.data is None else x_tensor).tensor()

    grad = write_to_array.grad_x


class without_entry(Op):
    """An array's gradient with a hole at I."""

    inputs, outputs = {"X": arrays, "I": ints}, {"Out": arrays}
    views = True

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: TensorArray, i: Array) -> Tensor:
        return x.put(i.item(), None).tensor()

    grad = write_to_array.grad_array


class lod_array_length(Op):
    inputs, outputs = {"X": constant(arrays)}, {"Out": ints}

    def infer(self) -> Spec:
        return COUNT

    def run(self, x: TensorArray) -> Array:
        return np.array([x.length], np.int64)


class tensor_array_to_tensor(Op):
    """An array's entries concatenated or stacked, and each one's size along the axis."""

    inputs, outputs = {"X": arrays}, {"Out": tensors, "OutIndex": ints}
    axis: int = 0
    use_stack: bool = False

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        shape = list(x.shape)
        if shape:
            axis = axis_of(self.axis, x.ndim + self.use_stack)
            shape[axis : axis + (not self.use_stack)] = [-1]
        return x.replace(shape, lod=()), Spec((-1,), np.dtype("int32"))

    def run(self, x: TensorArray) -> tuple[Array, Array]:
        parts = [entry.data for entry in filled(x)]
        need(parts, "the array is empty")
        sizes = [part.shape[min(self.axis, part.ndim - 1)] for part in parts]
        joined = (np.stack if self.use_stack else np.concatenate)(parts, self.axis)
        return joined, np.array(sizes, np.int32)

    def backward(self, out_index: Array, d_out: Array) -> Tensor:
        if self.use_stack:
            parts = list(np.moveaxis(d_out, self.axis, 0))
        else:
            parts = np.split(d_out, out_index.cumsum()[:-1], self.axis)
        return TensorArray(dense(np.ascontiguousarray(part, like=part)) for part in parts).tensor()


class count_steps(Op):
    """The length along the first axis, which all of a `recurrent`'s inputs must share."""

    inputs, outputs = {"X": many(constant(tensors))}, {"Out": ints}

    def infer(self, x: list[Spec]) -> Spec:
        lengths = sorted({each.shape[0] for each in x} - {-1})
        need(len(lengths) <= 1, f"the step inputs must be equally long, but have {lengths} steps")
        return COUNT

    def run(self, x_spec: list[Spec]) -> Array:
        return np.array(x_spec[0].shape[:1], np.int64)


class split_steps(Op):
    """An array of a tensor's slices along the first axis."""

    inputs, outputs = {"X": tensors}, {"Out": arrays}
    views = True

    def infer(self, x: Spec) -> Spec:
        return array_of(x.replace(x.shape[1:] or [1], lod=()))

    def run(self, x: Array, out_spec: Spec) -> Tensor:
        spec = out_spec.replace()
        rows = Level(np.arange(len(x) + 1) * spec.shape[0])
        return PackedArray(x.reshape(rows.total, *spec.shape[1:]), rows, spec).tensor()

    def grad(self, x_spec: Value, d_out: Value) -> Value:
        return apply("join_steps", X=d_out, Like=x_spec)


class join_steps(Op):
    """An array's entries stacked. For a gradient, Like gives the shape and holes are zeros.

    `shape` and `dtype` are as declared, and serve if there are no entries to tell.
    """

    inputs = {"X": arrays, "Like": optional(constant(tensors))}
    views = True
    shape: list[int] = []
    dtype: np.dtype = np.dtype("float32")

    def infer(self, like: Spec | None) -> Spec:
        return like or Spec((-1,), self.dtype)

    def run(self, x: TensorArray, like_spec: Spec | None) -> Array:
        if isinstance(x, PackedArray) and (rows := x.whole) is not None:
            shape = like_spec.shape if like_spec else (x.length, *x.first.shape)
            if shape[0] == x.length > 0 and (x.rows.lengths == x.first.shape[0]).all():
                return rows.reshape(shape)
        if like_spec:
            shape = like_spec.shape[0], size(like_spec.shape[1:])
            out = np.zeros(shape, like_spec.dtype, like=x.any_array())
            for index, entry in x.entries().items():
                out[index] = 0 if entry.data is None else entry.data.reshape(-1)
            return out.reshape(like_spec.shape)
        if not x.length:
            return np.zeros([0, *(max(size, 0) for size in self.shape[1:])], self.dtype)
        return np.array([entry.data for entry in filled(x)], like=x.any_array())

    def grad(self, d_out: Value) -> Value:
        return apply("split_steps", X=d_out)


class join_rows(Op):
    """All of an array's entries as rows, each shaped like the axes `start:end` of Like."""

    inputs = {"X": constant(arrays), "Like": constant(tensors)}
    views = True
    start: int
    end: int

    def infer(self, like: Spec) -> Spec:
        return like.replace([-1, *like.shape[self.start : self.end]], lod=())

    def run(self, x: TensorArray, out_spec: Spec) -> Array:
        if not x.length:
            return np.zeros([0, *out_spec.shape[1:]], out_spec.dtype)
        if isinstance(x, PackedArray) and x.data is not None and not x.nested:
            return x.data.reshape(out_spec.shape)
        return np.concatenate([entry.data for entry in filled(x)]).reshape(out_spec.shape)

"""What the planner puts around a loop that scans arrays."""

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.ops import Op, Value, anything, arrays, constant, floats, ints, maybe_unset, tensors
from refluid.ops.control.arrays import COUNT, array_of, position
from refluid.ops.recurrent.gru import gru_unit
from refluid.values import Array, Level, PackedArray, Spec, Tensor, TensorArray


def _count(steps: Array) -> int:
    return position(np.maximum(steps, 1) - 1) + (steps.item() > 0)


class StepNumbers(PackedArray):
    """An array whose entry t holds t."""

    __slots__ = ()


class step_numbers(Op):
    inputs, outputs = {"Steps": ints}, {"Out": arrays}

    def infer(self) -> Spec:
        return array_of(COUNT)

    def run(self, steps: Array) -> Tensor:
        count = _count(steps)
        numbers = np.arange(count, dtype=np.int64, like=steps)
        return StepNumbers(numbers, Level(np.arange(count + 1)), COUNT).tensor()


class first_entries(Op):
    """X, which must have an entry for each step."""

    inputs, outputs = {"X": arrays, "Steps": ints}, {"Out": arrays}
    views = True

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: TensorArray, steps: Array) -> Tensor:
        start = x.length if isinstance(x, PackedArray) else 0
        for index in range(start, _count(steps)):
            if x.get(index) is None:
                raise EnforceNotMet(f"entry {index} of an array of {x.length} has not been written")
        return x.tensor()

    def grad(self, d_out: Value) -> Value:
        return d_out


class with_entries(Op):
    """Array, in which X's entry for each step is written, from the index `first` on."""

    inputs, outputs = {"X": arrays, "Array": arrays, "Steps": ints}, {"Out": arrays}
    views, linear = True, "jointly"
    first: int = 0

    def infer(self, array: Spec) -> Spec:
        return array

    def run(self, x: TensorArray, array_tensor: Tensor, steps: Array) -> Tensor:
        array, count = array_tensor.data, _count(steps)
        if count and x.length == count and not (self.first or array.length):
            return x.tensor()
        for index in range(count):
            array = array.put(self.first + index, x.get(index))
        return array.tensor() if count else array_tensor

    def backward(self, steps: Array, d_out: TensorArray) -> tuple[Tensor, Tensor]:
        written = range(self.first, self.first + _count(steps))
        if not self.first and d_out.length <= len(written):
            return d_out.tensor(), TensorArray().tensor()
        entries = d_out.tolist()
        others = [None if index in written else entry for index, entry in enumerate(entries)]
        return TensorArray(entries[written.start : written.stop]).tensor(), TensorArray(
            others
        ).tensor()


class shape_only(Op):
    """X's spec without its data, for a backward pass that needs no more."""

    inputs, outputs = {"X": constant(maybe_unset(anything))}, {"Out": anything}

    def infer(self, x: Spec | None) -> Spec | None:
        return x

    def run(self, x_spec: Spec | None) -> Tensor | None:
        return x_spec and Tensor(None, x_spec)


class pad_rows(Op):
    """X followed by zeros, in the shape of Like. X may be an absent gradient."""

    inputs = {"X": constant(anything), "Like": constant(tensors)}
    views = True

    def infer(self, like: Spec) -> Spec:
        return like

    def run(self, x: Array | None, like_spec: Spec) -> Array:
        if x is None:
            return np.zeros(like_spec.shape, like_spec.dtype)
        return padded(x, like_spec.shape[0])


def padded(rows: Array, count: int) -> Array:
    """Some rows, and then zeros up to `count` rows."""
    if len(rows) == count:
        return rows
    whole = np.empty_like(rows, shape=(count, *rows.shape[1:]))
    whole[: len(rows)], whole[len(rows) :] = rows, 0
    return whole


class gru_weight_gradient(Op):
    """That of `gru_unit`, from the rows of all steps at once."""

    inputs = {"Gate": floats, "HiddenPrev": floats, "DInput": floats}
    differentiable = False

    def infer(self, hidden_prev: Spec) -> Spec:
        return hidden_prev.replace([hidden_prev.shape[1], 3 * hidden_prev.shape[1]], lod=())

    def run(self, gate: Array, hidden_prev: Array, d_input: Array) -> Array:
        return gru_unit().weight_gradient(gate, hidden_prev, d_input)

"""Tensors that hold one value."""

import numpy as np

from refluid.ir import Longs
from refluid.ops import Op, constant, many, need, stands_for, tensors
from refluid.values import Array, Spec


class fill_constant(Op):
    """`str_value`, if given, is the value with all its digits."""

    inputs = {
        "ValueTensor": stands_for("value"),
        "ShapeTensor": stands_for("shape"),
        "ShapeTensorList": many(stands_for("shape")),
    }
    shape: Longs = Longs()
    dtype: np.dtype = np.dtype("float32")
    value: float = 0.0
    str_value: str = ""

    def infer(self) -> Spec:
        return Spec(tuple(self.shape), self.dtype)

    def run(self, value_tensor: Array | None) -> Array:
        need(min(self.shape, default=0) >= 0, f"the shape {self.shape} has a negative size")
        value = self.value
        if self.str_value and value_tensor is None:
            value = (
                int(self.str_value)
                if self.str_value.lstrip("-").isdigit()
                else float(self.str_value)
            )
        return np.full(self.shape or 1, np.array(value).astype(self.dtype))


class fill_any_like(Op):
    """X's shape and LoD, and its dtype unless another is given."""

    inputs = {"X": constant(tensors)}
    value: float = 0.0
    dtype: np.dtype | None = None

    def infer(self, x: Spec) -> Spec:
        return x.but(dtype=self.dtype)

    def run(self, out_spec: Spec) -> Array:
        return np.full(out_spec.shape, self.value, out_spec.dtype)


class fill_zeros_like(Op):
    inputs = {"X": constant(tensors)}

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x_spec: Spec) -> Array:
        return np.zeros(x_spec.shape, x_spec.dtype)

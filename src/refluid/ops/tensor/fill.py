"""Tensors made from attributes alone, or from the shape of another."""

from typing import Any

import numpy as np

from refluid.ir import Longs
from refluid.ops import Op, axis_of, constant, many, need, size, stands_for, tensors
from refluid.values import Array, Spec
from refluid.values.device import on_host


class Source(Op):
    """Makes a tensor of a given shape and dtype."""

    inputs = {"ShapeTensor": stands_for("shape"), "ShapeTensorList": many(stands_for("shape"))}
    shape: Longs = Longs()
    dtype: np.dtype = np.dtype("float32")

    def infer(self) -> Spec:
        return Spec(tuple(self.shape) or (1,), self.dtype)


class BatchSizeLike(Source):
    """Takes one size of the shape from Input. Comes first among an operator's bases."""

    inputs = {"Input": constant(tensors)}
    shape: list[int]  # type: ignore[assignment]
    input_dim_idx: int = 0
    output_dim_idx: int = 0

    def infer(self, input: Spec) -> Spec:  # type: ignore[override]
        shape, axis = list(self.shape), axis_of(self.input_dim_idx, input.ndim)
        shape[axis_of(self.output_dim_idx, len(shape))] = input.shape[axis]
        return Spec(tuple(shape), self.dtype)


def whole_shape(spec: Spec) -> tuple[int, ...]:
    """The shape of a tensor that is about to be made."""
    if min(spec.shape, default=0) < 0:
        need(False, f"the shape {list(spec.shape)} has a negative size")
    return spec.shape


class fill_constant(Source):
    """`str_value`, if given, is the value with all its digits."""

    inputs = {"ValueTensor": stands_for("value")} | Source.inputs
    value: float = 0.0
    str_value: str = ""

    def filled(self, spec: Spec, value: Any = None) -> Array:
        if value is None:
            exact = int if self.str_value.lstrip("-").isdigit() else float
            value = exact(self.str_value) if self.str_value else self.value
        out = np.empty(whole_shape(spec), self.dtype)
        out[...] = np.asarray(on_host(value))
        return out

    def run(self, value_tensor: Array | None, out_spec: Spec) -> Array:
        return self.filled(out_spec, value_tensor)


class fill_constant_batch_size_like(BatchSizeLike, fill_constant):
    """The batch size of an input with a LoD is its number of sequences."""

    def infer(self, input: Spec) -> Spec:  # type: ignore[override]
        if input.lod and self.input_dim_idx == 0:
            input = input.replace([input.lod[-1].count, *input.shape[1:]])
        return super().infer(input)

    def run(self, out_spec: Spec) -> Array:  # type: ignore[override]
        return self.filled(out_spec)


class fill_any_like(Op):
    """X's shape and LoD, and its dtype unless another is given."""

    inputs = {"X": constant(tensors)}
    pointwise = True
    value: float = 0.0
    dtype: np.dtype | None = None

    def infer(self, x: Spec) -> Spec:
        out = x.replace(dtype=self.dtype)
        if out.dtype.kind in "iu":
            limits = np.iinfo(out.dtype)
            need(limits.min <= self.value <= limits.max, f"{out.dtype} cannot hold {self.value}")
        return out

    def run(self, out_spec: Spec) -> Array:
        return np.full(out_spec.shape, self.value, out_spec.dtype)


class fill_zeros_like(Op):
    inputs = {"X": constant(tensors)}
    pointwise = True

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, out_spec: Spec) -> Array:
        return np.zeros(out_spec.shape, out_spec.dtype)


class fill_zeros_like2(fill_zeros_like):
    dtype: np.dtype = np.dtype("float32")

    def infer(self, x: Spec) -> Spec:
        return x.replace(dtype=self.dtype)


class Listed(Source):
    """A tensor whose elements are an attribute."""

    inputs = {}
    shape: list[int]  # type: ignore[assignment]

    def elements(self) -> Any:
        raise NotImplementedError

    def run(self, out_spec: Spec) -> Array:
        elements, count = np.array(self.elements(), self.dtype), size(out_spec.shape)
        need(
            len(elements) == count,
            f"the shape {self.shape} takes {count} values, not {len(elements)}",
        )
        return elements.reshape(out_spec.shape)


class fill(Listed):
    value: list[float]

    def elements(self) -> Any:
        return self.value


class assign_value(Listed):
    """Fluid's files have no float64 attribute, so `fp64_bits` holds such values as integers."""

    bool_values: list[int] = []
    fp32_values: list[float] = []
    int32_values: list[int] = []
    int64_values: Longs = Longs()
    fp64_bits: Longs = Longs()

    def elements(self) -> Any:
        if self.fp64_bits:
            return np.array(self.fp64_bits, np.int64).view(np.float64)
        return self.fp32_values or self.int32_values or self.int64_values or self.bool_values

    @staticmethod
    def attrs_for(array: Array) -> dict[str, Any]:
        """The attributes with which the operator gives this array."""
        fields = {"float64": "fp64_bits", "int64": "int64_values", "bool": "bool_values"}
        narrow = "fp32_values" if array.dtype.kind == "f" else "int32_values"
        field, flat = fields.get(array.dtype.name, narrow), array.ravel()
        values = flat.view(np.int64) if field == "fp64_bits" else flat
        return {"shape": list(array.shape), "dtype": array.dtype, field: values.tolist()}

"""Products, activations and other formulas."""

import math
from typing import Any

import numpy as np

from refluid.ops import Op, Slot, axis_of, floats, many, need, numbers, same_dtype, scratch
from refluid.ops.math import special
from refluid.ops.math.activations import swish
from refluid.ops.math.broadcasting import broadcast_shape
from refluid.ops.math.products import matmul
from refluid.values import Array, Spec


class matmul_v2(matmul):
    """NumPy's `matmul`: a vector is never transposed, and its axis is always dropped."""

    trans_x: bool = False
    trans_y: bool = False

    def upgrade_attrs(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return attrs | {"transpose_X": attrs.get("trans_x"), "transpose_Y": attrs.get("trans_y")}

    def for_ranks(self, x: Any, y: Any) -> matmul:
        flips = {"transpose_X": self.trans_x and x.ndim > 1}
        flips["transpose_Y"] = self.trans_y and y.ndim > 1
        members = {"multiply": self.multiply, "wanted": self.wanted, "always_broadcasts": True}
        return matmul(flips).replace(**members)

    def infer(self, x: Spec, y: Spec) -> Spec:
        return self.for_ranks(x, y).infer(x, y)

    def run(self, x: Array, y: Array, out_spec: Spec) -> Array:
        return self.for_ranks(x, y).run(x, y, out_spec)

    def backward(self, x: Array, y: Array, d_out: Array) -> tuple[Array | None, Array | None]:
        return self.for_ranks(x, y).backward(x, y, d_out)


class einsum(Op):
    inputs = {"Operands": many(floats)}
    outputs = {"Out": floats, "InnerCache": many(scratch), "XShape": many(scratch)}
    differentiable, views = False, True
    equation: str

    def infer(self, operands: list[Spec]) -> Spec:
        same_dtype(*operands)
        # NumPy knows the rank, and finds it at no cost from single elements.
        rank = np.einsum(self.equation, *(np.ones([1] * x.ndim) for x in operands)).ndim
        return Spec((-1,) * max(rank, 1), operands[0].dtype)

    def run(self, operands: list[Array]) -> Array:
        out = np.einsum(self.equation, *operands, optimize=True)
        return np.ascontiguousarray(out, like=operands[0])


swish.variant("silu")


class Function(Op):
    """A function of each element, for inference."""

    differentiable = False
    function: Any

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array) -> Array:
        return self.function(x)


for _name in "tan", "sinh", "cosh", "expm1", "log2", "log10", "trunc":
    Function.variant(_name, function=getattr(np, _name))


class celu(Function):
    alpha: float = 1.0

    def function(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.minimum(np.expm1(x / self.alpha) * self.alpha, 0)


class softplus_v2(Function):
    """Where `beta x` passes `threshold`, the result is x."""

    beta: float = 1.0
    threshold: float = 20.0

    def function(self, x: Array) -> Array:
        scaled = x * self.beta
        return np.where(scaled > self.threshold, x, special.softplus(scaled) / self.beta)


class Test(Function):
    inputs = {"X": numbers}

    def infer(self, x: Spec) -> Spec:
        return x.replace(dtype=bool)


for _name in "isnan", "isinf", "isfinite":
    Test.variant(f"{_name}_v2", function=getattr(np, _name))

_BITS = Slot("biu")
Function.variant("bitwise_not", inputs={"X": _BITS}, function=np.invert)


class Binary(Op):
    """A function of two elements, which broadcast as in NumPy."""

    inputs = {"X": numbers, "Y": numbers}
    differentiable = False
    function: Any

    def infer(self, x: Spec, y: Spec) -> Spec:
        same_dtype(x, y)
        return x.replace(broadcast_shape(x.shape, y.shape, -1), lod=())

    def run(self, x: Array, y: Array) -> Array:
        return self.function(x, y)


for _name in "bitwise_and", "bitwise_or", "bitwise_xor":
    Binary.variant(_name, inputs={"X": _BITS, "Y": _BITS}, function=getattr(np, _name))


class Division(Binary):
    """Rounds down, as Python does. Fluid's rounds towards zero."""

    def run(self, x: Array, y: Array) -> Array:
        need(y.dtype.kind == "f" or y.all(), "an integer is divided by zero")
        return self.function(x, y)


for _name in "floor_divide", "remainder":
    Division.variant(_name, function=getattr(np, _name))


def _log_sum_exp(x: Array, axes: tuple[int, ...]) -> Array:
    top = np.nan_to_num(x.max(axes, keepdims=True, initial=-math.inf), posinf=0, neginf=0)
    return top + np.log(np.exp(x - top).sum(axes, keepdims=True))


class log_softmax(Function):
    axis: int = -1

    def function(self, x: Array) -> Array:
        return x - _log_sum_exp(x, (axis_of(self.axis, x.ndim),))


class logsumexp(Op):
    differentiable = False
    axis: list[int] = []
    keepdim: bool = False
    reduce_all: bool = False

    def axes(self, ndim: int) -> tuple[int, ...]:
        every = self.reduce_all or not self.axis
        return tuple(range(ndim) if every else {axis_of(axis, ndim) for axis in self.axis})

    def infer(self, x: Spec) -> Spec:
        axes = self.axes(x.ndim)
        kept = [
            1 if i in axes else n for i, n in enumerate(x.shape) if self.keepdim or i not in axes
        ]
        return x.replace(kept or [1], lod=())

    def run(self, x: Array, out_spec: Spec) -> Array:
        return _log_sum_exp(x, self.axes(x.ndim)).reshape(out_spec.shape)

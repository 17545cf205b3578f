"""An elementwise operator and an activation in one."""

from typing import Any

import numpy as np

from refluid.ir.forking import cached_property
from refluid.ops import (
    Op,
    Value,
    apply,
    floats,
    lookup,
    need,
    same_dtype,
    scratch,
    shapes_fit,
    size,
)
from refluid.ops.backward import backward_of
from refluid.ops.math.broadcasting import broadcast_shape, line_up, sum_to
from refluid.values import Array, Spec

BINARY = ("elementwise_add", "elementwise_mul")
UNARY = ("scale", "relu", "tanh", "sigmoid")


class fused_elemwise_activation(Op):
    """`binary(X, unary(Y))` for the functors [binary, unary]; else `unary(binary(X, Y))`.

    The inner result is kept for the gradient if `save_intermediate_out` or not `recomputation`.
    """

    inputs = {"X": floats, "Y": floats}
    outputs = {"Out": floats, "IntermediateOut": scratch}
    views = pointwise = True
    functor_list: list[str]
    axis: int = -1
    scale: float = 0.0
    save_intermediate_out: bool = False
    recomputation: bool = True

    def upgrade_attrs(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if isinstance(functors := attrs.get("functor_list"), str):
            attrs["functor_list"] = [name.strip() for name in functors.split(",")]
        return attrs

    @property
    def functors(self) -> list[str]:
        return self.functor_list

    @property
    def keeps(self) -> bool:
        return self.save_intermediate_out or not self.recomputation

    @cached_property
    def unary_last(self) -> bool:
        return self.functors[0] in UNARY

    @cached_property
    def unary(self) -> Any:
        return lookup(self.functors[not self.unary_last])({"scale": self.scale})

    @cached_property
    def binary(self) -> Any:
        return lookup(self.functors[self.unary_last])({"axis": self.axis})

    def infer(self, x: Spec, y: Spec) -> tuple[Spec, Spec]:
        for name in self.functors:
            need(name in BINARY + UNARY, f"the functor {name!r} is none of {BINARY + UNARY}")
        need(
            sorted(name in UNARY for name in self.functors) == [False, True],
            f"functor_list {self.functor_list} must have one of {BINARY} and one of {UNARY}",
        )
        same_dtype(x, y)
        shape = broadcast_shape(x.shape, y.shape, self.axis)
        larger = [spec for spec in (x, y) if shapes_fit(spec.shape, shape)]
        need(larger, "one of X and Y must broadcast into the other")
        out = max(larger, key=lambda spec: size(spec.shape) % 2**63)  # unknown counts as largest
        return out, out if self.unary_last else y

    def run(self, x: Array, y: Array) -> tuple[Array, Array | None]:
        if self.unary_last:
            inner = self.binary.run(x, y)
            out = self.unary.run(inner)
        else:
            inner = self.unary.run(y)
            out = self.binary.run(x, inner)
        return out, inner if self.keeps else None

    def backward(
        self, x: Array, y: Array, out: Array, intermediate_out: Array | None, d_out: Array
    ) -> tuple[Array | None, Array | None]:
        if self.unary_last:
            d_out = self.through_unary(out, d_out)
        else:
            y = self.unary.run(y) if intermediate_out is None else intermediate_out

        def through_binary(operand: Array, other: Array) -> Array:
            is_product = self.binary.type == "elementwise_mul"
            spread = np.multiply(*line_up(d_out, other, self.axis)) if is_product else d_out
            return sum_to(spread, operand.shape, self.axis)

        d_x = through_binary(x, y) if "d_x" in self.wanted else None
        d_y = through_binary(y, x) if "d_y" in self.wanted else None
        return d_x, d_y if self.unary_last or d_y is None else self.through_unary(y, d_y)

    def through_unary(self, result: Array, gradient: Array) -> Array:
        """Each of the four has a derivative that its result alone gives."""
        if self.unary.type == "scale":
            return gradient * self.scale
        if self.unary.type == "relu":
            return gradient * (result > 0)
        return self.unary.backward(result, gradient)

    def grad(self, x: Value, y: Value, out: Value, d_out: Value) -> tuple[Value, Value]:
        unary, binary = self.unary, self.binary

        def through_unary(result: Value, gradient: Value) -> Value:
            return gradient * self.scale if unary.type == "scale" else unary.grad(result, gradient)

        def through_binary(operand: Value, other: Value) -> Value:
            is_product = binary.type == "elementwise_mul"
            spread = binary.combine(binary.type, d_out, other) if is_product else d_out
            return binary.summed(spread, operand)

        if self.unary_last:
            d_out = through_unary(out, d_out)
            return through_binary(x, y), through_binary(y, x)
        inner = apply(unary.type, X=y, **unary.attrs)
        return through_binary(x, inner), through_unary(inner, through_binary(y, x))


class fused_elemwise_activation_grad(backward_of(fused_elemwise_activation)):  # type: ignore[misc]
    """The backward kernel under Fluid's name, for programs that append it themselves."""

    inputs = backward_of(fused_elemwise_activation).inputs | {"Out": floats}

    @property
    def functors(self) -> list[str]:
        return [name.removesuffix("_grad") for name in self.functor_list]

    def infer(self, x: Spec, y: Spec, out: Spec, d_out: Spec) -> tuple[Spec, Spec]:
        shape = fused_elemwise_activation.infer(self, x, y)[0].shape
        same_dtype(x, out, d_out)
        fitting = shapes_fit(out.shape, shape) and shapes_fit(d_out.shape, shape)
        need(fitting, f"Out and Out@GRAD must be {list(shape)}")
        return x, y

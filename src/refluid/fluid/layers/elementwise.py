"""Arithmetic on two tensors, element by element."""

from collections.abc import Callable

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper

__all__ = ["elementwise_add", "elementwise_mul", "elementwise_sub"]


def _elementwise(op_type: str, formula: str) -> Callable[..., Variable]:
    def layer(
        x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Variable:
        helper = LayerHelper(op_type, act=act, name=name)
        return helper.append_activation(helper.apply(op_type, X=x, Y=y, axis=axis))

    layer.__name__ = layer.__qualname__ = op_type
    layer.__doc__ = f"`{formula}`. The operand of lower rank lines up with the other from `axis`."
    return layer


elementwise_add = _elementwise("elementwise_add", "x + y")
elementwise_sub = _elementwise("elementwise_sub", "x - y")
elementwise_mul = _elementwise("elementwise_mul", "x * y")

"""Fully connected layers."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.ops import apply, shapes

__all__ = ["fc", "mul"]


def mul(
    x: Variable,
    y: Variable,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    name: str | None = None,
) -> Variable:
    """The product of x and y, each flattened to a matrix after that many axes."""
    return apply(
        "mul", name, X=x, Y=y, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims
    )


def fc(
    input: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """`act(input W + b)`. Several inputs get a weight each, and their products are added."""
    layer = LayerHelper("fc", **locals())
    dtype, products = layer.input_dtype(), []
    for x, attr in layer.iter_inputs_and_params():
        leading = len(x.shape) - 1 if num_flatten_dims == -1 else num_flatten_dims
        weight = layer.create_parameter(attr, [shapes.size(x.shape[leading:]), size], dtype)
        products.append(layer.apply("mul", X=x, Y=weight, x_num_col_dims=leading))
    total = products[0] if len(products) == 1 else layer.apply("sum", X=products)
    return layer.append_activation(layer.append_bias_op(total, leading))

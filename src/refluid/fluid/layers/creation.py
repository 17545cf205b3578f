"""Making tensors and variables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from refluid.fluid.framework import Variable, default_main_program, in_dygraph_mode
from refluid.fluid.initializer import Constant, Initializer
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.param_attr import ParamAttr
from refluid.ir import to_dtype
from refluid.ops import apply
from refluid.ops.attributes import scalar
from refluid.ops.tensor.fill import assign_value

__all__ = [
    "assign",
    "cast",
    "create_global_var",
    "create_parameter",
    "create_tensor",
    "fill_constant",
    "fill_constant_batch_size_like",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

Shape = Sequence[int | Variable] | Variable


def frozen(variable: Variable, stop_gradient: bool = True) -> Variable:
    """The variable, marked to pass no gradient."""
    variable.stop_gradient = stop_gradient
    return variable


def freeze_variables(*arguments: Any) -> None:
    """Fluid stops every gradient of a variable that was given in place of a number."""
    for argument in arguments:
        if isinstance(argument, Variable):
            argument.stop_gradient = True


def named(name: str | None) -> Variable | None:
    """An output with exactly this name, for the few layers whose `name` is more than a stem."""
    return None if name is None else default_main_program().current_block().create_var(name=name)


def create_tensor(dtype: Any, name: str | None = None, persistable: bool = False) -> Variable:
    """A variable that holds nothing until an operator writes it."""
    layer = LayerHelper("create_tensor", name=name)
    return layer.create_variable(name=layer.name, dtype=dtype, persistable=persistable)


def create_parameter(
    shape: Sequence[int],
    dtype: Any,
    name: str | None = None,
    attr: ParamAttr | None = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Variable:
    """A trainable variable. `name` counts only without `attr`."""
    layer = LayerHelper("create_parameter", name=name)
    attr = ParamAttr(name=name) if attr is None else attr
    return layer.create_parameter(attr, shape, dtype, is_bias, default_initializer)


def create_global_var(
    shape: Sequence[int],
    value: float,
    dtype: Any,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Variable:
    """A variable of the global block, which the startup program fills with `value`."""
    layer = LayerHelper("global_var", name=name)
    variable = layer.create_global_variable(
        dtype=dtype, shape=shape, persistable=persistable, name=name, stop_gradient=True
    )
    layer.set_variable_initializer(variable, Constant(float(scalar(value))))
    return variable


def assign(input: Variable | np.ndarray, output: Variable | None = None) -> Variable:
    """The value of a variable or an array, in `output` or else in a variable of its own."""
    layer = LayerHelper("assign")
    if isinstance(input, np.ndarray):
        return layer.apply("assign_value", out=output, **assign_value.attrs_for(input))
    return layer.apply("assign", out=output, X=input)


def cast(x: Variable, dtype: Any) -> Variable:
    """x in another dtype."""
    return apply("cast", X=x, in_dtype=getattr(x, "dtype", None), out_dtype=dtype)


def _constant(value: Any, dtype: Any) -> dict[str, Any]:
    if isinstance(value, Variable):
        return {"dtype": dtype, "value": value}
    value = scalar(value)
    exact = int(value) if to_dtype(dtype).kind in "iu" else float(value)
    return {"dtype": dtype, "value": float(value), "str_value": str(exact)}


def fill_constant(
    shape: Shape,
    dtype: Any,
    value: float | Variable,
    force_cpu: bool = False,
    out: Variable | None = None,
) -> Variable:
    """A tensor with one value everywhere."""
    if out is not None and in_dygraph_mode():
        dtype = out.dtype
    return frozen(apply("fill_constant", out=out, shape=shape, **_constant(value, dtype)))


def fill_constant_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: Any,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Variable:
    """`fill_constant`, with one size taken from `input`: its sequences, if it has a LoD."""
    axes = {"input_dim_idx": input_dim_idx, "output_dim_idx": output_dim_idx}
    attrs: dict[str, Any] = _constant(value, dtype) | axes
    return frozen(apply("fill_constant_batch_size_like", Input=input, shape=shape, **attrs))


def zeros(shape: Shape, dtype: Any, force_cpu: bool = False) -> Variable:
    """A tensor of zeros."""
    return fill_constant(shape, dtype, 0.0)


def ones(shape: Shape, dtype: Any, force_cpu: bool = False) -> Variable:
    """A tensor of ones."""
    return fill_constant(shape, dtype, 1.0)


def full(
    shape: Shape,
    fill_value: float | Variable,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """A tensor with one value everywhere, of float32 unless told otherwise."""
    attrs = _constant(fill_value, "float32" if dtype is None else dtype)
    filled = LayerHelper("full", name=name).apply("fill_constant", out=out, shape=shape, **attrs)
    return frozen(filled, stop_gradient)


def full_like(
    input: Variable,
    fill_value: float,
    out: Variable | None = None,
    dtype: Any = None,
    device: str | None = None,
    stop_gradient: bool = True,
    name: str | None = None,
) -> Variable:
    """One value everywhere, in the shape of `input` and by default its dtype."""
    layer = LayerHelper("full_like", name=name)
    filled = layer.apply("fill_any_like", out=out, X=input, value=fill_value, dtype=dtype)
    return frozen(filled, stop_gradient)


def zeros_like(x: Variable, out: Variable | None = None) -> Variable:
    """Zeros with the shape, dtype and LoD of x."""
    return frozen(LayerHelper("zeros_like").apply("fill_zeros_like", out=out, X=x))


def ones_like(x: Variable, out: Variable | None = None) -> Variable:
    """Ones with the shape, dtype and LoD of x."""
    return LayerHelper("ones_like").apply("fill_any_like", out=out, X=x, value=1.0)


def as_tensors(numbers: Iterable[float | Variable], dtype: Any = "int32") -> list[Variable]:
    """Each number as a tensor of one element. Variables stay as they are."""
    return [n if isinstance(n, Variable) else fill_constant([1], dtype, n) for n in numbers]

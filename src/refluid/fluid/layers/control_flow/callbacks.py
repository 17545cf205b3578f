"""Layers that reach out of the program."""

from collections.abc import Callable
from typing import Any

from refluid.fluid.framework import Variable, as_list
from refluid.fluid.layer_helper import LayerHelper
from refluid.ops import apply
from refluid.ops.control.callbacks import register


def Print(
    input: Variable,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Variable:
    """The input, printed as it passes: "forward", its gradient ("backward"), or "both"."""
    attrs = locals() | {"print_phase": print_phase.upper()}
    if not isinstance(attrs.pop("input"), Variable):
        raise TypeError(f"Print takes a Variable, not a {type(input).__name__}")
    layer = LayerHelper(f"print_{input.name}")
    return layer.apply("print", In=input, tensor_name=input.name, **attrs)


def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Compute `out`, variables that the caller has declared, by a Python function of `x`.

    `backward_func` gets x, out and out's gradients, less any to skip, and returns x's gradients.
    """
    inputs, outputs = as_list(x), as_list(out)
    functions = [func] if backward_func is None else [func, backward_func]
    if not all(map(callable, functions)):
        raise TypeError("func and backward_func must be functions")
    names = [getattr(variable, "name", None) for variable in inputs + outputs]
    skipped = {variable.name for variable in as_list(skip_vars_in_backward_input)}
    if not skipped <= set(names):
        raise ValueError(f"{sorted(skipped - set(names))} to skip are in neither x nor out")
    attrs: dict[str, Any] = {}
    for phase, function in zip(("forward", "backward"), functions):
        attrs[f"{phase}_callable_id"], attrs[f"{phase}_fingerprint"] = register(function)
    apply(
        "py_func",
        X=inputs,
        out={"Out": outputs},
        **attrs,
        skipped=[i for i, name in enumerate(names) if name in skipped],
    )
    return out

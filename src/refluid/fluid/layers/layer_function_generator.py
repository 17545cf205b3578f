"""Making layers and their docstrings from operators' definitions."""

import functools
import string
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.elementwise import Layer, named
from refluid.ops import REGISTRY, apply, lookup
from refluid.ops.definition import argument_name

__all__ = ["autodoc", "deprecated", "generate_activation_fn", "generate_layer_fn", "templatedoc"]


def generate_layer_fn(op_type: str) -> Layer:
    """The layer of an operator with one result. It takes inputs in order, or in snake case."""
    op = lookup(op_type)
    results = [name for name, slot in op.outputs.items() if not slot.scratch]
    if len(results) != 1 or op.outputs[results[0]].many:
        raise ValueError(f"{op_type} has the outputs {results}, but a generated layer needs one")

    def layer(*args: Any, **kwargs: Any) -> Variable:
        helper, unnamed = LayerHelper(op_type, **kwargs), iter(args)
        inputs = {
            slot: kwargs[name] if (name := argument_name(slot)) in kwargs else next(unnamed, None)
            for slot in op.inputs
        }
        attrs = {name: kwargs[name] for name in op.converters if name in kwargs}
        out = {results[0]: kwargs.get(argument_name(results[0]))}
        return helper.append_activation(helper.apply(op_type, out=out, **inputs, **attrs))

    return named(layer, op_type, op.__doc__ or "")


def generate_activation_fn(op_type: str) -> Layer:
    """The layer of an operator with one input and no attributes."""

    def layer(x: Variable, name: str | None = None) -> Variable:
        return apply(op_type, name, X=x)

    return named(layer, op_type, lookup(op_type).__doc__ or "")


def deprecated(func_or_class: Callable[..., Any]) -> Callable[..., Any]:
    """Have each call warn."""

    @functools.wraps(func_or_class)
    def warning(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(f"{func_or_class.__name__} is deprecated", DeprecationWarning, stacklevel=2)
        return func_or_class(*args, **kwargs)

    return warning


def autodoc(comment: str = "") -> Callable[[Layer], Layer]:
    """Give a layer the docstring of the operator of its name, and then `comment`."""
    return lambda layer: named(layer, layer.__name__, _description(layer.__name__) + comment)


def templatedoc(op_type: str | None = None) -> Callable[[Layer], Layer]:
    """Fill `${comment}` in a layer's docstring from its operator. Other fields become empty."""

    def fill(layer: Layer) -> Layer:
        fields = defaultdict(str, comment=_description(op_type or layer.__name__))
        layer.__doc__ = string.Template(layer.__doc__ or "").safe_substitute(fields)
        return layer

    return fill


def _description(op_type: str) -> str:
    """Empty for an operator that refluid lacks, so that the module around the layer imports."""
    return (REGISTRY[op_type].__doc__ or "") if op_type in REGISTRY else ""

"""The ways from imperative code to a static program."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from refluid.fluid.dygraph.base import with_signature_of
from refluid.fluid.dygraph.dygraph_to_static import ProgramTranslator
from refluid.fluid.dygraph.traced_layer import TracedLayer
from refluid.fluid.framework import Variable, in_dygraph_mode
from refluid.fluid.layers.utils import flatten

__all__ = ["TracedLayer", "declarative", "dygraph_to_static_func"]


def extract_vars(inputs: Any) -> list[Variable]:
    """The variables among some nested arguments."""
    return [each for each in flatten(inputs) if isinstance(each, Variable)]


def declarative(func: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function take arrays, and have ProgramTranslator able to save its last call."""

    @wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        return ProgramTranslator().get_output(func, *args, **kwargs)

    return with_signature_of(func, call)


def dygraph_to_static_func(func: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function whose branches and loops depend on tensors be called in static mode too."""

    @wraps(func)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (func if in_dygraph_mode() else ProgramTranslator().get_func(func))(*args, **kwargs)

    return with_signature_of(func, call)

"""Operators that change parameters instead of computing the model, and the state they keep."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from refluid.fluid.framework import default_main_program, in_dygraph_mode, name_scope
from refluid.fluid.initializer import Constant
from refluid.fluid.layer_helper import LayerHelper

Pairs = list[tuple[Any, Any]]
"""Parameters, each with its gradient."""


@contextmanager
def updating(label: str, pair: Sequence[Any] = ()) -> Iterator[None]:
    """What is applied inside is left off the tape, or out of a program cloned for testing."""
    if in_dygraph_mode():
        from refluid.fluid.dygraph import no_grad

        with no_grad():
            yield
    else:
        with default_main_program()._optimized_guard(pair), name_scope(label):
            yield


def state_variable(
    name: str, value: float, dtype: Any = "float32", shape: Sequence[int] = (1,), **options: Any
) -> Any:
    """A persistable variable that starts out filled with one value."""
    helper = LayerHelper("global_var", name=name)
    variable = helper.create_global_variable(
        True, name=name, dtype=dtype, shape=shape, stop_gradient=True, **options
    )
    helper.set_variable_initializer(variable, Constant(value))
    return variable

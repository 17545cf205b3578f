"""Entering imperative mode, and making its variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.framework import Program, VarBase, Variable, in_dygraph_mode, program_guard
from refluid.ops.tracing import process_tracer, set_process_tracer
from refluid.runtime.eager import EagerTracer
from refluid.runtime.feeding import feed_value
from refluid.values import Place, Tensor


@contextmanager
def guard(place: Place | None = None) -> Iterator[None]:
    """Run operators as they are called, inside a `with` block."""
    old = process_tracer()
    with program_guard(Program(), Program()), unique_name.guard():
        set_process_tracer(EagerTracer(lambda: VarBase(unique_name.generate("tmp"))))
        try:
            yield
        finally:
            set_process_tracer(old)


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Any:
    """An array or LoDTensor as a variable. It shares the array unless `zero_copy` is False."""
    assert in_dygraph_mode(), "to_variable works only inside fluid.dygraph.guard()"
    if isinstance(value, Variable):
        return value
    variable = VarBase(name)
    data, spec, _ = feed_value(variable.name, value, None)
    variable.tensor = Tensor(np.array(data) if zero_copy is False else data, spec)
    return variable

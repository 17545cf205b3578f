"""Entering imperative mode, making its variables, and taking their gradients."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.dygraph.tracer import Tracer
from refluid.fluid.framework import (
    BlockTracer,
    ComplexVariable,
    Program,
    VarBase,
    Variable,
    in_dygraph_mode,
    program_guard,
)
from refluid.ir import need
from refluid.ops import tracing
from refluid.runtime.eager import Eager, EagerTracer
from refluid.runtime.tape import tape_gradients
from refluid.values import LoDTensor, Place, dense

_enabled = ExitStack()


@contextmanager
def using(tracer: tracing.Tracer) -> Iterator[None]:
    """Make a tracer the process's inside a `with` block, which decides the mode."""
    old = tracing.process_tracer()
    tracing.set_process_tracer(tracer)
    try:
        yield
    finally:
        tracing.set_process_tracer(old)


def switch_to_static_graph(func: Callable[..., Any]) -> Callable[..., Any]:
    """Have a function run in static mode, whichever mode it is called in."""
    return using(BlockTracer())(func)


@contextmanager
def guard(place: Place | None = None) -> Iterator[None]:
    """Run operators as they are called, inside a `with` block."""
    tracer = Tracer()
    if isinstance(place, Place):
        tracer.run_on(place)
    with program_guard(Program(), Program()), unique_name.guard(), using(tracer):
        yield


def enable_dygraph(place: Place | None = None) -> None:
    """Enter imperative mode until `disable_dygraph` is called."""
    if not in_dygraph_mode():
        _enabled.enter_context(guard(place))


def disable_dygraph() -> None:
    """Undo `enable_dygraph`."""
    _enabled.close()


def enabled() -> bool:
    """Whether this is imperative mode."""
    return in_dygraph_mode()


enable_imperative, disable_imperative = enable_dygraph, disable_dygraph


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Record no operators: inside a `with no_grad():` block, or in a function that it decorates."""
    context = _switch_tracer_mode_guard_(is_train=False)
    return context if func is None else with_signature_of(func, context(func))


def with_signature_of(func: Callable[..., Any], wrapper: Any) -> Any:
    """Show a function's parameters to `inspect.getfullargspec`, which ignores `__wrapped__`."""
    if inspect.isfunction(func):
        wrapper.__signature__ = inspect.signature(func)
    return wrapper


@contextmanager
def _switch_tracer_mode_guard_(is_train: bool = True) -> Iterator[None]:
    tracer = tracing.process_tracer()
    if not isinstance(tracer, EagerTracer):
        yield
        return
    recording, tracer.recording = tracer.recording, is_train
    try:
        yield
    finally:
        tracer.recording = recording


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Any:
    """An array or LoDTensor as a variable. It shares the array unless `zero_copy` is False."""
    if not isinstance(value, np.ndarray | LoDTensor):
        if isinstance(value, Variable | ComplexVariable):
            return value
        raise TypeError(f"to_variable takes an array, not a {type(value).__name__}; use np.array")
    assert in_dygraph_mode(), "to_variable works only inside fluid.dygraph.guard()"
    if isinstance(value, LoDTensor):
        return VarBase(value, name=name)
    if value.dtype.kind == "c":
        variable = ComplexVariable(VarBase(value.real), VarBase(value.imag))
        variable.name = name or unique_name.generate("_generated_var")
        return variable
    return VarBase(value, zero_copy=zero_copy is not False, name=name)


@dataclass
class BackwardStrategy:
    """Has no effect: gradients are always summed in one fixed order."""

    sort_sum_gradient: bool = False


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Any = None,
    backward_strategy: BackwardStrategy | None = None,
) -> list[VarBase | None]:
    """The gradient of the outputs' sum by each input. No variable's own gradient changes.

    `grad_outputs` weighs the outputs. With `create_graph`, the results can be differentiated.
    """
    assert in_dygraph_mode(), "grad works only in imperative mode; programs use fluid.gradients"
    assert only_inputs, "only_inputs=False is not supported; use backward() for every gradient"
    outputs, inputs = _variables(outputs, "outputs"), _variables(inputs, "inputs")
    assert outputs and inputs, "grad needs at least one output and one input"
    weights = _listed(grad_outputs) or [None] * len(outputs)
    assert len(weights) == len(outputs), f"{len(weights)} grad_outputs for {len(outputs)} outputs"
    _variables([weight for weight in weights if weight is not None], "grad_outputs")
    blocked = _variables(no_grad_vars, "no_grad_vars")
    for variable in inputs:
        need(
            not variable.stop_gradient,
            f"the input {variable.name!r} has stop_gradient=True; clear that before computing",
        )
    found = tape_gradients(
        [(output, _seed(output, weight)) for output, weight in zip(outputs, weights)],
        [variable.autograd for variable in inputs],
        [variable.autograd for variable in blocked],
        create_graph,
        create_graph if retain_graph is None else retain_graph,
    )
    for variable in inputs:
        need(
            allow_unused or variable.autograd in found,
            f"no output depends on the input {variable.name!r}; allow_unused=True gives None",
        )
    return [_as_variable(found.get(x.autograd), x._grad_name(), create_graph) for x in inputs]


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | set) else [given]


def _variables(given: Any, name: str) -> list[VarBase]:
    for each in _listed(given):
        assert isinstance(each, VarBase), f"{name} holds variables, not a {type(each).__name__}"
    return _listed(given)


def _seed(output: VarBase, weight: VarBase | None) -> Eager:
    spec = output.tensor.spec
    if weight is None:
        return Eager(dense(np.ones(spec.shape, spec.dtype), spec.lod))
    need(
        (weight.shape, weight.dtype) == (output.shape, output.dtype),
        f"the output {output.name!r} is {spec}, but its grad_outputs is {weight.tensor.spec}",
    )
    return weight


def _as_variable(gradient: Eager | None, name: str, create_graph: bool) -> VarBase | None:
    if gradient is None:
        return None
    variable = VarBase.holding(gradient.tensor, name)
    if create_graph and not gradient.autograd.stop_gradient:
        variable.autograd = gradient.autograd
    variable.stop_gradient = not create_graph
    return variable

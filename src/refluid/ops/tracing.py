"""`apply`: the one call through which layers and gradient rules use operators."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np

from refluid.ir import DtypeError
from refluid.ops.definition import Op
from refluid.ops.registry import lookup

Slots = dict[str, list[Any]]
_PLAIN = frozenset([bool, int, float, str])


class Operand:
    """Whatever a tracer passes between operators."""

    __slots__ = ()


class Tracer(Protocol):
    """What applying an operator means: append it to a block, run it, or add it to a plan."""

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        """Return a value for every output. Those in `out` are written instead of new ones."""


_process_tracer: list[Tracer] = []
_context_tracer: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


def current_tracer() -> Tracer:
    return _context_tracer.get() or _process_tracer[0]


def process_tracer() -> Tracer:
    return _process_tracer[0]


def set_process_tracer(tracer: Tracer) -> None:
    """Choose the tracer for every thread. Fluid's static and imperative modes are global."""
    _process_tracer[:] = [tracer]


@contextmanager
def tracing(tracer: Tracer) -> Iterator[None]:
    """Use a tracer in this thread only."""
    token = _context_tracer.set(tracer)
    try:
        yield
    finally:
        _context_tracer.reset(token)


def apply(op_type: str, /, name: Any = None, out: Any = None, **arguments: Any) -> Any:
    """Apply an operator to inputs and attributes, given by their names.

    Returns its outputs other than scratch: one alone, or a tuple. `name` is the stem of their
    names. `out` is an existing variable for the first output, or a dict of them by slot.
    """
    kind, outputs = _applied(op_type, name, out, arguments)
    main = []
    for slot, declared in kind.outputs.items():
        if not declared.scratch:
            main.append(outputs[slot] if declared.many else next(iter(outputs[slot]), None))
    return main[0] if len(main) == 1 else tuple(main)


def apply_all(
    op_type: str, /, name: Any = None, out: Any = None, **arguments: Any
) -> dict[str, Any]:
    """As `apply`, but returns every output by slot."""
    kind, outputs = _applied(op_type, name, out, arguments)
    return {
        slot: outputs[slot] if declared.many else next(iter(outputs[slot]), None)
        for slot, declared in kind.outputs.items()
    }


def _applied(op_type: str, name: Any, out: Any, arguments: Any) -> tuple[type[Op], Slots]:
    kind = lookup(op_type)
    slots, inputs, attrs = kind.inputs, {}, {}
    for key, value in arguments.items():
        if key in slots:
            if value is not None:
                inputs[key] = (
                    [value] if isinstance(value, Operand) else _operands(op_type, key, value)
                )
        elif key not in kind.converters and key not in kind._untyped:
            raise TypeError(f"{op_type} has no input or attribute named {key!r}")
        elif value is None:
            continue
        elif type(value) in _PLAIN or not _holds_operand(value):
            attrs[key] = value
        elif slot := _slot_for(kind, key, value):
            inputs[slot], attrs[key] = _deferred_attribute(kind, key, value)
        else:
            attrs[key] = _numbers(kind, key, value)
    if out is not None:
        out = out if isinstance(out, Mapping) else {next(iter(kind.outputs)): out}
        out = {slot: _operands(op_type, slot, v) for slot, v in out.items() if v is not None}
    return kind, current_tracer().trace(kind(attrs), inputs, out or {}, name)


def _operands(op_type: str, slot: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    for each in values:
        if not isinstance(each, Operand):
            raise DtypeError(f"{op_type}: {slot} must be a Variable, not {type(each).__name__}")
    return values


def _holds_operand(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return not _PLAIN.issuperset(map(type, value)) and any(
            isinstance(v, Operand) for v in value
        )
    return isinstance(value, Operand)


def _slot_for(kind: type[Op], key: str, value: Any) -> str | None:
    """The slot that takes an attribute as a variable, or as a list of them."""
    wanted = key, not isinstance(value, Operand)
    return next(
        (s for s, each in kind.inputs.items() if (each.attribute, each.many) == wanted), None
    )


def _numbers(kind: type[Op], key: str, value: Any) -> Any:
    """An attribute that no slot takes. Only imperative variables have numbers to read."""
    if isinstance(value, (list, tuple)):
        return [_numbers(kind, key, each) for each in value]
    if isinstance(value, Operand) and not hasattr(value, "__array__"):
        raise DtypeError(f"{kind.type}: {key} must be given as plain numbers, not as Variables")
    return np.asarray(value)


def _deferred_attribute(kind: type[Op], key: str, value: Any) -> tuple[list[Any], Any]:
    """For an attribute given as variables: those for its slot, and a placeholder."""
    if isinstance(value, Operand):
        is_list = isinstance(getattr(kind, key, None), list)
        count = max(getattr(value, "shape", None) or [0])
        return [value], [-1] * count if is_list else None
    elements = [
        each
        if isinstance(each, Operand)
        else apply("fill_constant", shape=[1], dtype="int32", value=each)
        for each in value
    ]
    return elements, [-1 if isinstance(each, Operand) else each for each in value]

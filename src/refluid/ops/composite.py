"""Operators that are defined as compositions of others.

A program shows one as a single operator. Graphs and imperative mode get its parts instead, so its
gradients, passes, tuned kernels and export are theirs.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from refluid.ir import need
from refluid.ops.definition import Op, arguments
from refluid.ops.inference import by_slot, infer
from refluid.ops.tracing import Slots, Tracer, apply, tracing
from refluid.ops.value import Value
from refluid.values import Spec


class Composite(Op):
    """It has `compose` in place of `run` and `grad`, and its `infer` follows from that.

    `compose` names inputs as `run` does and returns the outputs. Like a gradient rule, it applies
    other operators to values that have no shape to read.
    """

    compose: ClassVar[Callable[..., Any]]

    def expand(self, tracer: Tracer, inputs: Slots, out: Slots) -> Slots:
        """Trace the parts. A scratch output that they do not make stays unset."""
        for name, slot in self.inputs.items():
            need(slot.optional or inputs.get(name), f"{self.type}: the input {name} is not given")
        given = [
            values if self.inputs[argument.slot].many else next(iter(values), None)
            for argument in arguments(type(self), type(self).compose)
            for values in [inputs.get(argument.slot, [])]
        ]
        with tracing(tracer):
            made = by_slot(self, self.compose(*given))
            outputs = {s: [v for v in values if v is not None] for s, values in made.items()}
            for name, targets in out.items():
                for value, target in zip(outputs[name], targets):
                    apply("assign", X=value, out=target)
        return outputs | out

    def infer(self, *specs: Any) -> tuple[Any, ...]:
        inputs = {
            name: [_SpecOnly(spec) for spec in (given if slot.many else [given]) if spec]
            for (name, slot), given in zip(self.inputs.items(), specs)
        }
        found = {s: [v.spec for v in vs] for s, vs in self.expand(_Inference(), inputs, {}).items()}
        return tuple(
            found[name] if slot.many else next(iter(found[name]), None)
            for name, slot in self.outputs.items()
        )


class _SpecOnly(Value):
    def __init__(self, spec: Spec | None) -> None:
        self.spec = spec


class _Inference:
    """The tracer that applies only shape rules."""

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        specs = infer(op, {slot: [v.spec for v in values] for slot, values in inputs.items()})
        return {slot: [*map(_SpecOnly, given)] for slot, given in specs.items()}

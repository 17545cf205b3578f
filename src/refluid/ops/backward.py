"""The operator `<type>_backward`, derived from an operator's `backward` kernel."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any

from refluid.ops.definition import GRAD, Op, argument_name, arguments, per_operator
from refluid.ops.slots import constant, maybe_unset, optional


@per_operator
def backward_of(forward: type[Op]) -> Any:
    """It reads what the kernel names, and writes `X@GRAD` for each differentiable input X."""
    kernel = forward.backward  # type: ignore[attr-defined]
    named = {argument.slot: argument for argument in arguments(forward, kernel)}
    sources = [name for name, slot in forward.inputs.items() if slot.differentiable]
    inputs = dict(forward.inputs)
    for name, slot in forward.outputs.items():
        if name in named and name not in inputs:
            inputs[name] = optional(maybe_unset(constant(slot)))
        if name + GRAD in named:
            inputs[name + GRAD] = optional(slot) if named[name + GRAD].has_default else slot

    def infer(self: Op, *specs: Any) -> tuple[Any, ...]:
        return specs  # a gradient is shaped like its input

    def output_count(self: Op, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs.get(slot.removesuffix(GRAD), ()))

    infer.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter(argument_name(name), Parameter.POSITIONAL_ONLY) for name in ("self", *sources)]
    )
    members = {
        "inputs": inputs,
        "outputs": {s + GRAD: replace(forward.inputs[s], optional=False) for s in sources},
        "infer": infer,
        "run": kernel,
        "output_count": output_count,
        "backward_for": forward,
        "views": True,
        "updates": {},
        "extends": {},
        "effects": False,
        "random": False,
    }
    return type(f"{forward.type}_backward", (forward,), members)

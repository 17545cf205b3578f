"""Fusing what follows a convolution's bias: learned scalars, and `hard_swish`."""

from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.ops import apply
from refluid.ops.math.activations import hard_swish
from refluid.runtime.rewriting import Pattern, match, rewrite, stored_shape

# A bias alone is left as it is, for `fold_batch_norm` to find.
_BIASED = match("elementwise_add", "head", X="x", Y="terms")
_CHAIN = match("channel_chain", "head", X="x", Terms="terms")
_ARITHMETIC = "elementwise_add elementwise_mul"


def lengthen_chain(
    step: Any, head: Any, x: Symbol, terms: Any, scalar: Symbol | None = None
) -> Symbol | None:
    if head.type == "channel_chain":
        steps = head.steps
    elif head.axis == 1 and len(stored_shape(terms)) == 1 and terms.var.dtype.kind == "f":
        steps, terms = ["add"], [terms]
    else:
        return None
    if not (stored_shape(scalar) == (1,) if scalar else step.attrs == hard_swish().attrs):
        return None
    steps = [*steps, step.type.removeprefix("elementwise_")]
    return apply("channel_chain", X=x, Terms=[*terms, scalar] if scalar else terms, steps=steps)


def _steps_after(head: Pattern) -> list[Pattern]:
    return [
        match("hard_swish", "step", X=head),
        match(_ARITHMETIC, "step", X=head, Y="scalar"),
        match(_ARITHMETIC, "step", X="scalar", Y=head),
    ]


for _pattern in _steps_after(_BIASED) + _steps_after(_CHAIN):
    rewrite(_pattern)(lengthen_chain)

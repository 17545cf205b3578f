"""Formulas that are written once and read twice: as a gradient rule, and as its kernel.

Arithmetic and comparisons mean the same on Values and on arrays, and `call` makes other
operators do so too. A rule that uses nothing else is its own twin: `backward = grad`.
"""

from typing import Any

from refluid.ops import Op, Value, apply, bools, lookup, numbers
from refluid.values import Array, Spec

Term = Any
"""A Value in a gradient rule, an array in a kernel."""


def call(op_type: str, *operands: Term, **attrs: Any) -> Term:
    """An operator of one output, applied to Values or run on arrays."""
    kind = lookup(op_type)
    if isinstance(operands[0], Value):
        return apply(op_type, **dict(zip(kind.inputs, operands)), **attrs)
    return kind(attrs).run(*operands)


def only(x: Term, *conditions: Term) -> Term:
    """x where all the conditions hold, and zero elsewhere."""
    for condition in conditions:
        x = apply("masked", X=x, Mask=condition) if isinstance(x, Value) else x * condition
    return x


class masked(Op):
    """X where Mask is true, and zero elsewhere."""

    inputs = {"X": numbers, "Mask": bools}
    pointwise = True

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Array, mask: Array) -> Array:
        return x * mask

    def grad(self, mask: Value, d_out: Value) -> Value:
        return only(d_out, mask)

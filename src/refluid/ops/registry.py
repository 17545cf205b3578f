"""Operators by name, and who may take a name."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from refluid.ir import EnforceNotMet
from refluid.ops.reserved import RESERVED

if TYPE_CHECKING:
    from refluid.ops.definition import Op

REGISTRY: dict[str, type[Op]] = {}
BUILT_IN_TYPES: set[str] = set()  # also of those that were replaced, and that only passes make
UNREGISTERED: dict[str, str] = {}  # the name of a user's base class, by that name in snake case


class UnknownOperator(EnforceNotMet, ValueError, NotImplementedError):
    """A program names an operator that refluid does not have."""


def register(op: type[Op], replace: bool) -> None:
    """A user's operator replaces the user's earlier one freely, and a built-in on request."""
    name, earlier = op.type, REGISTRY.get(op.type)
    if op._built_in and earlier and not earlier._built_in and not op.backward_for:
        return  # its module was imported after the user's
    if not (op._built_in or replace or op.backward_for):
        remedy = f"write `class {op.__name__}(..., replace=True)`, or choose another name"
        if name in RESERVED:
            raise TypeError(f"{name} is a built-in operator. To replace it, {remedy}")
        if earlier and earlier._built_in:
            message = f"{name} is now a built-in operator, and yours replaces it; {remedy}"
            warnings.warn(message, stacklevel=3)
    REGISTRY[name] = op


def lookup(op_type: str) -> type[Op]:
    """The registered operator of this name."""
    if op_type not in REGISTRY:
        raise UnknownOperator(f"Operator {op_type!r} has not been registered: {_why_not(op_type)}")
    return REGISTRY[op_type]


def _why_not(asked: Any) -> str:
    name = getattr(asked, "__name__", asked)
    for lower, written in UNREGISTERED.items():
        if name in (lower, written, written.lower()):
            return (
                f"the class {written} is only a base for others, as its name does not start in "
                f"lower case; call it {lower.lstrip('_')}"
            )
    if isinstance(asked, type):
        return f"give its name, {name!r}, and not the class"
    return "refluid does not have it yet"

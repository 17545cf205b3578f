"""How the engine reads an operator that may be a user's.

Op gained `pointwise`, `inner_nodes` and `replace` after the first release, so in a user's class
they mean what the user likes. The engine reads the first two here, and calls `Op.replace(op)`.
"""

from typing import Any

from refluid.ops.definition import Op, per_operator
from refluid.ops.registry import BUILT_IN_TYPES


def is_built_in(op: Op) -> bool:
    return op._built_in


def is_pointwise(op: Op) -> bool:
    return op.pointwise if op._built_in else op._asked_to_fuse


def inner_nodes_of(op: Op) -> Any:
    return op.inner_nodes if op._built_in else ()


def distinct_from_built_in(op: Op) -> Op:
    """Passes and exporters go by an operator's type, so a built-in's namesake gets another."""
    if op._built_in or op.type not in BUILT_IN_TYPES:
        return op
    copy = object.__new__(_retyped(type(op)))
    vars(copy).update(vars(op))
    return copy


@per_operator
def _retyped(op: type[Op]) -> type[Op]:
    return type("Retyped", (op,), {"type": f"custom_{op.type}", "__module__": op.__module__})

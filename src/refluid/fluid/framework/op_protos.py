"""The registered operators' slots and attributes, in the form in which Fluid listed them."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from refluid.ops import REGISTRY, Slot, lookup


class OpProtoHolder:
    """Describes operators. `instance()` gives the one holder."""

    @staticmethod
    @cache
    def instance() -> "OpProtoHolder":
        """The holder that everyone shares."""
        return OpProtoHolder()

    def get_op_proto(self, type: str) -> Any:
        """An operator's `type`, `comment`, `inputs`, `outputs` and `attrs`."""
        op = lookup(type)
        return SimpleNamespace(
            type=type,
            comment=op.__doc__ or "",
            inputs=[_described(name, slot) for name, slot in op.inputs.items()],
            outputs=[_described(name, slot) for name, slot in op.outputs.items()],
            attrs=[
                SimpleNamespace(name=name, comment="", generated=False) for name in op.converters
            ],
        )

    @property
    def op_proto_map(self) -> dict[str, Any]:
        """The description of every operator, by its type."""
        return {op_type: self.get_op_proto(op_type) for op_type in REGISTRY}

    def update_op_proto(self) -> None:
        """Does nothing: an operator is known as soon as it is defined."""

    @staticmethod
    def generated_op_attr_names() -> set[str]:
        """The attributes that Fluid gave every operator."""
        return {"op_role", "op_role_var", "op_namescope", "op_callstack", "op_device"}


def _described(name: str, slot: Slot) -> Any:
    flags = {"duplicable": slot.many, "dispensable": slot.optional, "intermediate": slot.scratch}
    return SimpleNamespace(name=name, comment="", **flags)

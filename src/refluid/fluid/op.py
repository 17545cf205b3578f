"""One operator run by itself on the variables of a scope, which is how operators are tested."""

from typing import Any

from refluid.fluid.framework.op_protos import OpProtoHolder
from refluid.fluid.framework.operator import as_list
from refluid.ir import BlockDesc, OpDesc, ProgramDesc, VarDesc
from refluid.ops import REGISTRY, Context, lookup
from refluid.runtime.plan import plan_for
from refluid.values import Place, Scope


class ScopeOperator:
    """An operator with its variables' names: a program of one step, all of it persistable."""

    def __init__(self, desc: OpDesc) -> None:
        names = desc.input_names + desc.output_names
        declared = {name: VarDesc(name, persistable=True) for name in names}
        self._desc, self._program = desc, ProgramDesc([BlockDesc(vars=declared, ops=[desc])])

    def run(self, scope: Scope, place: Place) -> None:
        """Read the inputs from the scope, and leave the outputs there."""
        plan_for(self._program, (), (), place).run({}, Context(scope, place))

    def type(self) -> str:
        return self._desc.type

    def inputs(self) -> dict[str, list[str]]:
        return {slot: list(names) for slot, names in self._desc.inputs.items()}

    def outputs(self) -> dict[str, list[str]]:
        return {slot: list(names) for slot, names in self._desc.outputs.items()}

    def input_vars(self) -> list[str]:
        return self._desc.input_names

    def output_vars(self) -> list[str]:
        return self._desc.output_names

    def no_intermediate_outputs(self) -> list[str]:
        """The variables written, but for those that serve only the gradient."""
        slots = lookup(self.type()).outputs
        return [n for s, names in self._desc.outputs.items() if not slots[s].scratch for n in names]


class OperatorFactory:
    """`Operator("scale", X="x", Out="y", scale=2.0).run(scope, place)`."""

    def __call__(self, type: str, **arguments: Any) -> ScopeOperator:
        """Slots take variables' names. What the operator does not declare is ignored."""
        kind = lookup(type)
        inputs, outputs = (
            {slot: as_list(arguments.get(slot)) for slot in slots}
            for slots in (kind.inputs, kind.outputs)
        )
        for slots, given in (kind.inputs, inputs), (kind.outputs, outputs):
            for slot, names in given.items():
                if len(names) > 1 and not slots[slot].many:
                    raise ValueError(f"{type}: {slot} takes one variable, not {len(names)}")
        return ScopeOperator(OpDesc(type, inputs, outputs, kind(arguments).stored_attrs))

    def types(self) -> list[str]:
        return list(REGISTRY)

    def get_op_inputs(self, type: str) -> list[tuple[str, bool]]:
        """Each input's name, and whether it takes a list."""
        return [(name, slot.many) for name, slot in lookup(type).inputs.items()]

    def get_op_outputs(self, type: str) -> list[tuple[str, bool]]:
        """Each output's name, and whether it takes a list."""
        return [(name, slot.many) for name, slot in lookup(type).outputs.items()]

    def get_op_input_names(self, type: str) -> list[str]:
        return list(lookup(type).inputs)

    def get_op_output_names(self, type: str) -> list[str]:
        return list(lookup(type).outputs)

    def get_op_attr_names(self, type: str) -> list[str]:
        return list(lookup(type).converters)


def get_all_op_protos() -> list[Any]:
    """The description of every operator."""
    return list(OpProtoHolder.instance().op_proto_map.values())


Operator = OperatorFactory()

"""An operator of a static program."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from refluid.autodiff.dataflow import is_gradient, is_structural
from refluid.fluid.framework import state
from refluid.fluid.framework.building import attribute_value, declare_gradients, infer_outputs
from refluid.fluid.framework.descs import OpDescView
from refluid.fluid.framework.printing import operator_text
from refluid.fluid.framework.pruning import is_optimizing
from refluid.ir import Role, Strings, calling_site
from refluid.ops import Op, lookup

if TYPE_CHECKING:
    from refluid.fluid.framework.block import Block


class Operator:
    """Made by `Block.append_op`, which also checks it and declares its outputs' shapes."""

    OP_WITHOUT_KERNEL_SET = {"feed", "fetch", "recurrent", "while", "conditional_block"}

    def __init__(
        self,
        block: "Block",
        desc: OpDescView,
        type: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.block, self.ir = block, desc.ir
        if self.ir.type:
            return
        if type is None:
            raise ValueError("an operator needs a type")
        given = {name: value for name, value in (attrs or {}).items() if value is not None}
        self._fill(type, inputs or {}, outputs or {}, given)

    def _fill(
        self,
        type: str,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: dict[str, Any],
    ) -> None:
        desc, program = self.ir, self.block.program
        op: Op | None = None if is_structural(type) else lookup(type)(attrs)
        desc.type, desc.site = type, calling_site()
        desc.inputs, desc.outputs = _names(type, inputs), _names(type, outputs)
        desc.attrs = {"op_role": int(program._op_role), "op_namescope": state.scope_path()}
        desc.attrs["op_role_var"] = Strings(program._op_role_var)
        declared = op.stored_attrs if op else {}
        desc.attrs |= {k: attribute_value(v) for k, v in attrs.items() if k not in declared}
        desc.attrs |= declared
        if op:
            infer_outputs(program.ir, self.block.ir, desc, op)
        elif is_gradient(desc):
            declare_gradients(program.ir, self.block.ir, desc)
        for name in desc.output_names:
            if (variable := self.block._find_var_recursive(name)) is not None:
                variable.op = self

    @property
    def desc(self) -> OpDescView:
        return OpDescView(self.block.program.ir, self.block.ir, self.ir)

    @property
    def type(self) -> str:
        return self.ir.type

    @property
    def idx(self) -> int:
        """Its place in its block."""
        return self.block.ir.ops.index(self.ir)

    def input(self, name: str) -> list[str]:
        """The names of the variables in an input slot."""
        return self.desc.input(name)

    def output(self, name: str) -> list[str]:
        """The names of the variables in an output slot."""
        return self.desc.output(name)

    @property
    def input_names(self) -> list[str]:
        return self.desc.input_names()

    @property
    def output_names(self) -> list[str]:
        return self.desc.output_names()

    @property
    def input_arg_names(self) -> list[str]:
        return self.desc.input_arg_names()

    @property
    def output_arg_names(self) -> list[str]:
        return self.desc.output_arg_names()

    @property
    def attr_names(self) -> list[str]:
        return self.desc.attr_names()

    def has_attr(self, name: str) -> bool:
        """Whether it has the attribute."""
        return self.desc.has_attr(name)

    def attr(self, name: str) -> Any:
        """The value of an attribute."""
        return self.desc.attr(name)

    def attr_type(self, name: str) -> Any:
        """The `core.AttrType` of an attribute."""
        return self.desc.attr_type(name)

    def all_attrs(self) -> dict[str, Any]:
        """Every attribute by name, a sub-block as its Block."""
        attrs = {name: self.attr(name) for name in self.attr_names}
        if self.ir.sub_block is not None:
            attrs["sub_block"] = self._block_attr("sub_block")
        return attrs

    def _is_optimize_op(self) -> bool:
        return is_optimizing(self.ir)

    def _is_backward_op(self) -> bool:
        return bool(self.ir.attrs.get("op_role", 0) & Role.Backward)

    def _block_attr_id(self, name: str) -> int:
        return self.desc._block_attr_id(name)

    def _blocks_attr_ids(self, name: str) -> list[int]:
        return self.desc._blocks_attr_ids(name)

    def _blocks_attr(self, name: str) -> list["Block"]:
        return list(map(self.block.program.block, self._blocks_attr_ids(name)))

    def _has_kernel(self, op_type: str) -> bool:
        return op_type not in self.OP_WITHOUT_KERNEL_SET

    def _block_attr(self, name: str) -> "Block":
        return self.block.program.block(self.attr(name))

    def _set_attr(self, name: str, val: Any) -> None:
        self.desc._set_attr(name, val)

    _update_desc_attr = _set_attr

    def _remove_attr(self, name: str) -> None:
        self.desc.remove_attr(name)

    def _rename_input(self, old_name: str, new_name: str) -> None:
        self.desc._rename_input(old_name, new_name)

    def _rename_output(self, old_name: str, new_name: str) -> None:
        self.desc._rename_output(old_name, new_name)

    def to_string(self, throw_on_error: bool) -> str:
        """The operator, as protobuf text."""
        return operator_text(self.ir)

    def __repr__(self) -> str:
        return self.to_string(True)


def as_list(value: Any) -> list[Any]:
    """One thing, several or None, as a list."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


def _names(op_type: str, slots: Mapping[str, Any]) -> dict[str, list[str]]:
    names = {
        slot: [getattr(each, "name", each) for each in as_list(given) if each is not None]
        for slot, given in slots.items()
    }
    for slot, given in names.items():
        for name in given:
            if not isinstance(name, str):
                raise TypeError(f"{op_type}: {slot} must be a Variable, not {type(name).__name__}")
    return names

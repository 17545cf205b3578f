"""The nodes of an IrGraph. Two are equal if they wrap the same `core.Node`."""

from typing import Any

from refluid.fluid.framework.graph import Node


class IrNode:
    """An operator or a variable. Changing its links leaves those of its neighbours as they are."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node, Node), f"an IrNode wraps a core.Node, not a {type(node).__name__}"
        self.node = node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IrNode) and other.node is self.node

    def __hash__(self) -> int:
        return hash(self.node)

    def __repr__(self) -> str:
        return repr(self.node)

    def name(self) -> str:
        """A variable's name, or an operator's type."""
        return self.node.name()

    def id(self) -> int:
        """Its number in its graph."""
        return self.node.id()

    def node_type(self) -> Node.Type:
        """Whether it is an operation or a variable."""
        return self.node.node_type()

    def var(self) -> Any:
        """A variable's `core.VarDesc`, or None if it has no declaration."""
        return self.node.var()

    def op(self) -> Any:
        """An operator's `core.OpDesc`."""
        return self.node.op()

    def is_op(self) -> bool:
        """Whether it is an operator."""
        return self.node.is_op()

    def is_var(self) -> bool:
        """Whether it is a variable."""
        return self.node.is_var()

    def is_ctrl_var(self) -> bool:
        """Whether it is a variable that holds nothing, and only orders two operators."""
        return self.node.is_ctrl_var()

    @property
    def inputs(self) -> list[Any]:
        return [*map(wrapped, self.node.inputs)]

    @property
    def outputs(self) -> list[Any]:
        return [*map(wrapped, self.node.outputs)]

    def append_input(self, node: "IrNode") -> None:
        """List a node among its inputs."""
        self.node.append_input(node.node)

    def append_output(self, node: "IrNode") -> None:
        """List a node among its outputs."""
        self.node.append_output(node.node)

    def remove_input(self, node: "IrNode") -> None:
        """Drop a node from its inputs."""
        self.node.remove_input(node.node)

    def remove_output(self, node: "IrNode") -> None:
        """Drop a node from its outputs."""
        self.node.remove_output(node.node)

    def remove_input_by_id(self, node_id: int) -> None:
        """Drop the input that has this number."""
        self.node.remove_input(node_id)

    def remove_output_by_id(self, node_id: int) -> None:
        """Drop the output that has this number."""
        self.node.remove_output(node_id)

    def clear_inputs(self) -> None:
        """Drop all its inputs."""
        self.node.clear_inputs()

    def clear_outputs(self) -> None:
        """Drop all its outputs."""
        self.node.clear_outputs()


class IrVarNode(IrNode):
    """One value of a variable. Its input is its writer, and its outputs are its readers."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        assert node.is_var(), f"{node.name()} is an operator, not a variable"

    def _declared(self) -> Any:
        assert self.var() is not None, f"the variable {self.name()!r} has no declaration"
        return self.var()

    def persistable(self) -> bool:
        """Whether its value stays in the scope."""
        return self._declared().persistable()

    def type(self) -> Any:
        """Its kind, such as `VarType.LOD_TENSOR`."""
        return self._declared().type()

    def dtype(self) -> Any:
        """The `VarType` of its elements."""
        return self._declared().dtype()

    def shape(self) -> list[int]:
        """Its declared shape."""
        return self._declared().shape()

    def set_shape(self, shape: Any) -> None:
        """Declare another shape."""
        self._declared().set_shape(shape)


class IrOpNode(IrNode):
    """An operator. It names its variables in slots, besides being linked to their nodes."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        assert node.is_op(), f"{node.name()!r} is a variable, not an operator"

    def input(self, name: str) -> list[str]:
        """The names in an input slot."""
        return self.op().input(name)

    def output(self, name: str) -> list[str]:
        """The names in an output slot."""
        return self.op().output(name)

    def input_arg_names(self) -> list[str]:
        """The names in all input slots."""
        return self.op().input_arg_names()

    def output_arg_names(self) -> list[str]:
        """The names in all output slots."""
        return self.op().output_arg_names()

    def rename_input(self, old_input_name: str, new_input_name: str) -> None:
        """Replace a name in the input slots."""
        self.op()._rename_input(old_input_name, new_input_name)

    def rename_output(self, old_output_name: str, new_output_name: str) -> None:
        """Replace a name in the output slots."""
        self.op()._rename_output(old_output_name, new_output_name)

    def set_type(self, new_type: str) -> None:
        """Make it another operator. The node keeps its name."""
        self.op().set_type(new_type)

    def set_attr(self, name: str, val: Any) -> None:
        """Set an attribute."""
        self.op()._set_attr(name, val)

    _update_desc_attr = set_attr


def wrapped(node: Node) -> Any:
    """A node as an IrOpNode or an IrVarNode."""
    return IrOpNode(node) if node.is_op() else IrVarNode(node)

"""IrGraph: what passes, such as those of quantisation, use to read and change a `core.Graph`."""

import json
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from refluid.fluid.framework import graph as graphs
from refluid.fluid.framework.building import attribute_value
from refluid.fluid.framework.descs import OpDescView, VarDescView
from refluid.fluid.framework.graph import Graph, Node
from refluid.fluid.framework.ir_nodes import IrNode, IrOpNode, IrVarNode, wrapped
from refluid.fluid.framework.operator import as_list
from refluid.fluid.framework.program import Program
from refluid.ir import OpDesc, VarDesc, VarType, calling_site, to_dtype


class IrGraph:
    """`for_test` tells passes that the graph is not for training."""

    def __init__(self, graph: Graph, for_test: bool = False) -> None:
        assert isinstance(graph, Graph), "an IrGraph is made from core.Graph(program.desc)"
        self.graph, self._for_test = graph, for_test
        self.out_node_mapping_table: dict[str, str] = {}  # a pass lists there what it put for what

    def clone(self) -> "IrGraph":
        """A copy that shares no node with this one."""
        return IrGraph(self.graph.clone(), self._for_test)

    def is_test(self) -> bool:
        """What `for_test` was."""
        return self._for_test

    def to_program(self) -> Program:
        """A new program that computes the graph. It has no Parameters."""
        return Program._construct_from_desc(self.graph.to_desc())

    def all_nodes(self) -> set[IrNode]:
        """The operators and the variables."""
        return {*map(wrapped, self.graph.nodes())}

    def all_op_nodes(self) -> set[IrOpNode]:
        """The operators."""
        return {IrOpNode(node) for node in self.graph.nodes() if node.is_op()}

    def all_var_nodes(self) -> set[IrVarNode]:
        """The variables: one node for each value that a name has."""
        return {IrVarNode(node) for node in self.graph.nodes() if node.is_var()}

    def all_persistable_nodes(self) -> set[IrVarNode]:
        """The variables that stay in the scope."""
        return {node for node in self.all_var_nodes() if node.var() and node.persistable()}

    def _find_node_by_name(self, nodes: Iterable[Any], node_name: str) -> Any:
        found = [node for node in nodes if node.name() == node_name]
        assert found, f"none of these nodes is named {node_name!r}"
        return max(found, key=lambda node: node.id())

    def create_var_node(
        self, name: str, var_type: Any, shape: Sequence[int], var_dtype: Any
    ) -> IrVarNode:
        """Add a variable, as yet without links."""
        var = VarDesc(name, VarType(var_type), to_dtype(var_dtype), tuple(map(int, shape)))
        return self.create_var_node_from_desc(VarDescView(var))

    def create_persistable_node(
        self, name: str, var_type: Any, shape: Sequence[int], var_dtype: Any
    ) -> IrVarNode:
        """Add a variable that stays in the scope."""
        node = self.create_var_node(name, var_type, shape, var_dtype)
        node.var().set_persistable(True)
        return node

    def create_var_node_from_desc(self, var_desc: VarDescView) -> IrVarNode:
        """Add a variable with a copy of a declaration."""
        return IrVarNode(self.graph.create_var_node(var_desc))

    def create_control_dep_var(self) -> IrVarNode:
        """Add a variable that holds nothing, through which one operator can wait for another."""
        return IrVarNode(self.graph.create_control_dep_var())

    def create_op_node(
        self,
        op_type: str,
        attrs: Mapping[str, Any],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
    ) -> IrOpNode:
        """Add an operator whose slots name these nodes. `link_to` must still connect them."""
        reads, writes = (
            {slot: [node.name() for node in as_list(nodes)] for slot, nodes in slots.items()}
            for slots in (inputs, outputs)
        )
        stored = {name: attribute_value(value) for name, value in attrs.items()}
        op = OpDesc(op_type, reads, writes, stored, calling_site())
        return self.create_op_node_from_desc(graphs.detached(op))

    def create_op_node_from_desc(self, op_desc: OpDescView) -> IrOpNode:
        """Add a copy of an operator, as yet without links."""
        return IrOpNode(self.graph.create_op_node(op_desc))

    def _need_own(self, *nodes: IrNode) -> None:
        for node in nodes:
            assert node.node in self.graph, f"{node.name()!r} is not in this graph"

    def link_to(self, node_in: IrNode, node_out: IrNode) -> None:
        """Add an edge from the first node to the second."""
        self._need_own(node_in, node_out)
        graphs.link(node_in.node, node_out.node)

    def update_input_link(
        self, old_input_node: IrNode, new_input_node: IrNode, op_node: IrOpNode
    ) -> None:
        """Have an operator read another variable."""
        self._need_own(old_input_node, new_input_node, op_node)
        old_input_node.remove_output(op_node)
        op_node.remove_input(old_input_node)
        self.link_to(new_input_node, op_node)
        op_node.rename_input(old_input_node.name(), new_input_node.name())

    def update_output_link(
        self, old_output_node: IrNode, new_output_node: IrNode, op_node: IrOpNode
    ) -> None:
        """Have an operator write another variable."""
        self._need_own(old_output_node, new_output_node, op_node)
        old_output_node.remove_input(op_node)
        op_node.remove_output(old_output_node)
        self.link_to(op_node, new_output_node)
        op_node.rename_output(old_output_node.name(), new_output_node.name())

    def safe_remove_nodes(self, remove_nodes: IrNode | Iterable[IrNode]) -> None:
        """Remove one node or several, with their edges."""
        graphs.graph_safe_remove_nodes(self.graph, _unwrapped(remove_nodes))

    def resolve_hazard(self) -> None:
        """After a change, make whatever overwrites a variable wait for those that use it."""
        versions: dict[str, list[Node]] = {}
        for op in graphs.topology_sort(self.graph):
            for var in op.inputs:
                known = versions.setdefault(var.name(), [])
                if not var.inputs and var not in known:
                    known.insert(0, var)
            for var in op.outputs:
                versions.setdefault(var.name(), []).append(var)
        self.graph.resolve_hazard(versions)

    def has_circle(self) -> bool:
        """Whether some operator waits for its own result."""
        return graphs.has_circle(self.graph)

    def graph_num(self) -> int:
        """How many connected parts it has."""
        return graphs.graph_num(self.graph)

    def topology_sort(self) -> list[IrOpNode]:
        """The operators in the order in which `to_program` lists them."""
        return [*map(IrOpNode, graphs.topology_sort(self.graph))]

    def build_adjacency_list(self) -> dict[IrOpNode, set[IrOpNode]]:
        """For each operator, those that it waits for."""
        found = graphs.build_adjacency_list(self.graph)
        return {IrOpNode(op): {*map(IrOpNode, earlier)} for op, earlier in found.items()}

    def draw(
        self,
        save_path: str,
        name: str,
        marked_nodes: IrNode | Iterable[IrNode] | None = None,
        remove_ctr_var: bool = True,
    ) -> None:
        """Write `<name>.dot` in a folder, and `<name>.pdf` too if Graphviz is installed."""
        marked = _unwrapped(marked_nodes or ())
        shown = {n for n in self.graph.nodes() if not (remove_ctr_var and n.is_ctrl_var())}
        lines = []
        for node in sorted(shown, key=Node.id):
            label = json.dumps(node.name(), ensure_ascii=False)
            shape = "box" if node.is_op() else "ellipse"
            fill = ", style=filled, fillcolor=yellow" * (node in marked)
            lines.append(f"  {node.id()} [label={label}, shape={shape}{fill}]\n")
            lines += [f"  {node.id()} -> {to.id()}\n" for to in node.outputs if to in shown]
        file = Path(save_path, f"{name}.dot").absolute()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(["digraph {\n", *lines, "}\n"]), encoding="utf-8")
        if shutil.which("dot"):
            subprocess.run(["dot", "-Tpdf", file, "-o", file.with_suffix(".pdf")], check=True)


def _unwrapped(nodes: IrNode | Iterable[IrNode]) -> set[Node]:
    return {node.node for node in ([nodes] if isinstance(nodes, IrNode) else nodes)}

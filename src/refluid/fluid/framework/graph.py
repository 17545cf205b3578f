"""`core.Graph` and `core.Node`: a program's first block as a graph that scripts can rewrite.

The compiler has a graph of its own. This one runs only by becoming a program again.
"""

import builtins
import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from itertools import pairwise
from typing import Any

from refluid.autodiff.dataflow import EMPTY, outer_names
from refluid.fluid.framework.descs import OpDescView, ProgramDescView, VarDescView
from refluid.ir import BlockDesc, EnforceNotMet, OpDesc, ProgramDesc, VarDesc, need

CONTROL_NAME = "__control_var"


class Node:
    """An operator, or one value of a variable. A control variable only orders two operators."""

    class Type(IntEnum):
        """What a node is."""

        Operation, Variable = 0, 1

    def __init__(self, number: int, name: str, kind: Type, desc: Any = None) -> None:
        self._id, self._name, self._kind, self._desc = number, name, kind, desc
        self.rank = number  # operators run in this order, as far as their links allow
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []

    def __hash__(self) -> int:
        return self._id  # so that a set of nodes has the same order in every run

    def __repr__(self) -> str:
        return f"<{self._kind.name} {self._name!r} #{self._id}>"

    def id(self) -> int:
        return self._id

    def name(self) -> str:
        return self._name

    def node_type(self) -> Type:
        return self._kind

    def is_op(self) -> bool:
        return self._kind == Node.Type.Operation

    def is_var(self) -> bool:
        return self._kind == Node.Type.Variable

    def is_ctrl_var(self) -> bool:
        return self.is_var() and self._name.startswith(CONTROL_NAME)

    def op(self) -> Any:
        need(self.is_op(), f"{self._name!r} is a variable, not an operator")
        return self._desc

    def var(self) -> Any:
        need(self.is_var(), f"{self._name!r} is an operator, not a variable")
        return self._desc

    def append_input(self, node: "Node") -> None:
        self.inputs.append(node)

    def append_output(self, node: "Node") -> None:
        self.outputs.append(node)

    def remove_input(self, node: "Node | int") -> None:
        self.inputs = _without(self.inputs, node)

    def remove_output(self, node: "Node | int") -> None:
        self.outputs = _without(self.outputs, node)

    def clear_inputs(self) -> None:
        self.inputs = []

    def clear_outputs(self) -> None:
        self.outputs = []


def _without(nodes: list[Node], unwanted: Node | int) -> list[Node]:
    return [node for node in nodes if unwanted not in (node, node.id())]


def link(source: Node, target: Node) -> None:
    """Add an edge, unless it is there."""
    if source not in target.inputs:
        source.append_output(target)
        target.append_input(source)


def detached(op: OpDesc) -> OpDescView:
    """A copy of an operator that belongs to no program."""
    own = replace(op, inputs=dict(op.inputs), outputs=dict(op.outputs), attrs=dict(op.attrs))
    return OpDescView(ProgramDesc(), BlockDesc(), own)


class Graph:
    """Holds copies, so the program that it was made from never changes. Sub-blocks come along."""

    def __init__(self, program: ProgramDescView) -> None:
        if not isinstance(program, ProgramDescView):
            raise TypeError(f"a Graph is made from program.desc, not a {type(program).__name__}")
        self._origin = ProgramDesc([*map(_copied, program.ir.blocks)])
        self._nodes: dict[int, Node] = {}
        self._count = 0
        self._attrs: dict[str, Any] = {}
        block, versions = self._origin.blocks[0], defaultdict[str, list[Node]](list)

        def new_version(name: str) -> Node:
            var = block.vars.get(name)
            versions[name].append(self._add(name, Node.Type.Variable, var and _view(var)))
            return versions[name][-1]

        for op in block.ops:
            node = self.create_op_node(detached(op))
            reads, writes = touched(self._origin, op)
            for name in reads:
                link(versions[name][-1] if name in versions else new_version(name), node)
            for name in writes:
                link(node, new_version(name))
        for name in [name for name in block.vars if name not in versions]:
            new_version(name)
        self.resolve_hazard(versions)

    def _add(self, name: str, kind: Node.Type, desc: Any = None) -> Node:
        node = self._nodes[self._count] = Node(self._count, name, kind, desc)
        self._count += 1
        return node

    def __contains__(self, node: Node) -> bool:
        return self._nodes.get(node.id()) is node

    def nodes(self) -> builtins.set[Node]:
        return {*self._nodes.values()}

    def retrieve_node(self, number: int) -> Node | None:
        return self._nodes.get(number)

    def create_var_node(self, desc: VarDescView) -> Node:
        return self._add(desc.name(), Node.Type.Variable, _view(desc.ir))

    def create_op_node(self, desc: OpDescView) -> Node:
        return self._add(desc.type(), Node.Type.Operation, detached(desc.ir))

    def create_control_dep_var(self) -> Node:
        return self._add(f"{CONTROL_NAME}@{self._count}", Node.Type.Variable)

    def create_empty_node(self, name: str, kind: Node.Type) -> Node:
        return self._add(name, kind)

    def remove_node(self, node: Node) -> Node:
        """Take a node out, leaving its neighbours' links to it."""
        need(node in self, f"{node.name()!r} is not in this graph")
        return self._nodes.pop(node.id())

    def release_nodes(self) -> list[Node]:
        """Take every node out."""
        return [self.remove_node(node) for node in list(self._nodes.values())]

    def origin_program_desc(self) -> ProgramDescView:
        return ProgramDescView(self._origin)

    def clone(self) -> "Graph":
        twin = copy.copy(self)
        twin._attrs, twin._nodes = {}, {key: copy.copy(node) for key, node in self._nodes.items()}
        for node in twin._nodes.values():
            node.inputs = [twin._nodes[each.id()] for each in node.inputs if each in self]
            node.outputs = [twin._nodes[each.id()] for each in node.outputs if each in self]
            if node._desc:
                node._desc = (detached if node.is_op() else _view)(node._desc.ir)
        return twin

    def resolve_hazard(self, versions: Mapping[str, Sequence[Node]]) -> None:
        """Given each name's values in order, make whatever overwrites one wait for its users."""
        for name, nodes in versions.items():
            for old, new in pairwise(nodes) if name != EMPTY else ():
                for writer in new.inputs[:1]:
                    waits_for = {writer, *(op for var in writer.inputs for op in var.inputs)}
                    for user in dict.fromkeys(old.inputs + old.outputs):
                        if user not in waits_for:
                            link(user, control := self.create_control_dep_var())
                            link(control, writer)

    def has(self, name: str) -> bool:
        """Whether the graph has an attribute."""
        return name in self._attrs

    def _get(self, name: str) -> Any:
        need(self.has(name), f"the graph has no attribute {name!r}")
        return self._attrs[name]

    def set(self, name: str, value: Any) -> None:
        need(not self.has(name), f"the graph already has the attribute {name!r}; erase it first")
        self._attrs[name] = value

    def erase(self, name: str) -> None:
        self._get(name)
        del self._attrs[name]

    get_bool = get_int = get_float = get_double = get_string = get_marked_nodes = _get
    set_not_owned = set

    def to_desc(self) -> ProgramDesc:
        """The program that the graph now stands for."""
        first, *others = map(_copied, self._origin.blocks)
        first.ops = [detached(node.op().ir).ir for node in topology_sort(self) if node.op()]
        first.vars = {}
        for node in self._nodes.values():
            if node.is_var() and node.var():
                first.vars.setdefault(node.name(), copy.copy(node.var().ir))
        return ProgramDesc([first, *others])


def touched(program: ProgramDesc, op: OpDesc) -> tuple[list[str], list[str]]:
    """The names that an operator reads and writes, also from within its sub-block."""
    reads, writes = ([], []) if op.sub_block is None else outer_names(program, op)
    view = OpDescView(program, program.blocks[0], op)
    reads, writes = view.input_arg_names() + reads, view.output_arg_names() + writes
    return [*dict.fromkeys(reads)], [*dict.fromkeys(writes)]


def _view(var: VarDesc) -> VarDescView:
    return VarDescView(copy.copy(var))


def _copied(block: BlockDesc) -> BlockDesc:
    variables = {name: copy.copy(var) for name, var in block.vars.items()}
    return replace(block, vars=variables, ops=[detached(op).ir for op in block.ops])


def graph_safe_remove_nodes(graph: Graph, nodes: Iterable[Node]) -> None:
    """Take nodes out of a graph, with every link to them."""
    for node in [node for node in nodes if node in graph]:
        graph.remove_node(node)
        for source in node.inputs:
            source.remove_output(node)
        for target in node.outputs:
            target.remove_input(node)


def _ranked(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (node.rank, node.id()))


def build_adjacency_list(graph: Graph) -> dict[Node, set[Node]]:
    """For each operator, those that it waits for."""
    return {
        node: {op for var in node.inputs if var in graph for op in var.inputs if op in graph}
        for node in _ranked(graph.nodes())
        if node.is_op()
    }


def _sorted_or_stuck(graph: Graph) -> list[Node] | Node:
    """Each operator as late as its rank allows, or else one that waits for itself."""
    waits_for, done = build_adjacency_list(graph), dict[Node, None]()
    for root in waits_for:
        path = {root: iter(_ranked(waits_for[root]))}
        while path:
            node = next(reversed(path))
            earlier = next((each for each in path[node] if each not in done), None)
            if earlier is None:
                done[path.popitem()[0]] = None
            elif earlier in path:
                return earlier
            else:
                path[earlier] = iter(_ranked(waits_for[earlier]))
    return list(done)


def topology_sort(graph: Graph) -> list[Node]:
    """The operators in an order in which they can run."""
    found = _sorted_or_stuck(graph)
    if isinstance(found, Node):
        raise EnforceNotMet(f"the graph has a cycle: {found.name()} waits for its own result")
    return found


def has_circle(graph: Graph) -> bool:
    """Whether some operator waits for its own result."""
    return isinstance(_sorted_or_stuck(graph), Node)


def graph_num(graph: Graph) -> int:
    """How many connected parts the graph has."""
    unseen, count = graph.nodes(), 0
    while unseen:
        reached, count = [unseen.pop()], count + 1
        for node in reached:
            near = unseen.intersection(node.inputs + node.outputs)
            unseen -= near
            reached += near
    return count

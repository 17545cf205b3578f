"""Finding which outputs are read, and after which node each buffer can be freed."""

from refluid.compiler.graph import Graph, Node, Symbol
from refluid.ops import Op
from refluid.ops.definition import argument_name


def plan_memory(graph: Graph) -> None:
    """Set each node's `frees`, and its operator's `wanted`."""
    _plan(graph.nodes, {*graph.parameters, *graph.results})


def _plan(nodes: list[Node], alive: set[Symbol]) -> None:
    """`alive` has the symbols whose data is read after these nodes."""
    for node in reversed(nodes):
        wanted = [slot for slot, given in node.outputs.items() if not alive.isdisjoint(given)]
        if node.parts:
            _plan(node.parts, alive.intersection(node.reads + node.writes))
        node.op = Op.replace(node.op, wanted=frozenset(map(argument_name, wanted)))
        node.frees = [s for s in dict.fromkeys(node.reads_data + node.writes) if s not in alive]
        alive.update(node.reads_data)

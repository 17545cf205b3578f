"""Grouping pointwise nodes, with the broadcasts and sums among them, forward and backward alike.

It needs no shapes. A kernel sees them later, and makes as many loops of a group as they demand.
"""

from dataclasses import dataclass

from refluid.compiler.fusion.groups import Group, boundary_of, group_node
from refluid.compiler.graph import Graph, Node, Symbol, UseDef
from refluid.ir import VarType
from refluid.ops.custom import is_pointwise

LARGEST = 64  # nodes in a group, which bounds the time to compile it


@dataclass(eq=False)
class _Cluster:
    nodes: list[Node]
    is_open: bool = True  # until a node outside it reads one of its values


def group_pointwise(graph: Graph) -> None:
    """A group runs where its last node did. No one has read it by then, so that is safe."""
    clusters: dict[Symbol, _Cluster] = {}  # by the symbols that they write
    reduced: set[Symbol] = set()
    for node in graph.nodes:
        read = [clusters[s] for s in node.reads if s in clusters and clusters[s].is_open]
        # A sum is complete only when its loop ends, so there is nothing to gain by going on.
        finished = {clusters[symbol] for symbol in reduced.intersection(node.reads)}
        joined, may_join = _Cluster([node]), is_fusible(node)
        for cluster in dict.fromkeys(read):
            fits = len(joined.nodes) + len(cluster.nodes) <= LARGEST
            if may_join and fits and cluster not in finished:
                joined.nodes[:0] = cluster.nodes
            else:
                cluster.is_open = False
        if may_join:
            clusters.update((symbol, joined) for each in joined.nodes for symbol in each.writes)
            reduced.update(node.writes if node.op.type == "reduce_sum" else ())

    uses, order = UseDef(graph), {node: index for index, node in enumerate(graph.nodes)}
    changes: dict[Node, Node | None] = {}
    for cluster in set(clusters.values()):
        if len(parts := sorted(cluster.nodes, key=order.__getitem__)) > 1:
            changes |= dict.fromkeys(parts)
            changes[parts[-1]] = group_node(Group, parts, boundary_of(parts, uses))
    graph.replace(changes)


def is_fusible(node: Node) -> bool:
    """Declarations may be wrong, but one node that a kernel refuses would spoil its whole group."""
    declared = [symbol.var for symbol in node.reads + node.writes if symbol.var]
    return (
        is_pointwise(node.op)
        and not node.takes_attributes
        and (node.op.type != "or_zeros" or bool(node.inputs.get("X")))
        and all(var.kind == VarType.LOD_TENSOR and var.dtype.kind != "i" for var in declared)
    )

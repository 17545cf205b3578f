"""Computing only the positions that a slice keeps.

A Transformer that classifies reads the first token alone, so most of its last layer is not needed.
"""

from typing import Any

from refluid.compiler.graph import Graph, Node, Symbol, UseDef
from refluid.ops import lookup
from refluid.ops.custom import is_built_in
from refluid.ops.math.elementwise import Elementwise

Prefix = tuple[int, int]
"""An axis other than the batch's, and how many of its first positions are read."""

_FIRST_AXIS_MIXED = {
    "fc": "in_num_col_dims",
    "layer_norm": "begin_norm_axis",
    "mul": "x_num_col_dims",
}


def skip_unread_rows(graph: Graph) -> None:
    """The slice stays. Taking a prefix twice, or of an axis that broadcasts, changes nothing."""
    uses = UseDef(graph)
    prefixes: dict[Node | None, Prefix] = {}
    narrowed: dict[Node | None, list[Symbol]] = {}  # with the inputs that are cut for each
    for node in reversed(graph.nodes):
        if prefix := _prefix_taken(node):
            prefixes[node] = prefix
            continue
        read = [symbol for symbol in node.writes if uses.readers(symbol)]
        readers = uses.readers(*read)
        if len(asked := {*map(prefixes.get, readers)}) != 1 or not (prefix := asked.pop()):
            continue
        is_cut_for_all = all(read[0] in narrowed.get(reader, read) for reader in readers)
        if read == node.results[:1] and is_cut_for_all and (rows := _by_position(node, prefix[0])):
            prefixes[node], narrowed[node] = prefix, rows

    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        for symbol in narrowed.get(node, ()):
            if uses.writer(symbol) not in narrowed:
                (axis, end), cut = prefixes[node], Symbol()
                op = lookup("slice")({"axes": [axis], "starts": [0], "ends": [end]})
                graph.nodes.append(Node(op, {"Input": [symbol]}, {"Out": [cut]}, node.origin))
                node.inputs = {
                    slot: [cut if each is symbol else each for each in given]
                    for slot, given in node.inputs.items()
                }
        graph.nodes.append(node)


def _prefix_taken(node: Node) -> Prefix | None:
    op: Any = node.op
    if op.type != "slice" or not is_built_in(op) or node.takes_attributes or op.starts != [0]:
        return None
    prefix = *op.axes, *op.ends
    return prefix if len(prefix) == 2 and min(prefix) > 0 else None


def _by_position(node: Node, axis: int) -> list[Symbol]:
    """The inputs that have this axis, if the node treats each position along it by itself."""
    op: Any = node.op
    if not is_built_in(op) or node.takes_attributes or not node.reads:
        return []
    if mixed := _FIRST_AXIS_MIXED.get(op.type):
        return node.inputs[next(iter(op.inputs))] if axis < getattr(op, mixed) else []
    if isinstance(op, Elementwise):
        x, y = (len(symbol.var.shape) if symbol.var else 0 for symbol in node.reads)
        return node.reads if x == y > axis and op.axis in (-1, 0) else []
    is_uniform = op.pointwise and not {"axis", "dim"} & op.attrs.keys()
    is_scaling = op.type == "dropout" and op.is_test
    return node.reads if len(node.reads) == 1 and (is_uniform or is_scaling) else []

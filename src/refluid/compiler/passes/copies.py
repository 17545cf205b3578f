"""Skipping operators that only give a value another name."""

from refluid.compiler.graph import Graph, Symbol
from refluid.ops import Op


def skip_copies(graph: Graph) -> None:
    """Read the original of whatever is only assigned. A missing input must still be noticed."""
    parameters = set(graph.parameters)
    originals: dict[Symbol, Symbol] = {}
    for node in graph.nodes:
        if _is_copy(node.op) and len(node.reads) == 1:
            (original,), (copy,) = node.reads, node.writes
            if original not in parameters or not original.var:
                originals[copy] = originals.get(original, original)
    graph.substitute(originals)


def _is_copy(op: Op) -> bool:
    if op.type == "scale":  # every saved model ends in a scale by one
        return op.attrs["scale"] == 1 and not op.attrs["bias"]
    return op.type in ("assign", "rnn_memory_helper")

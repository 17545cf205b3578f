"""Trading time for memory: the backward pass computes again what lies between checkpoints."""

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.loops import loop
from refluid.compiler.graph.nodes import Graph, Node


def recompute(graph: Graph) -> None:
    """The first operator of a backward pass names the checkpoints, if it has any."""
    origins = (node.origin.attrs if node.origin else {} for node in graph.nodes)
    marked = [
        (i, attrs["checkpoints"]) for i, attrs in enumerate(origins) if "checkpoints" in attrs
    ]
    if not marked:
        return
    start, checkpoints = marked[0]
    forward, backward = graph.nodes[:start], graph.nodes[start:]
    order = {node: index for index, node in enumerate(forward)}
    # What was drawn at random, or read from outside, is kept.
    producers = {
        symbol: node
        for node in forward
        if not (node.op.random or node.op.effects or isinstance(node.op, loop))
        for symbol in node.writes
        if symbol.name not in checkpoints and not (symbol.var and symbol.var.persistable)
    }
    again: dict[Symbol, Symbol] = {}

    def rewired(node: Node) -> dict[str, list[Symbol]]:
        return {slot: [again.get(s, s) for s in symbols] for slot, symbols in node.inputs.items()}

    graph.nodes = forward
    for node in backward:
        missing, waiting = set(), list(node.reads_data)
        while waiting:
            symbol = waiting.pop()
            if symbol in producers and symbol not in again and producers[symbol] not in missing:
                missing.add(producers[symbol])
                waiting += producers[symbol].reads_data
        for original in sorted(missing, key=order.__getitem__):
            outputs = {slot: [Symbol() for _ in given] for slot, given in original.outputs.items()}
            graph.nodes.append(Node(original.op, rewired(original), outputs, original.origin))
            copies = zip(original.writes, graph.nodes[-1].writes)
            again.update((symbol, copy) for symbol, copy in copies if symbol in producers)
        node.inputs = rewired(node)
        graph.nodes.append(node)

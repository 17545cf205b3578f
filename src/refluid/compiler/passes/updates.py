"""Letting optimizers overwrite stored tensors where no one can tell, and copying elsewhere."""

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.nodes import Graph
from refluid.ops import apply
from refluid.ops.tracing import tracing


def protect_from_updates(graph: Graph) -> None:
    """Copy each input that an operator overwrites, unless nothing can read the old value."""
    buffers = {symbol: {symbol} for symbol in graph.owned}  # whose memory a symbol may share
    last_read: dict[Symbol, int] = {}
    for index, node in enumerate(graph.nodes):
        shared = {root for symbol in node.reads_data for root in buffers.get(symbol, ())}
        last_read.update(dict.fromkeys(shared, index))
        if viewed := {root for symbol in node.views for root in buffers.get(symbol, ())}:
            buffers.update(dict.fromkeys(node.writes, viewed))
    for symbol in graph.results:
        last_read.update(dict.fromkeys(buffers.get(symbol, ()), len(graph.nodes)))

    nodes, graph.nodes = graph.nodes, []
    with tracing(graph):
        for index, node in enumerate(nodes):
            for output, slot in node.op.updates.items():
                for i, symbol in enumerate(node.inputs.get(slot, ())):
                    sharers = [s for s in node.reads_data if symbol in buffers.get(s, ())]
                    in_place = node.outputs[output][i].name == symbol.name and len(sharers) == 1
                    if not (in_place and last_read.get(symbol) == index):
                        graph.origin = node.origin
                        node.inputs[slot] = node.inputs[slot].copy()
                        node.inputs[slot][i] = apply("private_copy", X=symbol)
            graph.nodes.append(node)

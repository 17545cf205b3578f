"""Dropping what nothing needs: dead nodes, dead parts of loops, and plain copies."""

from itertools import compress

from refluid.autodiff.dataflow import Symbol
from refluid.ops import Op
from refluid.runtime.graph import Graph, Node
from refluid.runtime.loop import Body, loop


def drop_dead(graph: Graph) -> None:
    """Keep only the nodes that a result depends on or that have effects."""
    alive, kept = set(graph.results), []
    for node in reversed(graph.nodes):
        if node.op.effects or not alive.isdisjoint(node.writes):
            if isinstance(node.op, loop):
                _trim_loop(node, node.op.body, alive)
            alive.update(node.reads)
            kept.append(node)
    graph.nodes = kept[::-1]


def _trim_loop(node: Node, body: Body, alive: set[Symbol]) -> None:
    next_carried, listed, summed = body.results
    keep_listed = [symbol in alive for symbol in node.outputs["Listed"]]
    keep_summed = [symbol in alive for symbol in node.outputs["Summed"]]
    listed, summed = list(compress(listed, keep_listed)), list(compress(summed, keep_summed))
    keep = [
        final in alive or parameter is body.condition
        for parameter, final in zip(body.carried, node.outputs["Final"])
    ]
    while True:  # a carried value is also needed if a needed result reads it
        needed = _needed(body.graph, [*compress(next_carried, keep), *listed, *summed])
        more = [kept or parameter in needed for kept, parameter in zip(keep, body.carried)]
        if more == keep:
            break
        keep = more

    body.carried = list(compress(body.carried, keep))
    body.set_results(list(compress(next_carried, keep)), listed, summed)
    drop_dead(body.graph)
    used = set(body.graph.parameters)
    keep_scanned = [symbol in used for symbol in body.scanned]
    keep_captured = [symbol in used for symbol in body.captured]
    body.scanned = list(compress(body.scanned, keep_scanned))
    body.captured = list(compress(body.captured, keep_captured))
    for slots, masks in (
        (node.inputs, {"Carried": keep, "Scanned": keep_scanned, "Captured": keep_captured}),
        (node.outputs, {"Final": keep, "Listed": keep_listed, "Summed": keep_summed}),
    ):
        slots.update({slot: list(compress(slots[slot], mask)) for slot, mask in masks.items()})


def _needed(graph: Graph, results: list[Symbol]) -> set[Symbol]:
    needed = set(results)
    for node in reversed(graph.nodes):
        if node.op.effects or not needed.isdisjoint(node.writes):
            needed.update(node.reads)
    return needed


def _is_copy(op: Op) -> bool:
    if op.type == "scale":  # every saved model ends in a scale by one
        return op.attrs["scale"] == 1 and not op.attrs["bias"]
    return op.type in ("assign", "rnn_memory_helper")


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

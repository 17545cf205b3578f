"""Dropping what nothing needs: dead nodes, and the dead parts of loops."""

from itertools import compress

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.loops import Body, loop
from refluid.compiler.graph.nodes import Graph, Node


def drop_dead_code(graph: Graph) -> None:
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
    next_carried, stacked, accumulated = body.results
    keep_stacked = [symbol in alive for symbol in node.outputs["Stacked"]]
    keep_accumulated = [symbol in alive for symbol in node.outputs["Accumulated"]]
    stacked, accumulated = (
        list(compress(stacked, keep_stacked)),
        list(compress(accumulated, keep_accumulated)),
    )
    keep = [
        final in alive or parameter is body.condition
        for parameter, final in zip(body.carried, node.outputs["Final"])
    ]
    while True:  # a carried value is also needed if a needed result reads it
        needed = _needed(body.graph, [*compress(next_carried, keep), *stacked, *accumulated])
        more = [kept or parameter in needed for kept, parameter in zip(keep, body.carried)]
        if more == keep:
            break
        keep = more

    body.carried = list(compress(body.carried, keep))
    body.set_results(list(compress(next_carried, keep)), stacked, accumulated)
    drop_dead_code(body.graph)
    used = set(body.graph.parameters)
    keep_scanned = [symbol in used for symbol in body.scanned]
    keep_captured = [symbol in used for symbol in body.captured]
    body.scanned = list(compress(body.scanned, keep_scanned))
    body.captured = list(compress(body.captured, keep_captured))
    for slots, masks in (
        (node.inputs, {"Carried": keep, "Scanned": keep_scanned, "Captured": keep_captured}),
        (node.outputs, {"Final": keep, "Stacked": keep_stacked, "Accumulated": keep_accumulated}),
    ):
        slots.update({slot: list(compress(slots[slot], mask)) for slot, mask in masks.items()})


def _needed(graph: Graph, results: list[Symbol]) -> set[Symbol]:
    needed = set(results)
    for node in reversed(graph.nodes):
        if node.op.effects or not needed.isdisjoint(node.writes):
            needed.update(node.reads)
    return needed

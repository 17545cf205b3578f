"""Checking what every pass must leave true of a graph."""

from collections.abc import Iterable

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.loops import loop
from refluid.compiler.graph.nodes import Graph, Node


class InvalidGraph(AssertionError):
    """A pass has a bug."""


def verify(graph: Graph) -> None:
    """Each symbol is written once, before it is read, and each loop agrees with its body."""
    _verify_nodes(graph.nodes, graph.parameters, graph.results)


def _verify_nodes(nodes: list[Node], parameters: Iterable[Symbol], results: list[Symbol]) -> None:
    defined = set(parameters)
    for node in nodes:
        op = node.op
        _check(defined.issuperset(node.reads), node, "reads a symbol before it is written")
        _check(node.inputs.keys() <= op.inputs.keys(), node, "has an input with no slot")
        _check(node.outputs.keys() <= op.outputs.keys(), node, "has an output with no slot")
        for symbol in node.writes:
            _check(symbol not in defined, node, f"writes {symbol} a second time")
            defined.add(symbol)
        if node.parts:
            _verify_nodes(node.parts, node.reads, node.writes)
        if isinstance(op, loop):
            _verify_loop(node, op)
    _check(defined.issuperset(results), results, "are not all written")


def _verify_loop(node: Node, op: loop) -> None:
    body = op.body
    inner = [body.carried, body.scanned, body.captured, *body.results]
    outer = [node.inputs[slot] for slot in ("Carried", "Scanned", "Captured")]
    outer += [node.outputs[slot] for slot in ("Final", "Stacked", "Accumulated")]
    _check([*map(len, inner)] == [*map(len, outer)], node, "does not match its body")
    _check(body.condition in (None, *body.carried), node, "does not carry its condition")
    _verify_nodes(body.graph.nodes, body.parameters, body.graph.results)


def _check(condition: bool, subject: object, complaint: str) -> None:
    if not condition:
        raise InvalidGraph(f"{subject} {complaint}")

"""Passes as patterns: a tree of operators to look for, and a function that replaces it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.ops.tracing import tracing
from refluid.runtime.graph import Graph, Node

Replacer = Callable[..., Any]


@dataclass(frozen=True)
class Pattern:
    """The first output of an operator of one of some types, bound to `name` as its Op.

    Each input is a pattern, a name to bind its symbol to (a list for a `many` slot, None if it
    is not given), or a list of those. An input that is not mentioned must not be given.
    """

    types: tuple[str, ...]
    name: str
    inputs: dict[str, Any]


def match(types: str, name: str, /, **inputs: Any) -> Pattern:
    """A pattern for one operator type, or for several separated by spaces."""
    return Pattern(tuple(types.split()), name, inputs)


_REWRITES: dict[str, list[tuple[Pattern, Replacer]]] = {}


def rewrite(pattern: Pattern) -> Callable[[Replacer], Replacer]:
    """Register a function from the pattern's bindings to what replaces its outputs, or None.

    It returns one value, or a tuple for the leading outputs. It is not called if something else
    reads the data of a value inside the pattern.
    """

    def register(replacer: Replacer) -> Replacer:
        for op_type in pattern.types:
            _REWRITES.setdefault(op_type, []).append((pattern, replacer))
        return replacer

    return register


def stored_shape(symbol: Symbol | None) -> tuple[int, ...]:
    """The shape of a parameter. Other declared shapes may be wrong, so they give `()`."""
    var = symbol.var if symbol else None
    return var.shape if var and var.persistable and -1 not in var.shape else ()


class Rewriter:
    """One sweep over a graph. What a rewrite makes can be part of the next match."""

    def __init__(self, graph: Graph) -> None:
        self.readers = Counter(graph.reads())
        self.producers: dict[Symbol, Node] = {}
        self.done: list[Node] = []
        for node in graph.nodes:
            self._visit(node)
        graph.nodes = self.done

    def _visit(self, node: Node) -> None:
        for pattern, replacer in _REWRITES.get(node.op.type, ()):
            if nodes := self._replacement(node, pattern, replacer):
                for replacing in nodes:
                    self._visit(replacing)
                return
        self.done.append(node)
        self.producers.update(dict.fromkeys(node.writes[:1], node))

    def _replacement(self, root: Node, pattern: Pattern, replacer: Replacer) -> list[Node]:
        bindings: dict[str, Any] = {}
        matched: list[Node] = []
        if not self._match(root, pattern, bindings, matched):
            return []
        inside = Counter(symbol for node in matched for symbol in node.reads)
        if any(self.readers[s] != inside[s] for node in matched[1:] for s in node.writes):
            return []
        made = Graph(origin=root.origin)
        with tracing(made):
            returned = replacer(**bindings)
        values = returned if type(returned) is tuple else (returned,)
        if returned is None or any(self.readers[s] for s in root.writes[len(values) :]):
            return []

        renamed = dict(zip(values, root.writes))
        made.substitute(renamed)
        for node in made.nodes:
            node.outputs = {s: [renamed.get(v, v) for v in vs] for s, vs in node.outputs.items()}
        self.readers.subtract(inside)
        self.readers.update(made.reads())
        return made.nodes

    def _match(
        self, node: Node, pattern: Pattern, bindings: dict[str, Any], matched: list[Node]
    ) -> bool:
        given = {slot for slot, symbols in node.inputs.items() if symbols}
        if node.op.type not in pattern.types or not given <= pattern.inputs.keys():
            return False
        bindings[pattern.name] = node.op
        matched.append(node)
        for slot, wanted in pattern.inputs.items():
            symbols = node.inputs.get(slot, [])
            if isinstance(wanted, list):
                if len(wanted) != len(symbols):
                    return False
                pairs: list[tuple[Any, Any]] = list(zip(wanted, symbols))
            else:
                is_list = slot in node.op.inputs and node.op.inputs[slot].many
                pairs = [(wanted, symbols if is_list else next(iter(symbols), None))]
            for part, symbol in pairs:
                if isinstance(part, str):
                    if bindings.setdefault(part, symbol) is not symbol:
                        return False
                elif not (
                    symbol in self.producers
                    and self._match(self.producers[symbol], part, bindings, matched)
                ):
                    return False
        return True

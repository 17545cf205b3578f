"""Passes as patterns: a tree of operators to look for, and a function that replaces it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from refluid.compiler.graph import Graph, Node, UseDef
from refluid.ops.tracing import tracing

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


def rewrite_patterns(graph: Graph) -> None:
    """One sweep over a graph. What a rewrite makes can be part of the next match."""
    rewriter = _Rewriter(UseDef(graph))
    for node in graph.nodes:
        rewriter.visit(node)
    graph.nodes = [*rewriter.done]


class _Rewriter:
    def __init__(self, uses: UseDef) -> None:
        self.uses = uses
        self.done: dict[Node, None] = {}  # in order

    def visit(self, node: Node) -> None:
        for pattern, replacer in _REWRITES.get(node.op.type, ()):
            if nodes := self._replacement(node, pattern, replacer):
                for replacing in nodes:
                    self.visit(replacing)
                return
        self.done[node] = None

    def _replacement(self, root: Node, pattern: Pattern, replacer: Replacer) -> list[Node]:
        bindings: dict[str, Any] = {}
        matched: list[Node] = []
        if not self._match(root, pattern, bindings, matched):
            return []
        inner = [symbol for node in matched[1:] for symbol in node.writes]
        if not set(self.uses.readers(*inner)).issubset(matched):
            return []
        made = Graph(origin=root.origin)
        with tracing(made):
            returned = replacer(**bindings)
        values = returned if type(returned) is tuple else (returned,)
        if returned is None or self.uses.readers(*root.writes[len(values) :]):
            return []

        renamed = dict(zip(values, root.writes))
        made.substitute(renamed)
        for node in made.nodes:
            node.outputs = {s: [renamed.get(v, v) for v in vs] for s, vs in node.outputs.items()}
        self.uses.replace(dict.fromkeys(matched), made.nodes)
        for node in matched:
            self.done.pop(node, None)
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
                    (writer := self.uses.writer(symbol))
                    and writer.writes[0] is symbol
                    and self._match(writer, part, bindings, matched)
                ):
                    return False
        return True

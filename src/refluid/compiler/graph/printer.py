"""A graph as text."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.loops import loop
from refluid.compiler.graph.nodes import Graph, Node

_LONGEST_ATTRIBUTE = 40


def format_graph(graph: Graph, remark: Callable[[Node], str] = lambda node: "") -> str:
    """One line for each node, with a loop's body and a group's parts indented below it."""
    return "\n".join(_Printer(remark).graph(graph, ""))


class _Printer:
    def __init__(self, remark: Callable[[Node], str]) -> None:
        self.remark = remark
        self.names: dict[Symbol, str] = {}
        self.versions: Counter[str] = Counter()

    def name(self, symbol: Symbol) -> str:
        """`%3` if it has no variable. The second value of a variable is `x#1`."""
        if symbol not in self.names:
            version = self.versions[symbol.name]
            self.versions[symbol.name] += 1
            suffix = f"#{version}" if version else ""
            self.names[symbol] = symbol.name + suffix if symbol.name else f"%{version}"
        return self.names[symbol]

    def listed(self, symbols: list[Symbol]) -> str:
        return ", ".join(map(self.name, symbols))

    def graph(self, graph: Graph, indent: str) -> Iterator[str]:
        for node in graph.nodes:
            yield from self.node(node, indent)
        yield f"{indent}return {self.listed(graph.results)}".rstrip()

    def node(self, node: Node, indent: str) -> Iterator[str]:
        op, inner = node.op, indent + "    "
        arguments = [
            f"{slot}=[{self.listed(given)}]" if len(given) > 1 else f"{slot}={self.listed(given)}"
            for slot, given in node.inputs.items()
            if given
        ]
        arguments += [
            f"{name}={_abridged(value)}"
            for name, value in op.attrs.items()
            if value != getattr(type(op), name, None)
        ]
        remark = self.remark(node)
        line = f"{indent}{self.listed(node.writes)} = {op.type}({', '.join(arguments)})"
        yield f"{line}  # {remark}" if remark else line
        for part in node.parts:
            yield from self.node(part, inner)
        if isinstance(op, loop):
            yield f"{inner}step({self.listed(op.body.parameters)}):"
            yield from self.graph(op.body.graph, inner + "    ")


def _abridged(value: Any) -> str:
    text = repr(value[:_LONGEST_ATTRIBUTE] if isinstance(value, list) else value)
    return text if len(text) <= _LONGEST_ATTRIBUTE else text[:_LONGEST_ATTRIBUTE] + "..."

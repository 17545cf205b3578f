"""Who writes each symbol of a graph, and who reads it."""

from collections import defaultdict
from collections.abc import Iterable

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.nodes import Graph, Node


class UseDef:
    """A snapshot of a graph. A pass that goes on using it reports its changes to `replace`."""

    def __init__(self, graph: Graph) -> None:
        self._writers: dict[Symbol, Node] = {}
        self._readers: dict[Symbol, list[Node | None]] = defaultdict(list)
        self.replace([], graph.nodes)
        for symbol in graph.results:
            self._readers[symbol].append(None)

    def writer(self, symbol: Symbol | None, op_type: str | None = None) -> Node | None:
        """The node that writes a symbol, provided that it is of the type asked for."""
        node = self._writers.get(symbol) if symbol else None
        return node if node and op_type in (None, node.op.type) else None

    def readers(self, *symbols: Symbol) -> list[Node | None]:
        """One entry for each reading. None stands for the graph's results."""
        return [node for symbol in symbols for node in self._readers.get(symbol, ())]

    def reader(
        self, symbol: Symbol, op_type: str, reads: list[Symbol] | None = None
    ) -> Node | None:
        """A node of this type that reads the symbol and, if `reads` is given, exactly those."""
        nodes = [node for node in self.readers(symbol) if node and node.op.type == op_type]
        return next((node for node in nodes if reads in (None, node.reads)), None)

    def replace(self, old: Iterable[Node], new: Iterable[Node]) -> None:
        for node in old:
            for symbol in node.reads:
                self._readers[symbol].remove(node)
            for symbol in node.writes:
                del self._writers[symbol]
        for node in new:
            for symbol in node.reads:
                self._readers[symbol].append(node)
            self._writers.update(dict.fromkeys(node.writes, node))

"""Graphs of operators in single-assignment form, and the tracer that builds them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from refluid.autodiff.dataflow import Symbol, flatten
from refluid.ir import OpDesc
from refluid.ops import GRAD, Op
from refluid.ops.tracing import Slots
from refluid.ops.tuning import slots_with_data_read


@dataclass(eq=False)
class Node:
    """One operator applied to symbols."""

    op: Op
    inputs: dict[str, list[Symbol]]
    outputs: dict[str, list[Symbol]]
    origin: OpDesc | None = None  # the user's operator that it came from

    @property
    def reads(self) -> list[Symbol]:
        return flatten(self.inputs)

    @property
    def reads_data(self) -> list[Symbol]:
        """The inputs of which it needs more than the spec."""
        slots = slots_with_data_read(type(self.op))
        return [symbol for slot, given in self.inputs.items() if slot in slots for symbol in given]

    @property
    def views(self) -> list[Symbol]:
        """The inputs whose memory an output may share."""
        if self.op.backward_for:  # it may hand on a gradient, but never a forward value
            return [s for slot, given in self.inputs.items() if slot.endswith(GRAD) for s in given]
        return self.reads_data if self.op.views else []

    @property
    def writes(self) -> list[Symbol]:
        return flatten(self.outputs)

    @property
    def sources(self) -> list[Symbol]:
        return [symbol for slot in self.op.sources for symbol in self.inputs.get(slot, ())]

    @property
    def results(self) -> list[Symbol]:
        return [symbol for slot in self.op.results for symbol in self.outputs[slot]]

    def __repr__(self) -> str:
        return f"{self.writes} = {self.op.type}({self.inputs})"


@dataclass(eq=False)
class Graph:
    """Nodes in the order in which they run, and the values that are wanted of them.

    Whatever they read and do not write is a parameter.
    """

    nodes: list[Node] = field(default_factory=list)
    results: list[Symbol] = field(default_factory=list)
    origin: OpDesc | None = None  # given to the nodes that are traced next

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        outputs = {
            slot: out.get(slot) or [Symbol() for _ in range(op.output_count(slot, inputs))]
            for slot in op.outputs
        }
        self.nodes.append(Node(op, inputs, outputs, self.origin))
        return outputs

    @property
    def parameters(self) -> list[Symbol]:
        written = {symbol for node in self.nodes for symbol in node.writes}
        return [symbol for symbol in dict.fromkeys(self.reads()) if symbol not in written]

    def reads(self) -> Iterator[Symbol]:
        """Every reading of a symbol, as a result too."""
        for node in self.nodes:
            yield from node.reads
        yield from self.results

    def substitute(self, replacements: dict[Symbol, Symbol]) -> None:
        """Read other symbols in place of some."""
        for node in self.nodes:
            node.inputs = {
                slot: [replacements.get(symbol, symbol) for symbol in symbols]
                for slot, symbols in node.inputs.items()
            }
        self.results = [replacements.get(symbol, symbol) for symbol in self.results]

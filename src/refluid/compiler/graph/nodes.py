"""Graphs of operators in single-assignment form, and the tracer that builds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from refluid.autodiff.dataflow import Symbol, flatten
from refluid.ir import OpDesc
from refluid.ops import GRAD, Op
from refluid.ops.composite import Composite
from refluid.ops.custom import inner_nodes_of, is_built_in
from refluid.ops.definition import data_inputs
from refluid.ops.tracing import Slots


@dataclass(eq=False)
class Node:
    """One operator applied to symbols."""

    op: Op
    inputs: dict[str, list[Symbol]]
    outputs: dict[str, list[Symbol]]
    origin: OpDesc | None = None  # the user's operator that it came from
    frees: list[Symbol] = field(default_factory=list)  # whose data nothing reads after it

    @property
    def parts(self) -> list["Node"]:
        """Of a group, the nodes that it stands for."""
        return inner_nodes_of(self.op)

    @property
    def reads(self) -> list[Symbol]:
        return flatten(self.inputs)

    @property
    def reads_data(self) -> list[Symbol]:
        """The inputs of which it needs more than the spec."""
        slots = data_inputs(type(self.op))
        return [symbol for slot, given in self.inputs.items() if slot in slots for symbol in given]

    @property
    def takes_attributes(self) -> bool:
        """Whether some input stands for an attribute."""
        return any(self.op.inputs[slot].attribute for slot, given in self.inputs.items() if given)

    @property
    def views(self) -> list[Symbol]:
        """The inputs whose memory an output may share."""
        if self.parts:
            return _viewed(self.parts, self.writes)
        # A loop's carried value may pass straight through.
        if is_built_in(self.op) and (body := getattr(self.op, "body", None)):
            viewed = {*_viewed(body.graph.nodes, body.graph.results), *body.carried}
            given = [s for slot in ("Carried", "Scanned", "Captured") for s in self.inputs[slot]]
            return [outer for outer, inner in zip(given, body.parameters) if inner in viewed]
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


def _viewed(nodes: list[Node], results: list[Symbol]) -> list[Symbol]:
    """What the nodes read from outside, and the results may share memory with."""
    viewed = set(results)
    for node in reversed(nodes):
        if not viewed.isdisjoint(node.writes):
            viewed.difference_update(node.writes)
            viewed.update(node.views)
    return [*viewed]


@dataclass(eq=False)
class Graph:
    """Nodes in the order in which they run, and the values that are wanted of them.

    Whatever they read and do not write is a parameter.
    """

    nodes: list[Node] = field(default_factory=list)
    results: list[Symbol] = field(default_factory=list)
    origin: OpDesc | None = None  # given to the nodes that are traced next
    owned: list[Symbol] = field(default_factory=list)  # parameters that it may overwrite
    precision: str = "float32"  # or "int8"; or "", for 8 bits only where they change no result

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        if isinstance(op, Composite):
            return op.expand(self, inputs, out)
        outputs = {
            slot: out.get(slot) or [Symbol() for _ in range(op.output_count(slot, inputs))]
            for slot in op.outputs
        }
        self.nodes.append(Node(op, inputs, outputs, self.origin))
        return outputs

    @property
    def parameters(self) -> list[Symbol]:
        written = {symbol for node in self.nodes for symbol in node.writes}
        read = [*(symbol for node in self.nodes for symbol in node.reads), *self.results]
        return [symbol for symbol in dict.fromkeys(read) if symbol not in written]

    def replace(self, changes: Mapping[Node, Node | None]) -> None:
        """Put other nodes in the places of some. None removes one."""
        self.nodes = [new for node in self.nodes if (new := changes.get(node, node))]

    def substitute(self, replacements: dict[Symbol, Symbol]) -> None:
        """Read other symbols in place of some. It does not reach into a group."""
        for node in self.nodes:
            node.inputs = {
                slot: [replacements.get(symbol, symbol) for symbol in symbols]
                for slot, symbols in node.inputs.items()
            }
        self.results = [replacements.get(symbol, symbol) for symbol in self.results]

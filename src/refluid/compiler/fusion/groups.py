"""Several pointwise nodes as one operator."""

from typing import Any

from refluid.compiler.fusion.evaluation import leaves
from refluid.compiler.graph import Node, Symbol, UseDef
from refluid.compiler.unsupported import Unsupported
from refluid.ir import EnforceNotMet
from refluid.ops import Op, anything, many, maybe_unset, optional
from refluid.ops.inference import infer
from refluid.values import Spec

VALUES = optional(many(maybe_unset(anything)))


class Group(Op):
    """It has no reference kernel: if no kernel takes it, its `inner_nodes` run one by one."""

    type = "group"
    inputs = {"X": VALUES, "Like": VALUES}  # of Like, only the specs are read
    outputs = {"Out": VALUES, "ShapeOnly": VALUES}
    pointwise = True
    symbols: dict[str, list[Symbol]]  # by slot, as the parts know them

    def infer(self, *inputs: list[Spec | None]) -> tuple[list[Any], ...]:
        specs = {
            s: spec
            for slot, given in zip(self.inputs, inputs)
            for s, spec in zip(self.symbols[slot], given)
        }
        for node in leaves(self.inner_nodes):
            given = {slot: [specs[s] for s in symbols] for slot, symbols in node.inputs.items()}
            try:
                inferred = infer(node.op, given)
            except EnforceNotMet as error:  # which the part will report
                raise Unsupported(f"{node.op.type}: {error}") from None
            specs.update(dict.fromkeys(node.writes))
            for slot, symbols in node.outputs.items():
                specs.update(zip(symbols, inferred[slot]))
        return tuple([specs[symbol] for symbol in self.symbols[slot]] for slot in self.outputs)

    def run(self, x: list[Any]) -> Any:
        raise AssertionError("a group runs through a kernel, or else through its parts")


def boundary_of(parts: list[Node], uses: UseDef) -> dict[str, list[Symbol]]:
    """A group's symbols by slot: what its parts read from outside, and what is read outside."""
    inside, written = set(parts), {symbol for node in parts for symbol in node.writes}
    data = dict.fromkeys(s for node in parts for s in node.reads_data if s not in written)
    read = dict.fromkeys(s for node in parts for s in node.reads if s not in written)
    symbols = {"X": [*data], "Like": [s for s in read if s not in data], "Out": [], "ShapeOnly": []}
    for symbol in (symbol for node in parts for symbol in node.writes):
        if readers := [node for node in uses.readers(symbol) if node not in inside]:
            is_read = any(node is None or symbol in node.reads_data for node in readers)
            symbols["Out" if is_read else "ShapeOnly"].append(symbol)
    return symbols


def group_node(kind: type[Group], parts: list[Node], symbols: dict[str, list[Symbol]]) -> Node:
    inputs, outputs = ({s: symbols[s] for s in side} for side in (kind.inputs, kind.outputs))
    return Node(
        kind().replace(inner_nodes=parts, symbols=symbols), inputs, outputs, parts[0].origin
    )

"""Attaching to a product or a convolution the pointwise work that follows it."""

from typing import Any

from refluid.compiler.fusion.groups import VALUES, Group, boundary_of, group_node
from refluid.compiler.graph import Graph, Node, UseDef
from refluid.compiler.passes.grouping import is_fusible

HEADS = {"conv2d_batch_norm", "fc", "mul", "sequence_conv_layer"}
"""Each has one output, and reads one input and then weights. `kernels/epilogues.py` runs them."""


class WithEpilogue(Group):
    """Its two parts are a head, and a pointwise node that reads the head's result."""

    type = "with_epilogue"
    inputs = Group.inputs | {"Weights": VALUES}
    pointwise = False

    def run(self, x: list[Any], weights: list[Any]) -> Any:  # type: ignore[override]
        return super().run(x)


def attach_epilogues(graph: Graph) -> None:
    """The pair runs where the pointwise node did, so that must be the head's first reader."""
    uses = UseDef(graph)
    changes: dict[Node, Node | None] = {}
    for head in graph.nodes:
        weights = head.reads[1:]
        if head.op.type not in HEADS or not all(weight.stored_shape for weight in weights):
            continue
        reader = next(iter(uses.readers(*head.writes)), None)
        if reader and reader not in changes and is_fusible(reader):
            symbols = boundary_of([head, reader], uses) | {"Weights": weights}
            symbols["X"] = [s for s in symbols["X"] if s not in weights]
            changes |= {head: None, reader: group_node(WithEpilogue, [head, reader], symbols)}
    graph.replace(changes)

"""Fusing a recurrence that trains with its projection, its reverse direction, and their gradients.

A pattern is a tree, so it cannot say that a value is read by a gradient that changes with it.
"""

from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph import Graph, Node, UseDef
from refluid.compiler.passes.recurrences import can_pair, fused_attrs, projects
from refluid.ops import GRAD, lookup
from refluid.ops.backward import backward_of

Changes = dict[Node, Node | None]  # what takes the place of each


def fuse_recurrences_in_training(graph: Graph) -> None:
    """Replace `gru` and `lstm`, and what is around them, with `trainable_*` operators."""
    for fuse, types in (
        (_with_projection, ("gru_backward", "lstm_backward")),
        (_with_reverse_direction, ("concat_backward",)),
    ):
        if roots := [node for node in graph.nodes if node.op.type in types]:
            uses = UseDef(graph)
            changes: Changes = {}
            for root in roots:
                if (more := fuse(root, uses)).keys().isdisjoint(changes):
                    changes.update(more)
            graph.replace(changes)


def _with_projection(back: Node, uses: UseDef) -> Changes:
    """Fuse one recurrence, if only it and the gradients read its gates and by-products."""
    (gates,), d_gates = back.inputs["Input"], back.outputs["Input" + GRAD][0]
    product, cell = uses.writer(gates), uses.writer(back.inputs["Hidden"][0])
    others = [back.inputs.get(slot) for slot in ("H0", "C0", "Cell" + GRAD)]
    if not (product and product.op.type in ("fc", "mul") and cell and gates in cell.reads):
        return {}
    x, projection, *shift = product.reads
    if any(others) or not projects(product.op, projection):
        return {}
    product_back = uses.reader(d_gates, "mul_backward", [x, projection, d_gates])
    shift_back = uses.reader(d_gates, "sum_like", [d_gates, *shift])
    absorbed = [node for node in (product, product_back, shift_back) if node]
    if not {*uses.readers(gates, d_gates, *cell.writes[1:])} <= {cell, back, *absorbed}:
        return {}

    own = {slot: cell.inputs.get(slot, []) for slot in ("Weight", "Bias")}
    inputs = {"X": [x], "Projection": [projection], "Shift": shift, **own}
    outputs = {"Out": cell.outputs["Hidden"], "Gates": [Symbol()], "Cell": [Symbol()]}
    d_x, d_projection = product_back.writes if product_back else (Symbol(), Symbol())
    d_shift = shift_back.writes if shift_back else [Symbol() for _ in shift]
    gradients = {"X": [d_x], "Projection": [d_projection], "Shift": d_shift}
    gradients |= {slot: back.outputs[slot + GRAD] for slot in own}
    fused, attrs = lookup(f"trainable_{cell.op.type}"), fused_attrs(cell.op)
    back_inputs = inputs | outputs | {"Out" + GRAD: back.inputs["Hidden" + GRAD]}
    back_outputs = {slot + GRAD: symbols for slot, symbols in gradients.items()}
    return dict.fromkeys(absorbed) | {
        cell: Node(fused(attrs), inputs, outputs, cell.origin),
        back: Node(backward_of(fused)(attrs), back_inputs, back_outputs, back.origin),
    }


def _with_reverse_direction(split: Node, uses: UseDef) -> Changes:
    """Fuse two recurrences of one input, if only their concatenation reads them."""
    halves = split.inputs["X"]
    cells: list[Any] = [uses.writer(half) for half in halves]
    if len({*cells}) != 2 or not all(n and n.op.type.startswith("trainable_") for n in cells):
        return {}
    join = uses.reader(halves[0], "concat", halves)
    backs: list[Any] = [uses.reader(half, f"{cells[0].op.type}_backward") for half in halves]
    left, right = cells
    if not (
        len(halves) == 2
        and join
        and all(backs)
        and join.op.attrs == split.op.attrs
        and left.inputs["X"] == right.inputs["X"]
        and can_pair(join.op, left.op, right.op, left.inputs, right.inputs)
        and {*uses.readers(*halves)} == {join, split, *backs}
        and uses.readers(*split.writes) == backs
    ):
        return {}

    # Both gradients of X go to one sum, or nowhere. The fused operator gives their total.
    d_x, d_x_too = (back.outputs["X" + GRAD][0] for back in backs)
    changes: Changes = dict.fromkeys([*cells, *backs])
    if readers := uses.readers(d_x, d_x_too):
        total = uses.reader(d_x, "sum")
        if not total or readers != [total, total] or d_x_too not in total.reads:
            return {}
        if len(terms := [term for term in total.reads if term is not d_x_too]) == 1:
            changes[total], d_x = None, total.writes[0]
        else:
            changes[total] = Node(total.op, {"X": terms}, total.outputs, total.origin)

    def both(pair: list[Any]) -> dict[str, list[Symbol]]:
        return {slot: pair[0][slot] + pair[1][slot] for slot in pair[0]}

    backwards = left.op.backwards + right.op.backwards
    inputs = both([left.inputs, right.inputs]) | {"X": left.inputs["X"]}
    outputs = left.outputs | {"Out": join.writes}
    back_inputs = inputs | outputs | {"Out" + GRAD: split.inputs["Out" + GRAD]}
    back_outputs = both([back.outputs for back in backs]) | {"X" + GRAD: [d_x]}
    forward, backward = (node.op.replace(backwards=backwards) for node in (left, backs[0]))
    return changes | {
        join: Node(forward, inputs, outputs, left.origin),
        split: Node(backward, back_inputs, back_outputs, backs[0].origin),
    }

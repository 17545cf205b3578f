"""Tracing that knows which values share a shape, though not what the shape is.

Gradient rules cannot see shapes, so they undo broadcasting that never took place, and keep values
only to know their shapes. Leaving those out as they are traced lets a training graph fuse too.
"""

from dataclasses import dataclass

from refluid.autodiff.dataflow import Symbol, flatten
from refluid.compiler.graph.nodes import Graph
from refluid.ops import GRAD, Op
from refluid.ops.definition import arguments
from refluid.ops.math.activations import Activation
from refluid.ops.math.elementwise import Elementwise
from refluid.ops.tracing import Slots

_SHAPED_LIKE = dict.fromkeys(["assign", "rnn_memory_helper", "scale", "sum"], "X")
_SHAPED_LIKE |= dict.fromkeys(["sum_like", "broadcast_like", "or_zeros"], "Like")


@dataclass(eq=False)
class Product:
    """The shape of a product with a stored matrix: `axis` is its last, of `width` elements."""

    axis: int
    width: int


def is_bias(bias: Symbol, x: Symbol, axis: int) -> bool:
    """Whether a parameter is known to have one element for each of x's columns."""
    shape = x.shape_id
    if not isinstance(shape, Product):
        return False
    return bias.stored_shape == (shape.width,) and axis in (-1, shape.axis)


class ShapeTrackingGraph(Graph):
    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        if op.type == "sum_like" and inputs["X"][0].shape_id is inputs["Like"][0].shape_id:
            return {"Out": inputs["X"]}
        if op.backward_for and isinstance(op, Activation):
            inputs = _without_x(op, inputs)
        outputs = super().trace(op, inputs, out, name)
        if shape_id := _shape_id(op, inputs):
            for symbol in flatten(outputs)[:1]:
                symbol.shape_id = shape_id
        return outputs


def _shape_id(op: Op, inputs: Slots) -> object:
    """Of the first output, if there is anything to know."""
    first = {slot: symbols[0] for slot, symbols in inputs.items() if symbols}
    x, y, attrs = first.get("X"), first.get("Y"), op.attrs
    if op.backward_for:
        return None
    if isinstance(op, Elementwise) and x and y:
        return x.shape_id if x.shape_id is y.shape_id or is_bias(y, x, op.axis) else None
    if op.type == "mul" and y and len(weight := y.stored_shape) == 2:
        return Product(attrs["x_num_col_dims"], weight[1])
    if op.type == "sequence_conv" and len(weight := first["Filter"].stored_shape) == 2:
        return Product(1, weight[1])
    like = x if isinstance(op, Activation) else first.get(_SHAPED_LIKE.get(op.type, ""))
    return like and like.shape_id


def _without_x(op: Op, inputs: Slots) -> Slots:
    """Where an activation's X would only lend its shape to its gradient, Out@GRAD can."""
    if any(argument.slot == "X" for argument in arguments(type(op), type(op).run)):
        return inputs
    return inputs | {"X": inputs["Out" + GRAD]}

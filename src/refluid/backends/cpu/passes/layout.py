"""Keeping images with their channels last, from one frozen convolution to the next.

A convolution is then a product of pixels by packed weights, with an epilogue like any other.
"""

from typing import Any

from refluid.compiler.graph import Graph, Node, Symbol, UseDef
from refluid.ops import Op
from refluid.ops.custom import is_built_in
from refluid.ops.math.elementwise import Elementwise
from refluid.ops.nn.folding import conv2d_batch_norm, to_channels_first
from refluid.ops.nn.windows import is_channels_last

_CONVOLUTIONS = {"conv2d", "depthwise_conv2d", "conv2d_batch_norm"}
_LAYOUT_ATTRIBUTES = {"pool2d": "data_format"} | dict.fromkeys(
    ("affine_channel", "batch_norm", "nearest_interp", "nearest_interp_v2"), "data_layout"
)

Twins = dict[Symbol, Symbol]
"""For an NCHW image, the same as NHWC."""


def keep_channels_last(graph: Graph) -> None:
    """Each image is also converted back, for other readers. Most of those nodes are then dead."""
    uses, nodes = UseDef(graph), []
    twins: Twins = {}
    for node in graph.nodes:
        is_convolution = _is_frozen_convolution(node, uses)
        op = _convolution(node, twins) if is_convolution else _follower(node, twins)
        if op is None:
            nodes.append(node)
            continue
        inputs = {slot: [twins.get(s, s) for s in given] for slot, given in node.inputs.items()}
        nodes.append(Node(op, inputs, dict(node.outputs), node.origin))
        if not (is_convolution and is_channels_last(node.op.attrs["data_format"])):
            slot = op.results[0] if op.results else next(iter(op.outputs))
            (image,) = node.outputs[slot]
            nodes[-1].outputs[slot] = [twins.setdefault(image, Symbol())]
            back = {"X": [twins[image]]}, {"Out": [image]}
            nodes.append(Node(to_channels_first(), *back, node.origin))
    graph.nodes = nodes


def _is_frozen_convolution(node: Node, uses: UseDef) -> bool:
    """Whether it has one group, or one for each channel, and nothing trains its filter."""
    op: Any = node.op
    if op.type not in _CONVOLUTIONS or (op.type != "conv2d_batch_norm" and len(node.reads) > 2):
        return False
    (filter,) = node.inputs["Filter"]
    return (
        len(filter.stored_shape) == 4
        and (op.groups == 1 or filter.stored_shape[:2] == (op.groups, 1))
        and all(reader and reader.op.type in _CONVOLUTIONS for reader in uses.readers(filter))
    )


def _convolution(node: Node, twins: Twins) -> Op | None:
    attrs = node.op.attrs | {"output_format": "NHWC"}
    if node.inputs["Input"][0] in twins:
        if is_channels_last(attrs["data_format"]):  # it takes the image's lines for channels
            return None
        attrs["data_format"] = "NHWC"
    return conv2d_batch_norm(attrs)


def _follower(node: Node, twins: Twins) -> Op | None:
    """What does the node's work on channels-last images, if it reads such and that is known."""
    op: Any = node.op
    images = [symbol in twins for symbol in node.reads]
    if isinstance(op, Elementwise) and images == [False, True]:
        return op if node.reads[0].stored_shape == (1,) and op.axis == -1 else None
    if not images or not images[0]:
        return None
    if attribute := _LAYOUT_ATTRIBUTES.get(op.type):
        fits = getattr(op, attribute) == "NCHW" and getattr(op, "frozen", True)
        return op.replace(**{attribute: "NHWC"}) if fits and not any(images[1:]) else None
    if op.type == "concat":
        return op.replace(axis=3) if op.axis == 1 and all(images) else None
    if isinstance(op, Elementwise):
        shape = node.reads[1].stored_shape
        if (images[1] and op.axis in (-1, 0)) or (shape == (1,) and -1 <= op.axis < 4):
            return op.replace(axis=-1)
        return op.replace(axis=3) if len(shape) == 1 and op.axis == 1 else None
    # With no attribute that names an axis, a formula treats every element alike.
    is_uniform = is_built_in(op) and op.pointwise and not {"axis", "dim"} & op.attrs.keys()
    return op if is_uniform and all(images) and len(node.writes) == 1 else None

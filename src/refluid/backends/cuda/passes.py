"""The GPU's passes. Each saves launches."""

from collections.abc import Mapping, Sized
from typing import Any

from refluid.compiler.graph import Graph, Node, Symbol
from refluid.ops import Op, apply, many
from refluid.ops.definition import per_operator
from refluid.ops.inference import by_slot, infer
from refluid.ops.nn.convolution import conv2d
from refluid.ops.nn.windows import is_channels_last
from refluid.ops.tracing import tracing

JOINED = "sgd", "momentum", "adam"


def expose_pointwise(graph: Graph) -> None:
    """Take biases and folded normalisations out of their products, to join the group after them."""
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        parts = Graph(origin=node.origin)
        given = {slot.lower(): symbols[0] for slot, symbols in node.inputs.items() if symbols}
        with tracing(parts):
            if node.op.type in _EXPANSIONS:
                _EXPANSIONS[node.op.type](node.op, **given)
        if parts.nodes:
            (slot,) = parts.nodes[-1].outputs
            parts.nodes[-1].outputs = {slot: node.writes}
        graph.nodes += parts.nodes or [node]


def _fc(op: Any, input: Symbol, w: Symbol, bias: Symbol | None = None) -> None:
    is_plain = not (op.activation_type or op.padding_weights) and len(w.stored_shape) == 2
    if is_plain and bias and bias.stored_shape == w.stored_shape[1:]:
        product = apply("mul", X=input, Y=w, x_num_col_dims=op.in_num_col_dims)
        apply("elementwise_add", X=product, Y=bias)


def _sequence_conv(op: Any, x: Symbol, filter: Symbol, bias: Symbol) -> None:
    apply("elementwise_add", X=apply("sequence_conv", X=x, Filter=filter, **op.attrs), Y=bias)


def _conv2d_batch_norm(op: Any, input: Symbol, filter: Symbol, **norm: Symbol) -> None:
    if "variance" not in norm or op.output_format:
        return
    axis = -1 if is_channels_last(op.data_format) else 1
    y = apply("conv2d", Input=input, Filter=filter, **conv2d(op.attrs).attrs)
    # Broadcast first, so that the root is taken in the same loop as the rest.
    variance = apply("broadcast_like", X=norm["variance"], Like=y, axis=axis)
    norm["root"] = apply("sqrt", X=apply("scale", X=variance, bias=op.epsilon))
    for verb, name in zip(("add", "sub", "div", "mul", "add"), _NORMALISING):
        if name in norm:
            y = apply(f"elementwise_{verb}", X=y, Y=norm[name], axis=axis)


_NORMALISING = "shift", "mean", "root", "scale", "bias"
_EXPANSIONS: dict[str, Any] = {
    "fc": _fc,
    "sequence_conv_layer": _sequence_conv,
    "conv2d_batch_norm": _conv2d_batch_norm,
}


def mark_fresh_statistics(graph: Graph) -> None:
    """In training, batch norm gives no view of Scale or Bias, so updating those needs no copy."""
    for node in graph.nodes:
        if node.op.type == "batch_norm" and not node.op.frozen:  # type: ignore[attr-defined]
            node.op = node.op.replace(views=False)


class JointUpdate(Op):
    """The optimizer `one`, for each of several parameters. Every slot is a list."""

    differentiable = False
    one: Any

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs["Param"])

    def infer(self, *inputs: list[Any]) -> tuple[list[Any], ...]:
        each = [dict(zip(self.inputs, zip(specs))) for specs in zip(*inputs)]
        return self._by_slot([infer(self.one, specs) for specs in each])

    def run(self, *inputs: list[Any]) -> tuple[list[Any], ...]:
        return self._by_slot([by_slot(self.one, self.one.run(*given)) for given in zip(*inputs)])

    def _by_slot(self, results: list[dict[str, list[Any]]]) -> tuple[list[Any], ...]:
        return tuple([each[slot][0] for each in results] for slot in self.outputs)


@per_operator
def _joint(one: type[Op]) -> type[JointUpdate]:
    members = {
        "__module__": __name__,
        "type": f"joint_{one.type}",
        "inputs": {name: many(slot) for name, slot in one.inputs.items() if not slot.attribute},
        "outputs": {name: many(slot) for name, slot in one.outputs.items()},
        "updates": one.updates,
    }
    return type("JointUpdate", (JointUpdate,), members)


def join_updates(graph: Graph) -> None:
    """Make one node of like updates. It runs where the last did, if none is read before then."""
    runs: list[list[Node]] = []
    growing: dict[Any, list[Node]] = {}
    written: set[Symbol] = set()
    for node in graph.nodes:
        if node.op.effects or not written.isdisjoint(node.reads):
            growing, written = {}, set()
        if key := _kind_of_update(node):
            if key not in growing:
                runs.append(growing.setdefault(key, []))
            growing[key].append(node)
            written.update(node.writes)

    changes: dict[Node, Node | None] = {}
    for nodes in (run for run in runs if len(run) > 1):
        op = _joint(type(nodes[0].op))().replace(one=nodes[0].op)
        inputs = {slot: [node.inputs[slot][0] for node in nodes] for slot in op.inputs}
        outputs = {slot: [node.outputs[slot][0] for node in nodes] for slot in op.outputs}
        changes |= dict.fromkeys(nodes) | {nodes[-1]: Node(op, inputs, outputs, nodes[0].origin)}
    graph.replace(changes)


def _kind_of_update(node: Node) -> Any:
    """What updates must share to be joined, or None."""
    op = node.op
    if op.type not in JOINED or node.takes_attributes:
        return None
    if len(node.reads) != len(_joint(type(op)).inputs) or len(node.writes) != len(op.outputs):
        return None
    return op.type, *op.attrs.values(), frozenset(s.var.dtype for s in node.reads if s.var)

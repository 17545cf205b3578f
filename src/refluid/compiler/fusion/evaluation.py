"""Running nodes on symbolic tensors."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from refluid.compiler.fusion.statements import constant
from refluid.compiler.fusion.tensors import SymbolicTensor
from refluid.compiler.graph import Node, Symbol
from refluid.compiler.unsupported import Unsupported, require
from refluid.ir import EnforceNotMet
from refluid.ops.definition import arguments
from refluid.ops.inference import by_slot, infer
from refluid.ops.math.broadcasting import aligned_shape
from refluid.values import Spec, Tensor

Rules = dict[str, Callable[..., Any]]
"""What stands in for an operator's `run`, by its type. A rule names its arguments as `run` does.

It may also name the data of an input that has only a spec, to learn its rows.
"""
Values = dict[Symbol, Tensor | None]


def leaves(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes, with each group replaced by its parts."""
    for node in nodes:
        yield from leaves(node.parts) if node.parts else [node]


def evaluate(node: Node, values: Values, rules: Mapping[str, Callable[..., Any]]) -> None:
    """Add a node's outputs to `values`."""
    op = node.op
    given = {slot: [values[s] for s in symbols] for slot, symbols in node.inputs.items()}
    try:
        specs = infer(op, {slot: [t and t.spec for t in each] for slot, each in given.items()})
        rule = rules.get(op.type) or type(op).run
        asked, found = [], list[Any]()
        for slot, part, _ in arguments(type(op), rule):
            if slot in op.inputs:
                found = [
                    t if part == "tensor" else t and getattr(t, part) for t in given.get(slot, ())
                ]
            else:
                found = specs[slot]
            is_list = (op.inputs.get(slot) or op.outputs[slot]).many
            asked.append(found if is_list else next(iter(found), None))
        results = by_slot(op, rule(op, *asked))
    except (Unsupported, EnforceNotMet) as reason:  # the operator itself will report an error
        raise Unsupported(f"{op.type}: {reason}") from None

    for slot, symbols in node.outputs.items():
        values.update(dict.fromkeys(symbols))
        for symbol, data, spec in zip(symbols, results[slot], specs[slot]):
            values[symbol] = tensor = data if type(data) is Tensor else spec and Tensor(data, spec)
            if tensor and tensor.data is not None and not _agrees(*tensor[:2]):
                raise Unsupported(f"{op.type}: it gives no tensor of its inferred spec")


def _agrees(data: Any, spec: Spec) -> bool:
    return type(data) is SymbolicTensor and data.shape == spec.shape and data.dtype == spec.dtype


def spread(x: SymbolicTensor, like: SymbolicTensor) -> SymbolicTensor:
    """x, broadcast to the shape of `like`."""
    return like.of_expr(x.broadcast(like.shape, like.rows), x.dtype)


def _fill_like(self: Any, x: SymbolicTensor, out_spec: Spec) -> SymbolicTensor:
    require(out_spec.dtype == x.trace.dtype, "it fills with integers")
    return x.of_expr(constant(getattr(self, "value", 0)), out_spec.dtype)


def _broadcast_like(self: Any, x: SymbolicTensor, like: SymbolicTensor) -> SymbolicTensor:
    return spread(x.reshape(aligned_shape(x.shape, like.ndim, self.axis)), like)


def _unreduce(self: Any, x: SymbolicTensor, like: SymbolicTensor) -> SymbolicTensor:
    return spread(x.reshape(self.kept(like.shape)), like)


def _reduce_sum_backward(self: Any, x: SymbolicTensor, d_out: SymbolicTensor) -> SymbolicTensor:
    return _unreduce(self, d_out, x)


POINTWISE_RULES: Rules = {
    "broadcast_like": _broadcast_like,
    "fill_any_like": _fill_like,
    "fill_zeros_like": _fill_like,
    "fill_zeros_like2": _fill_like,
    "reduce_sum_backward": _reduce_sum_backward,
    "unreduce": _unreduce,
}
"""For the pointwise operators whose reference kernels allocate arrays."""

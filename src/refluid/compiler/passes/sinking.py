"""Sinking below a loop the sums of its weights' gradients, as one product for all steps."""

from collections.abc import Iterator
from typing import Any

from refluid.compiler.graph import Body, Graph, Node, Symbol, UseDef, loop
from refluid.compiler.lowering.shapes import is_bias
from refluid.ops import add_values, apply
from refluid.ops.tracing import tracing

_TO_THE_END = 1 << 20


def sink_accumulations(graph: Graph) -> None:
    """Replace a sum over steps of weight or bias gradients by one product or sum after them."""
    nodes, graph.nodes = graph.nodes, []
    with tracing(graph):
        for node in nodes:
            graph.nodes.append(node)
            if isinstance(node.op, loop) and not node.op.is_branch and node.outputs["Accumulated"]:
                graph.origin = node.origin
                _Sinker(node, node.op.body).sink()


class _Sinker:
    def __init__(self, node: Node, body: Body) -> None:
        self.node, self.body = node, body
        self.captured = dict(zip(body.captured, node.inputs["Captured"]))
        self.arrays = dict(zip(body.scanned, node.inputs["Scanned"]))
        self.uses = UseDef(body.graph)
        self.next_carried, self.stacked, self.accumulated = body.results
        self.joined: dict[object, Symbol] = {}

    def sink(self) -> None:
        pairs = list(zip(self.accumulated, self.node.outputs["Accumulated"]))
        self.accumulated, self.node.outputs["Accumulated"] = [], []
        for result, output in pairs:
            terms = list(self._terms(result))
            totals = [self._after_loop(term) or self._accumulated(term) for term in terms]
            apply("assign", X=add_values(totals), out=output)
        self.body.set_results(self.next_carried, self.stacked, self.accumulated)

    def _terms(self, symbol: Symbol) -> Iterator[Symbol]:
        producer = self.uses.writer(symbol, "sum")
        if producer and len(self.uses.readers(symbol)) == 1:
            for term in producer.reads:
                yield from self._terms(term)
        else:
            yield symbol

    def _accumulated(self, term: Symbol) -> Symbol:
        self.accumulated.append(term)
        self.node.outputs["Accumulated"].append(Symbol())
        return self.node.outputs["Accumulated"][-1]

    def _after_loop(self, term: Symbol) -> Symbol | None:
        """The sum of a term over all steps, if there is a better way than step by step."""
        if not (producer := self.uses.writer(term)):
            return None
        op = producer.op
        given = {slot: symbols[0] for slot, symbols in producer.inputs.items() if symbols}
        fixed = {slot: self.captured[s] for slot, s in given.items() if s in self.captured}
        (slot,) = (slot for slot, symbols in producer.outputs.items() if term in symbols)
        match op.backward_for.type if op.backward_for else op.type, slot:
            case "mul", "Y@GRAD" if "Y" in fixed:
                weight, axes = fixed["Y"], op.attrs["y_num_col_dims"]
                x = self._rows(given["X"], weight, 0, axes)
                d_out = {"Out@GRAD": self._rows(given["Out@GRAD"], weight, axes, _TO_THE_END)}
                return apply("mul_grad", X=x, Y=weight, y_num_col_dims=axes, **d_out)[1]
            case "matmul", "Y@GRAD" if "Y" in fixed and _is_plain(op, fixed["Y"]):
                x = self._rows(given["X"], fixed["Y"], 0, 1)
                d_out = {"Out@GRAD": self._rows(given["Out@GRAD"], fixed["Y"], 1, 2)}
                return apply("mul_grad", X=x, Y=fixed["Y"], **d_out)[1]
            case "sum_like", _ if "Like" in fixed and is_bias(
                fixed["Like"], given["X"], op.attrs["axis"]
            ):
                rows = self._rows(given["X"], fixed["Like"], 0, 1)
                return apply("sum_like", X=rows, Like=fixed["Like"])
            case "shrink_rnn_memory", _ if op.backward_for and "X" in fixed:
                return apply("pad_rows", X=self._accumulated(given["Out@GRAD"]), Like=fixed["X"])
            case "gru_unit", "Weight@GRAD" | "Bias@GRAD" if "Weight" in fixed:
                weight, (d_input,) = fixed["Weight"], producer.outputs["Input@GRAD"]
                d_rows = self._rows(d_input, weight, 1, 2)
                if slot == "Bias@GRAD":
                    return (
                        apply("sum_like", X=d_rows, Like=fixed["Bias"]) if "Bias" in fixed else None
                    )
                gates, before = (
                    self._rows(given["Gate"], weight, 1, 2),
                    self._rows(given["HiddenPrev"], weight, 0, 1),
                )
                return apply("gru_weight_gradient", Gate=gates, HiddenPrev=before, DInput=d_rows)
        return None

    def _rows(self, step: Symbol, like: Symbol, start: int, end: int) -> Symbol:
        key = step, like.stored_shape[start:end] or (like, start)
        if key not in self.joined:
            attrs = {"start": start, "end": end}
            self.joined[key] = apply("join_rows", X=self._array(step), Like=like, **attrs)
        return self.joined[key]

    def _array(self, step: Symbol) -> Symbol:
        """A value of the body, from every step."""
        if step not in self.arrays:
            self.stacked.append(step)
            self.arrays[step] = Symbol()
            self.node.outputs["Stacked"].append(self.arrays[step])
        return self.arrays[step]


def _is_plain(matmul: Any, weight: Symbol) -> bool:
    transposes = matmul.transpose_X or matmul.transpose_Y
    return len(weight.stored_shape) == 2 and matmul.alpha == 1 and not transposes

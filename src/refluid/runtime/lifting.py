"""Moving work out of loops: what every step would repeat, and what all steps can do at once."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.ops import add_values, apply
from refluid.ops.tracing import Slots, current_tracer, tracing
from refluid.runtime.graph import Graph, Node
from refluid.runtime.loop import Body, loop
from refluid.runtime.rewriting import stored_shape
from refluid.runtime.simplifying import is_bias

_TO_THE_END = 1 << 20


def lift_before(body: Body, inputs: Slots, wholes: dict[Symbol, Symbol]) -> None:
    """Trace, ahead of a loop, its invariant nodes and the products of its scanned inputs.

    `wholes` has the tensor that a scanned array was split from. This comes before
    differentiation, so the gradients of what is lifted are outside the loop too.
    """
    outer = dict(zip(body.captured, inputs["Captured"]))
    arrays = zip(body.scanned, inputs["Scanned"])
    whole = {step: wholes[array] for step, array in arrays if array in wholes}
    nodes, body.graph.nodes = body.graph.nodes, []
    invariant, once = set(outer), Body(type(body.graph)())
    for node in nodes:
        x, y = (next(iter(node.inputs.get(slot, ())), None) for slot in "XY")
        if invariant.issuperset(node.reads) and _is_pure(node):
            invariant.update(node.writes)
            if node.reads:
                once.graph.nodes.append(node)
                continue
            current_tracer().trace(node.op, {}, node.outputs, None)  # a constant cannot fail
            outer.update(zip(node.writes, node.writes))
            body.captured += node.writes
            inputs["Captured"] += node.writes
        elif node.op.type == "mul" and x in whole and y in outer and node.writes:
            attrs = node.op.attrs
            attrs["x_num_col_dims"] += 1
            products = apply("mul", X=whole[x], Y=outer[y], **attrs)
            body.scanned += node.writes
            inputs["Scanned"].append(apply("split_steps", X=products))
        else:
            body.graph.nodes.append(node)
    if once.graph.nodes:
        _run_once_if_entered(once, body, inputs, outer)


def _run_once_if_entered(
    once: Body, body: Body, inputs: Slots, outer: dict[Symbol, Symbol]
) -> None:
    """Hoisted work goes in a branch: the loop's condition may be what guards a division."""
    if body.condition:
        condition = inputs["Carried"][body.carried.index(body.condition)]
        entered = apply("branch_steps", X=[condition], is_scalar_condition=True)
    else:
        (steps,) = inputs["Steps"]
        entered = apply("elementwise_min", X=steps, Y=apply("fill_any_like", X=steps, value=1))
    values = [symbol for node in once.graph.nodes for symbol in node.writes]
    once.captured = once.graph.parameters
    once.carried, finals = ([Symbol(s.name, s.var) for s in values] for _ in range(2))
    once.set_results(values, [], [])
    given = {
        "Carried": [apply("or_zeros")] * len(values),
        "Scanned": [],
        "Captured": [outer[symbol] for symbol in once.captured],
        "Steps": [entered],
    }
    current_tracer().trace(loop({"is_branch": True}).but(body=once), given, {"Final": finals}, None)
    body.captured += values
    inputs["Captured"] += finals


def _is_pure(node: Node) -> bool:
    op = node.op
    return not (op.effects or op.random or op.updates or isinstance(op, loop))


def _is_plain(matmul: Any) -> bool:
    return matmul.alpha == 1 and not (matmul.transpose_X or matmul.transpose_Y)


def lift_sums(graph: Graph) -> None:
    """Replace a sum over steps of weight or bias gradients by one product or sum after them."""
    nodes, graph.nodes = graph.nodes, []
    with tracing(graph):
        for node in nodes:
            graph.nodes.append(node)
            if isinstance(node.op, loop) and not node.op.is_branch and node.outputs["Summed"]:
                graph.origin = node.origin
                _SumLifter(node, node.op.body).lift()


class _SumLifter:
    def __init__(self, node: Node, body: Body) -> None:
        self.node, self.body = node, body
        self.captured = dict(zip(body.captured, node.inputs["Captured"]))
        self.arrays = dict(zip(body.scanned, node.inputs["Scanned"]))
        self.producers = {symbol: inner for inner in body.graph.nodes for symbol in inner.writes}
        self.readers = Counter(body.graph.reads())
        self.next_carried, self.listed, self.summed = body.results
        self.joined: dict[object, Symbol] = {}

    def lift(self) -> None:
        pairs = list(zip(self.summed, self.node.outputs["Summed"]))
        self.summed, self.node.outputs["Summed"] = [], []
        for result, output in pairs:
            terms = list(self._terms(result))
            totals = [self._after_loop(term) or self._summed(term) for term in terms]
            apply("assign", X=add_values(totals), out=output)
        self.body.set_results(self.next_carried, self.listed, self.summed)

    def _terms(self, symbol: Symbol) -> Iterator[Symbol]:
        producer = self.producers.get(symbol)
        if producer and producer.op.type == "sum" and self.readers[symbol] == 1:
            for term in producer.reads:
                yield from self._terms(term)
        else:
            yield symbol

    def _summed(self, term: Symbol) -> Symbol:
        self.summed.append(term)
        self.node.outputs["Summed"].append(Symbol())
        return self.node.outputs["Summed"][-1]

    def _after_loop(self, term: Symbol) -> Symbol | None:
        """The sum of a term over all steps, if there is a better way than step by step."""
        if not (producer := self.producers.get(term)):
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
            case "matmul", "Y@GRAD" if len(stored_shape(fixed.get("Y"))) == 2 and _is_plain(op):
                x = self._rows(given["X"], fixed["Y"], 0, 1)
                d_out = {"Out@GRAD": self._rows(given["Out@GRAD"], fixed["Y"], 1, 2)}
                return apply("mul_grad", X=x, Y=fixed["Y"], **d_out)[1]
            case "sum_like", _ if "Like" in fixed and is_bias(
                fixed["Like"], given["X"], op.attrs["axis"]
            ):
                rows = self._rows(given["X"], fixed["Like"], 0, 1)
                return apply("sum_like", X=rows, Like=fixed["Like"])
            case "shrink_rnn_memory", _ if op.backward_for and "X" in fixed:
                return apply("pad_rows", X=self._summed(given["Out@GRAD"]), Like=fixed["X"])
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
        key = step, stored_shape(like)[start:end] or (like, start)
        if key not in self.joined:
            attrs = {"start": start, "end": end}
            self.joined[key] = apply("join_rows", X=self._array(step), Like=like, **attrs)
        return self.joined[key]

    def _array(self, step: Symbol) -> Symbol:
        """A value of the body, from every step."""
        if step not in self.arrays:
            self.listed.append(step)
            self.arrays[step] = Symbol()
            self.node.outputs["Listed"].append(self.arrays[step])
        return self.arrays[step]

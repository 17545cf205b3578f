"""Differentiating a graph: by rules for plain nodes, and by a second loop for a loop."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.autodiff.rules import apply_vjp
from refluid.autodiff.walk import walk_backward
from refluid.compiler.graph.loops import Body, loop
from refluid.compiler.graph.nodes import Node
from refluid.ops import add_values, apply
from refluid.ops.tracing import Slots, current_tracer, tracing


@dataclass
class Differentiator:
    """Adds gradient nodes to the graph that is being traced."""

    stopped: Collection[str]  # variables inside loops that pass no gradient
    final: bool  # whether the gradients will not themselves be differentiated

    def gradients(
        self, nodes: Sequence[Node], seeds: Iterable[tuple[Symbol, Any]], wanted: Iterable[Symbol]
    ) -> dict[Symbol, Any]:
        return walk_backward(nodes, seeds, set(wanted), self._vjp, add_values, self._blocked)

    def _blocked(self, symbol: Symbol) -> bool:
        return not symbol.differentiable or symbol.name in self.stopped

    def _vjp(
        self, node: Node, grad_outputs: dict[Symbol, Any], needs_grad: set[Symbol]
    ) -> Iterator[tuple[Symbol, Any]]:
        for result, gradient in grad_outputs.items():
            gradient.shape_id = result.shape_id
        if isinstance(node.op, loop):
            yield from self._loop_vjp(node, node.op, grad_outputs, needs_grad)
            return
        slots = [
            slot for slot in node.op.sources if needs_grad.intersection(node.inputs.get(slot, ()))
        ]
        given = {
            slot: [grad_outputs.get(s) for s in node.outputs[slot]] for slot in node.op.results
        }
        values = node.outputs | node.inputs
        for slot, parts in apply_vjp(node.op, values, given, slots, self.final):
            for symbol, part in zip(node.inputs[slot], parts):
                if part is not None and symbol in needs_grad:
                    yield symbol, part

    def _loop_vjp(
        self, node: Node, op: loop, grad_outputs: dict[Symbol, Any], needs_grad: set[Symbol]
    ) -> Iterator[tuple[Symbol, Any]]:
        body = op.body
        outer = dict(zip(body.parameters, [s for slot in op.inputs for s in node.inputs[slot]]))
        next_carried, stacked, accumulated = body.results
        back = Body(type(body.graph)(origin=node.origin))
        inputs: Slots = {"Carried": [], "Scanned": [], "Captured": []}
        seeds: list[tuple[Symbol, Symbol]] = []

        def receive(slot: str, parameters: list[Symbol], result: Symbol, gradient: Any) -> None:
            parameters.append(Symbol())
            inputs[slot].append(gradient)
            seeds.append((result, parameters[-1]))

        carried = []
        for parameter, result, final in zip(body.carried, next_carried, node.outputs["Final"]):
            if not self._blocked(parameter):
                carried.append(parameter)
                receive(
                    "Carried", back.carried, result, grad_outputs.get(final) or apply("or_zeros")
                )
        for slot, parameters, results, outputs in (
            ("Scanned", back.scanned, stacked, node.outputs["Stacked"]),
            ("Captured", back.captured, accumulated, node.outputs["Accumulated"]),
        ):
            for result, output in zip(results, outputs):
                if output in grad_outputs:
                    receive(slot, parameters, result, grad_outputs[output])

        wanted = carried + [p for p in body.scanned + body.captured if outer[p] in needs_grad]
        with tracing(back.graph):
            dense = [(result, apply("or_zeros", X=seed, Like=result)) for result, seed in seeds]
            found = self.gradients(body.graph.nodes, dense, wanted)
            scanned = [parameter for parameter in body.scanned if parameter in found]
            captured = [parameter for parameter in body.captured if parameter in found]
            back.set_results(
                [found.get(parameter) or apply("or_zeros") for parameter in carried],
                [found[parameter] for parameter in scanned],
                [found[parameter] for parameter in captured],
            )
        _pass_forward_values(node, body, outer, back, inputs, self.final)

        inputs["Steps"] = node.outputs["Count"]
        backward = op.replace(body=back, reverse=not op.reverse)
        made = current_tracer().trace(backward, inputs, {}, None)
        gradients = made["Final"] + made["Stacked"] + made["Accumulated"]
        for parameter, gradient in zip(carried + scanned + captured, gradients):
            if outer[parameter] in needs_grad:
                yield outer[parameter], apply("or_zeros", X=gradient, Like=outer[parameter])


def _pass_forward_values(
    node: Node, body: Body, outer: dict[Symbol, Symbol], back: Body, inputs: Slots, final: bool
) -> None:
    """Give the backward body what it reads of the forward one, which lists what it must."""
    own, captured, scanned = set(back.parameters), set(body.captured), set(body.scanned)
    next_carried, stacked, accumulated = body.results
    data_read = {*back.graph.results, *(s for each in back.graph.nodes for s in each.reads_data)}
    for symbol in back.graph.parameters:
        if symbol in captured:
            back.captured.append(symbol)
            inputs["Captured"].append(outer[symbol])
        elif symbol not in own:
            if symbol not in scanned:
                with tracing(body.graph):
                    is_spec = final and symbol not in data_read
                    stacked.append(apply("shape_only", X=symbol) if is_spec else symbol)
                node.outputs["Stacked"].append(Symbol())
            back.scanned.append(symbol)
            inputs["Scanned"].append(
                outer[symbol] if symbol in scanned else node.outputs["Stacked"][-1]
            )
    body.set_results(next_carried, stacked, accumulated)

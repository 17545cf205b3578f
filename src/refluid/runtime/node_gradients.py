"""The gradient rule of one operator on the tape: applied step by step, or compiled."""

from collections.abc import Sequence
from typing import Any

from refluid.autodiff.rules import apply_vjp
from refluid.backends import Backend
from refluid.compiler.graph import Graph, Symbol
from refluid.compiler.pipeline import passes, run_passes
from refluid.ops import GRAD, Context, Op
from refluid.ops.definition import argument_name
from refluid.ops.tracing import tracing
from refluid.runtime.eager import Eager, TapeNode
from refluid.runtime.routine import Routine

USES = 8  # of a rule before it is compiled, so that one which is seldom used never is

Parts = list[tuple[int, Any]]
"""Gradients, each with the number of the input that it is for."""


def apply_rule(
    node: TapeNode, values: list[Any], d_outputs: list[Any], needed: Sequence[int], final: bool
) -> Parts:
    """Under the current tracer. `values` stand for the node's inputs and then its outputs."""
    op, call = node.op, node.call
    slots = dict.fromkeys(call.reads[index] for index in needed)
    if final and hasattr(op, "backward") and not op.backward_for:
        op = Op.replace(op, wanted=frozenset([argument_name(slot + GRAD) for slot in slots]))
    operands = {slot: values[len(call.reads) :][span] for slot, span in call.spans.items()}
    operands |= {slot: values[span] for slot, span in call.input_spans.items()}
    given = {slot: d_outputs[call.spans[slot]] for slot in op.results}
    return [
        (index, part)
        for slot, parts in apply_vjp(op, operands, given, slots, final)
        for index, part in enumerate(parts, call.input_spans[slot].start)
        if part is not None and index in needed
    ]


def compiled(graph: Graph, offered: Sequence[Any], backend: Backend) -> tuple[Routine, list[int]]:
    """The graph as a function, and the positions of the symbols that it takes."""
    run_passes(graph, passes(True, backend.passes))
    read = set(graph.parameters)
    used = [position for position, symbol in enumerate(offered) if symbol in read]
    return Routine(graph, [offered[position] for position in used], backend, True), used


class CompiledRule:
    """It serves every node of one `Call` with the same gradients given and needed, of any size."""

    def __init__(self, node: TapeNode, d_outputs: list[Any], needed: Sequence[int]) -> None:
        graph, values = Graph(), [Symbol() for _ in node.saved]
        given = [None if each is None else Symbol() for each in d_outputs]
        with tracing(graph):
            parts = apply_rule(node, values, given, needed, True)
        self._inputs, graph.results = [index for index, _ in parts], [part for _, part in parts]
        self._routine, used = compiled(graph, [*values, *given], node.call.step.backend)
        self._saved = [position for position in used if position < len(values)]
        self._given = [position - len(values) for position in used[len(self._saved) :]]

    def run(self, node: TapeNode, d_outputs: list[Any], context: Context) -> Parts:
        tensors = [*map(node.tensor, self._saved)]
        for index in self._given:
            tensors.append(d_outputs[index].tensor)
        return [*zip(self._inputs, map(Eager, self._routine(tensors, context)))]


def compiled_rule(
    node: TapeNode, d_outputs: list[Any], needed: Sequence[int]
) -> CompiledRule | None:
    """The node's, if it has been asked for often enough."""
    rules, key = node.call.rules, (*needed, None, *map(type, d_outputs))
    if type(rule := rules.get(key, 0)) is int:
        rule = rules[key] = rule + 1 if rule < USES else CompiledRule(node, d_outputs, needed)
    return None if type(rule) is int else rule

"""Saying how plans ran: their graphs, each kernel chosen, and why any faster one declined."""

from collections.abc import Iterator

from refluid.compiler.graph import Node, loop
from refluid.compiler.graph.printer import format_graph
from refluid.ops.custom import inner_nodes_of, is_built_in
from refluid.runtime import plan, step
from refluid.runtime.binding import Binding
from refluid.runtime.interpreter import Instruction
from refluid.runtime.plan import Plan

_PLANS_KEPT = 32


def explain_plan(explained: Plan) -> str:
    """The optimised graph, with the kernel that each node was last bound to."""
    instructions = _with_parts([i for each in explained.routines for i in each.instructions])
    bindings = {each.node: each.step.latest for each in instructions}

    def remark(node: Node) -> str:
        if (binding := bindings[node]) is None:  # inside something that ran whole, or never ran
            return ""
        if isinstance(node.op, loop) and binding.kernel and node.op.body.why_stepwise:
            return f"step by step ({binding.kernel.name}: {node.op.body.why_stepwise})"
        return choice_of(binding)

    title = f"Plan for the {explained.backend.name}: {[*explained.feeds]} -> {[*explained.fetches]}"
    if explained.reshaped:
        title += (
            f"\nNot fused, as their shapes are not those declared: {sorted(explained.reshaped)}"
        )
    if how := explained.routines[-1].remark:
        title += f"\n{how}"
    return f"{title}\n{format_graph(explained.graph, remark)}"


def choice_of(binding: Binding) -> str:
    op = binding.op
    if binding.kernel:
        head = next((node.op for node in inner_nodes_of(op)), op)
        precision = getattr(head, "precision", "") if is_built_in(head) else ""
        return f"{binding.kernel.name}, {precision}" if precision else binding.kernel.name
    path = (
        "part by part"
        if inner_nodes_of(op)
        else "step by step"
        if isinstance(op, loop)
        else getattr(binding.function, "remark", "reference")
    )
    return f"{path} ({'; '.join(binding.refusals)})" if binding.refusals else path


def _with_parts(instructions: list[Instruction]) -> Iterator[Instruction]:
    for instruction in instructions:
        yield instruction
        yield from _with_parts(instruction.parts)


class Report:
    """From its making on, it gathers the latest plans, and every choice of a kernel."""

    def __init__(self) -> None:
        self._plans: list[Plan] = []
        self._choices: set[tuple[str, str]] = set()
        plan.observers.append(self._add_plan)
        step.observers.append(
            lambda binding: self._choices.add((binding.op.type, choice_of(binding)))
        )

    def _add_plan(self, made: Plan) -> None:
        if made.graph.parameters:  # a start-up program has none, and nothing to explain
            self._plans = [*self._plans[1 - _PLANS_KEPT :], made]

    def __str__(self) -> str:
        width = max((len(op_type) for op_type, _ in self._choices), default=0)
        table = [f"  {op_type:{width}}  {choice}" for op_type, choice in sorted(self._choices)]
        summary = "\n".join(["Every choice of a kernel, imperative mode included:", *table])
        return "\n\n".join([*map(explain_plan, self._plans), summary])

"""Hoisting out of a loop what every step would repeat, and what all steps can do at once."""

from refluid.autodiff.dataflow import Symbol
from refluid.compiler.graph.loops import Body, loop
from refluid.compiler.graph.nodes import Node
from refluid.ops import apply
from refluid.ops.tracing import Slots, current_tracer


def hoist(body: Body, inputs: Slots, wholes: dict[Symbol, Symbol]) -> None:
    """Trace, ahead of a loop, its invariant nodes and the products of its scanned inputs.

    `wholes` has the tensor that a scanned array was split from. This comes before
    differentiation, so the gradients of what is hoisted are outside the loop too.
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
    current_tracer().trace(
        loop({"is_branch": True}).replace(body=once), given, {"Final": finals}, None
    )
    body.captured += values
    inputs["Captured"] += finals


def _is_pure(node: Node) -> bool:
    op = node.op
    return not (op.effects or op.random or op.updates or isinstance(op, loop))

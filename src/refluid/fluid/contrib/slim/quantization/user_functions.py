"""Putting layers of the user's own, such as PACT's learned clipping, in front of an operator."""

from collections.abc import Callable
from typing import Any

from refluid.fluid import layers, unique_name
from refluid.fluid.contrib.slim.quantization.editing import named
from refluid.fluid.data import data
from refluid.fluid.framework import (
    Block,
    IrGraph,
    IrOpNode,
    IrVarNode,
    Operator,
    Program,
    program_guard,
)
from refluid.ops import GRAD


def splice(
    graph: IrGraph,
    function: Callable[[Any], Any],
    x: IrVarNode,
    gradient_ops: list[IrOpNode],
    scope: Any,
    executor: Any,
    optimizer_func: Callable[[], Any] | None,
) -> IrVarNode:
    """Add `function(x)` to a graph, between x and the gradient operators of one of its readers."""
    assert executor is not None, "a quantize or preprocess function needs `executor`"
    trains = bool(gradient_ops) and not graph.is_test()
    assert optimizer_func or not trains, "to train, such a function also needs `optimizer_func`"
    program, startup = Program(), Program()
    block = program.global_block()
    with program_guard(program, startup), unique_name.guard(f"{x.name()}_"):
        given = data(f"{x.name()}_tmp_input", x.shape(), x.dtype(), x.var().lod_level())
        given.stop_gradient = False
        result = function(given)
        loss = layers.mean(result)  # stands in for the rest of the model
        if trains and optimizer_func:
            optimizer_func().minimize(loss)
    if program.num_blocks > 1:
        raise NotImplementedError("a quantize or preprocess function cannot have control flow")
    executor.run(startup, scope=scope)
    if result is given:
        return x

    copier = _Copier(graph, block, {given.name: x})
    for each in block.ops:
        if each.type == "mean_grad" and each.input("Out") == [loss.name]:
            arriving = copier.new_node(each.output_arg_names[0])
            if leaving := _divert_gradient(graph, gradient_ops[0], x, arriving):
                copier.unwritten[given.grad_name] = leaving
        elif {loss.name, loss.grad_name}.isdisjoint(each.output_arg_names):
            copier.add(each, beside=gradient_ops[0] if each._is_backward_op() else None)
    out = copier.latest[result.name]
    graph.out_node_mapping_table[out.name()] = x.name()
    return out


def _divert_gradient(graph: IrGraph, op: IrOpNode, x: IrVarNode, target: IrVarNode) -> Any:
    """Have a gradient operator write x's gradient to `target`. Returns where it went before."""
    slot = next(slot for slot, names in op.op().inputs().items() if x.name() in names) + GRAD
    if before := named(op.outputs, "".join(op.output(slot))):
        graph.update_output_link(before, target, op)
    else:
        op.op().set_output(slot, [target.name()])
        graph.link_to(op, target)
    return before


class _Copier:
    """Adds operators of a block to a graph. Some of the block's names stand for nodes it has."""

    def __init__(self, graph: IrGraph, block: Block, latest: dict[str, IrVarNode]) -> None:
        self.graph, self.block, self.latest = graph, block, latest
        self.unwritten: dict[str, IrVarNode] = {}

    def new_node(self, name: str) -> IrVarNode:
        known = self.unwritten.pop(name, None)
        self.latest[name] = known or self.graph.create_var_node_from_desc(self.block.var(name).desc)
        return self.latest[name]

    def add(self, op: Operator, beside: IrOpNode | None) -> None:
        node = self.graph.create_op_node_from_desc(op.desc)
        if beside:  # so that the backward pass stays in one piece, before every update
            node.node.rank = beside.node.rank
        for name in dict.fromkeys(op.input_arg_names):
            var = self.latest.get(name) or self.new_node(name)
            node.rename_input(name, var.name())
            self.graph.link_to(var, node)
        for name in op.output_arg_names:
            var = self.new_node(name)
            node.rename_output(name, var.name())
            self.graph.link_to(node, var)

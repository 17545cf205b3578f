"""Taking a sequence's maximum before its activation, which then has one row to work on."""

from typing import Any

from refluid.compiler.graph import Graph, Node, Symbol, UseDef
from refluid.ops import GRAD
from refluid.ops.custom import is_built_in

_RISING = "relu", "tanh"  # and zero at zero, which an empty sequence gives
_D_OUT, _D_X = "Out" + GRAD, "X" + GRAD


def pool_before_activation(graph: Graph) -> None:
    """The two operators trade places, and so do their gradients."""
    uses, changes = UseDef(graph), dict[Node, Node | None]()
    for pool in graph.nodes:
        op: Any = pool.op
        if op.type != "sequence_pool" or (op.pooltype, op.pad_value) != ("MAX", 0):
            continue
        (activated,), (pooled,) = pool.reads, pool.outputs["Out"]
        act = uses.writer(activated)
        if not (act and act.op.type in _RISING and is_built_in(act.op) and is_built_in(op)):
            continue
        d_pool = uses.reader(activated, "sequence_pool_backward")
        d_act = uses.reader(activated, f"{act.op.type}_backward")
        if not {*uses.readers(activated)} <= {pool, d_pool, d_act} - {None}:
            continue
        if d_pool or d_act:
            if not (d_pool and d_act and {*uses.readers(*d_pool.writes)} == {d_act}):
                continue
            d_top = Symbol()
            given = {"X": [pooled], "Out": [pooled], _D_OUT: d_pool.inputs[_D_OUT]}
            changes[d_pool] = Node(d_act.op, given, {_D_X: [d_top]}, d_act.origin)
            given = d_pool.inputs | {"X": act.reads, _D_OUT: [d_top]}
            changes[d_act] = Node(d_pool.op, given, d_act.outputs, d_pool.origin)
        top = Symbol()
        changes[act] = Node(op, act.inputs, pool.outputs | {"Out": [top]}, pool.origin)
        changes[pool] = Node(act.op, {"X": [top]}, {"Out": [pooled]}, act.origin)
    graph.replace(changes)

"""Adding quantisation operators to a graph, and their state to a scope."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.framework import IrGraph, IrOpNode, IrVarNode, as_list
from refluid.ir import EnforceNotMet, Role, VarType, to_dtype
from refluid.values import Array, Scope, dense

FIRST_SCALE = 0.001
Initializer = Callable[[IrVarNode, float], None]
"""Sees to it that a new persistable variable starts out filled with a number."""


def load(scope: Scope, name: str) -> Array:
    """A copy of a variable's value."""
    variable = scope.find_var(name)
    if variable is None or variable.read() is None:
        raise EnforceNotMet(
            f"{name!r} has no value in this scope; pass the scope in which the model was trained "
            "or loaded"
        )
    return np.array(variable.get_tensor())


def store(scope: Scope, name: str, value: Array) -> None:
    """Set a variable, where a run would find it."""
    (scope.find_var(name) or scope.var(name)).write(dense(np.ascontiguousarray(value)))


def _fill(scope: Scope | None, var: IrVarNode, value: float) -> None:
    assert scope is not None, f"the pass needs a scope, to keep {var.name()!r} in"
    store(scope, var.name(), np.full(var.shape(), value, to_dtype(var.dtype())))


def in_scope(scope: Scope | None) -> Initializer:
    """Fills variables at once."""
    return partial(_fill, scope)


def named(nodes: Iterable[IrVarNode], name: str) -> Any:
    """The node of that name, or None."""
    return next((node for node in nodes if node.name() == name), None)


def holds_floats(var: IrVarNode) -> bool:
    """Only a dense tensor of floats can be quantised."""
    return var.type() == VarType.LOD_TENSOR and to_dtype(var.dtype()).kind == "f"


def ops_of(graph: IrGraph, types: Iterable[str]) -> list[IrOpNode]:
    """The operators of some types, in order."""
    assert isinstance(graph, IrGraph), "a pass takes IrGraph(core.Graph(program.desc))"
    wanted = set(types)
    return [op for op in graph.topology_sort() if op.name() in wanted]


def remove_unused(graph: IrGraph) -> None:
    """Remove the variables that no operator reads or writes."""
    graph.safe_remove_nodes([v for v in graph.all_var_nodes() if not v.inputs and not v.outputs])


class Editor:
    """Makes nodes and links them. New operators get the role of the one that they serve."""

    def __init__(self, graph: IrGraph, initialize: Initializer, serving: IrOpNode | None) -> None:
        self.graph, self._initialize = graph, initialize
        self._role = serving.op().ir.attrs.get("op_role", 0) & ~Role.Loss if serving else 0

    def like(self, var: IrVarNode, name: str, shape: Sequence[int] | None = None) -> IrVarNode:
        """A passing variable with another's dtype, and its shape and LoD unless one is given."""
        made = self.graph.create_var_node(name, var.type(), shape or var.shape(), var.dtype())
        made.var().set_lod_level(0 if shape else var.var().lod_level())
        return made

    def stored(self, name: str, dtype: Any, value: float, size: int = 1) -> IrVarNode:
        """A persistable vector that starts out filled with one number."""
        var = self.graph.create_persistable_node(name, VarType.LOD_TENSOR, [size], dtype)
        self._initialize(var, value)
        return var

    def next_value(self, var: IrVarNode) -> IrVarNode:
        """The same variable, after an operator has written it again."""
        return self.graph.create_var_node_from_desc(var.var())

    def operator(
        self, op_type: str, inputs: dict[str, Any], outputs: dict[str, Any], **attrs: Any
    ) -> IrOpNode:
        op = self.graph.create_op_node(op_type, attrs | {"op_role": self._role}, inputs, outputs)
        for var in (var for given in inputs.values() for var in as_list(given)):
            self.graph.link_to(var, op)
        for var in outputs.values():
            self.graph.link_to(op, var)
        return op

    def moving_average(
        self, op_type: str, inputs: dict[str, Any], outputs: dict[str, Any], stem: str, **attrs: Any
    ) -> None:
        """An operator that, in training, also keeps a State and an Accum, named by `stem`."""
        for part in () if self.graph.is_test() else ("State", "Accum"):
            name = unique_name.generate(stem.format(part.lower()))
            inputs[f"In{part}"] = self.stored(name, inputs["X"].dtype(), 1)
            outputs[f"Out{part}"] = self.next_value(inputs[f"In{part}"])
        self.operator(op_type, inputs, outputs, is_test=self.graph.is_test(), **attrs)

    def with_kept_scale(self, x: IrVarNode, out: str, scale: str) -> tuple[dict[str, Any], ...]:
        """The inputs and outputs of a quantiser whose scale stays in the scope."""
        kept = self.stored(scale, x.dtype(), FIRST_SCALE)
        outputs = {"Out": self.like(x, out), "OutScale": self.next_value(kept)}
        return {"X": x, "InScale": kept}, outputs

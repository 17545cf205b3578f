"""Recording the range of operators' results, for engines that keep those in 8 bits too."""

from typing import Any

from refluid.fluid.contrib.slim.quantization import operands
from refluid.fluid.contrib.slim.quantization.editing import (
    Editor,
    holds_floats,
    in_scope,
    load,
    named,
    ops_of,
)
from refluid.fluid.framework import IrGraph, IrOpNode, IrVarNode


def _results(graph: IrGraph) -> list[tuple[IrOpNode, IrVarNode]]:
    ops = ops_of(graph, operands.WITH_OUT_SCALE)
    pairs = [(op, named(op.outputs, operands.output_name(op.op()))) for op in ops]
    return [(op, result) for op, result in pairs if holds_floats(result)]


class OutScaleForTrainingPass:
    """Keeps a moving average of each result's largest magnitude in `<name>@scale`."""

    def __init__(self, scope: Any = None, place: Any = None, moving_rate: float = 0.9) -> None:
        self._scope, self._moving_rate = scope, moving_rate

    def apply(self, graph: IrGraph) -> IrGraph:
        """Change a graph, and return it."""
        for op, result in _results(graph):
            editor = Editor(graph, in_scope(self._scope), op)
            out, scale = editor.next_value(result), f"{result.name()}@scale"
            for reader in result.outputs:
                graph.update_input_link(result, out, reader)
            editor.moving_average(
                "moving_average_abs_max_scale",
                {"X": result},
                {"Out": out, "OutScale": editor.stored(scale, result.dtype(), 1)},
                "scale_{}@",
                moving_rate=float(self._moving_rate),
            )
            out.inputs[0].node.rank = op.node.rank
        graph.resolve_hazard()
        return graph


class OutScaleForInferencePass:
    """Gives operators the attribute `out_threshold`, from what training recorded in the scope."""

    def __init__(self, scope: Any = None) -> None:
        self._scope = scope

    def apply(self, graph: IrGraph) -> IrGraph:
        """Change a graph, and return it."""
        for op, result in _results(graph):
            op.set_attr("out_threshold", load(self._scope, f"{result.name()}@scale").item())
        return graph

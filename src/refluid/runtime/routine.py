"""A graph bound to a frame: a flat list of steps, each freeing what it was last to read."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from refluid.autodiff.dataflow import Symbol
from refluid.ir import EnforceNotMet
from refluid.ops import Context
from refluid.ops.definition import argument_name
from refluid.ops.inference import explain, is_to_be_explained
from refluid.runtime import profiling
from refluid.runtime.graph import Graph, Node
from refluid.runtime.step import FIRST_PLACE, SPEC, WIDTH, Frame, Step, new_frame


class Routine:
    """Holds nothing of any one run, so threads can share it. Each run brings its own frame."""

    def __init__(
        self, graph: Graph, parameters: Sequence[Symbol], optimize: bool, kind: type[Step] = Step
    ) -> None:
        symbols = [*parameters, *(symbol for node in graph.nodes for symbol in node.writes)]
        self._places = {symbol: FIRST_PLACE + i * WIDTH for i, symbol in enumerate(symbols)}
        self._size = FIRST_PLACE + len(symbols) * WIDTH
        self.parameters = [self._places[symbol] for symbol in parameters]
        self.results = [self._places[symbol] for symbol in graph.results]

        alive = {*parameters, *graph.results}
        steps = []
        for node in reversed(graph.nodes):
            wanted = [s for s, symbols in node.outputs.items() if not alive.isdisjoint(symbols)]
            dying = {*node.reads_data, *node.writes} - alive
            alive.update(node.reads_data)
            op = node.op.but(wanted=frozenset(map(argument_name, wanted)))
            inputs, outputs = (
                {slot: [self._places[symbol] for symbol in given] for slot, given in side.items()}
                for side in (node.inputs, node.outputs)
            )
            steps.append(kind(op, inputs, outputs, optimize, [self._places[s] for s in dying]))
        self._nodes = dict(zip(reversed(steps), graph.nodes))
        self._steps = [step.run for step in self._nodes]

    def new_frame(self, context: Context, given: Iterable[Sequence[Any]] = ()) -> Frame:
        """A frame, with tensors for the leading parameters."""
        frame = new_frame(FIRST_PLACE, context)
        frame += chain.from_iterable(given)
        frame += [None] * (self._size - len(frame))
        return frame

    def run(self, frame: Frame) -> None:
        try:
            if profiling.observers:
                for step in self._steps:
                    profiling.observe(step, frame)
            else:
                for step in self._steps:
                    step(frame)
        except Exception as error:
            node = self._nodes[step.__self__]  # type: ignore[attr-defined]
            if not is_to_be_explained(error, node.op):
                raise
            raise self._explained(error, node, frame) from None

    def _explained(self, error: Exception, node: Node, frame: Frame) -> EnforceNotMet:
        inputs = [
            (slot, symbol.var, frame[self._places[symbol] + SPEC])
            for slot, symbols in node.inputs.items()
            for symbol in symbols
        ]
        origin = node.origin
        name = node.op.type
        if origin and origin.type != name:
            name = f"{name} (for {origin.type})"
        return explain(error, name, inputs, origin.site if origin else "")

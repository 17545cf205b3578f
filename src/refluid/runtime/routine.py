"""A graph bound to a frame: a flat list of steps, each freeing what it was last to read."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from refluid.autodiff.dataflow import Symbol
from refluid.ir import EnforceNotMet
from refluid.ops import Context
from refluid.ops.definition import argument_name
from refluid.ops.inference import explain, is_to_be_explained
from refluid.runtime import profiling
from refluid.runtime.graph import Graph, Node
from refluid.runtime.replay import Replay
from refluid.runtime.step import FIRST_PLACE, SPEC, UNSET, WIDTH, Frame, Step, new_frame, recur

_CALLS_KEPT = 1 << 14  # in all of a routine's replays, roughly
_NO_REPLAY = None, None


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
        self._replays: dict[Hashable, tuple[list[Any], Replay | None]] = {}
        self._replays_kept = _CALLS_KEPT // (len(steps) + 32) + 1 if optimize else 0

    def new_frame(self, context: Context) -> Frame:
        return new_frame(self._size, context)

    def run(self, frame: Frame, start: int = 0) -> None:
        try:
            if profiling.observers:
                for step in self._steps[start:]:
                    profiling.observe(step, frame)
            else:
                for step in self._steps[start:]:
                    step(frame)
        except Exception as error:
            node = self._nodes[step.__self__]  # type: ignore[attr-defined]
            if not is_to_be_explained(error, node.op):
                raise
            raise self._explained(error, node, frame) from None

    @np.errstate(all="ignore")
    def call(self, context: Context, given: Iterable[Sequence[Any]], key: Hashable) -> Frame:
        """Run on a tensor for each parameter. `key` tells apart the specs that are likely to vary.

        Specs that come for the second time are recorded, and after that the run is a replay.
        """
        frame: Frame = [*UNSET, context, *chain.from_iterable(given)]
        inputs, specs = len(frame), frame[FIRST_PLACE + SPEC :: WIDTH]
        known, replay = self._replays.get(key, _NO_REPLAY)
        if known != specs or profiling.observers:
            if self._replays_kept and recur(specs):
                if len(self._replays) >= self._replays_kept:
                    self._replays.clear()
                self._replays[key] = specs, None
            frame += [None] * (self._size - inputs)
            self.run(frame)
            return frame

        try:
            if replay is None:
                frame += [None] * (self._size - inputs)
                replay = Replay(inputs, frame)
                for step in self._nodes:
                    replay.record(step, frame)
                self._replays[key] = specs, replay
                return frame
            frame += replay.rest
            for kernel, read_arguments, target, frees, step in replay.calls:  # noqa: B007
                frame[target] = kernel(*read_arguments(frame))
                for place in frees:
                    frame[place] = None
        except Exception as error:
            if not is_to_be_explained(error, step.op):
                raise
            raise self._explained(error, self._nodes[step], frame) from None
        if len(replay.calls) < len(self._steps):
            self.run(frame, len(replay.calls))
        return frame

    def whole_replay(self, key: Hashable, specs: list[Any]) -> Replay | None:
        """The one that `call` would use, if it has every step and gives plain results."""
        known, replay = self._replays.get(key, _NO_REPLAY)
        is_whole = replay and known == specs and len(replay.calls) == len(self._steps)
        return replay if is_whole and replay and replay.plain.issuperset(self.results) else None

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

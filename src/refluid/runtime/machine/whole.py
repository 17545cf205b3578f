"""Deciding whether a loop goes to the machine, and keeping its programs."""

from typing import Any

from refluid.kernels import pool
from refluid.ops.control.rank_tables import RankTable
from refluid.runtime.loop import Body
from refluid.runtime.machine.rules import RULES
from refluid.runtime.machine.tracing import Traced, Tracer
from refluid.runtime.step import recur
from refluid.values import PackedArray, Spec, Tensor, TensorArray

FEWEST_STEPS = 6  # tracing takes as long as a few
_MOST_STEPS = 1 << 17  # a program's table of rows grows with them
_STEPS_KEPT = 1 << 13  # in all of a loop's programs


def may_fit(body: Body) -> bool:
    """Whether the loop is a scan, all of whose operators have rules."""
    return body.condition is None and all(
        node.op.type in RULES
        and not any(node.op.inputs[slot].attribute for slot in node.inputs if node.inputs[slot])
        for node in body.graph.nodes
    )


class WholeLoop:
    """Like a routine, it holds no value of any one run."""

    def __init__(self, body: Body) -> None:
        self._tracer = Tracer(body)
        self._traced: dict[Any, Traced | None] = {}

    def __call__(
        self,
        steps: int,
        reverse: bool,
        carried: list[Any],
        scanned: list[TensorArray],
        captured: list[Any],
    ) -> tuple[list[Tensor], ...] | None:
        """The final, listed and summed values, or None if the loop has to run step by step."""
        if not FEWEST_STEPS <= steps <= _MOST_STEPS or not (all(carried) and all(captured)):
            return None
        if not all(isinstance(array, PackedArray) or not array.entries() for array in scanned):
            return None
        specs = [*map(_spec, carried + captured)]
        key = steps, reverse, pool.threads(), *specs, *map(_layout, scanned)
        try:
            traced = self._traced[key]
        except KeyError:
            traced = self._tracer.trace(steps, reverse, carried, scanned, captured)
            if recur(specs):
                if sum(earlier[0] for earlier in list(self._traced)) + steps > _STEPS_KEPT:
                    self._traced.clear()
                self._traced[key] = traced
        given = [getattr(each, "data", None) for each in carried + scanned + captured]
        return traced.run(given) if traced else None


def _spec(tensor: Tensor) -> Spec:
    """All that tracing can see of a value."""
    if isinstance(tensor.data, RankTable):
        return tensor.spec._replace(shape=(tensor.data.level.total,), lod=tensor.data.lod)
    return tensor.spec


def _layout(array: TensorArray) -> Any:
    if not isinstance(array, PackedArray):
        return None
    return type(array), array.first, array.rows, array.sequences, array.nested, array.data is None

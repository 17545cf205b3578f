"""Running steps again on inputs of the same specs, with nothing left to check or choose."""

from collections.abc import Sequence
from types import MethodType
from typing import Any

import numpy as np

from refluid.runtime.step import SPEC, WIDTH, Frame, Step


class Replay:
    """A routine's leading steps, for as long as the inputs' specs decide all the others."""

    def __init__(self, inputs: int, frame: Frame) -> None:
        self.rest: Frame = frame[inputs:]  # of a frame, with the specs that those steps give
        self.calls: list[tuple[Any, Any, int | slice, Sequence[int], Step]] = []
        self.plain: set[int] = set()  # the places of arrays that can go to the user as they are
        self._inputs, self._open = inputs, True

    def record(self, step: Step, frame: Frame) -> None:
        """Run the next step, and keep its call if every one before it was kept."""
        _, op, specs, kernel, read_arguments, _, all_known = step.binding(frame)
        target = _target(step, step.run(frame))
        self._open &= bool(target and all_known) and not (op.effects or step.reads_attributes)
        if self._open and target:
            for place, spec in specs:
                self.rest[place + SPEC - self._inputs] = spec
                if (data := frame[place]) is not None and data.flags.carray:
                    self.plain.add(place)
            self.calls.append((MethodType(kernel, op), read_arguments, target, step.frees, step))


def _target(step: Step, returned: Any) -> int | slice | None:
    """Where in a frame one assignment can put a result, if it holds only plain arrays."""
    parts = returned if type(returned) is tuple else (returned,)
    places = [step.outputs.get(name) for name in step.op.outputs][: len(parts)]
    if not (places and places[0]):
        return None
    first, end = places[0][0], places[0][0] + WIDTH * len(parts)
    in_a_row = places == [[place] for place in range(first, end, WIDTH)]
    if in_a_row and all(p is None or (type(p) is np.ndarray and p.ndim) for p in parts):
        return slice(first, end, WIDTH) if parts is returned else first
    return None

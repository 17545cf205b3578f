"""A step that runs its operator on sheets. Specs are those of the loop's first step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.ops import GRAD, Op
from refluid.ops.tuning import Tuned
from refluid.runtime.machine.rules import RULES
from refluid.runtime.machine.sheets import FLOAT, Sheet, require
from refluid.runtime.step import SPEC, Frame, Places, Step


class SheetStep(Step):
    """The operator's own checks hold for the first step. The rules see to the others."""

    def __init__(
        self, op: Op, inputs: Places, outputs: Places, optimize: bool, frees: Sequence[int] = ()
    ) -> None:
        super().__init__(op, inputs, outputs, optimize)  # even a spec is a sheet, so none is freed
        self._reads = [place for places in inputs.values() for place in places]
        # Each output's place, and that of the input whose rows it must have, if there is one.
        self._writes = [
            (place, likes[i] if likes else 0)
            for slot, places in outputs.items()
            for likes in [inputs.get(slot.removesuffix(GRAD) if op.backward_for else "Like")]
            for i, place in enumerate(places)
        ]

    def tuned(self, dtypes: list[np.dtype]) -> list[Tuned]:
        return [Tuned(RULES[self.op.type] or type(self.op).run, None, FLOAT)]

    def run(self, frame: Frame) -> Any:
        super().run(frame)
        for place, like in self._writes:
            if (sheet := frame[place]) is None:
                continue
            shape, dtype, lod, _ = frame[place + SPEC]
            require(type(sheet) is Sheet and sheet.shape == shape and sheet.dtype == dtype)
            require(not like or sheet.rows == frame[like].rows)
            if lod and not sheet.sequences:
                alike = [frame[p] for p in self._reads if frame[p] and frame[p + SPEC].lod == lod]
                frame[place] = sheet = sheet.view()
                sheet.sequences = next((x.sequences for x in alike if x.rows == sheet.rows), None)
                require(sheet.sequences)

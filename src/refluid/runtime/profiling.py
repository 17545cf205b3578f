"""Watching every step, while someone asks for that."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.runtime.step import Frame, Step
from refluid.values import SparseRows
from refluid.values.device import on_host

Observer = Callable[[Step, Frame, float, float], None]

observers: list[Observer] = []
"""Each is called after a step, with its frame and its start and end in seconds."""


def observe(run_step: Any, frame: Frame) -> None:
    start = time.perf_counter()
    run_step(frame)
    end = time.perf_counter()
    for observer in observers:
        observer(run_step.__self__, frame, start, end)


def refuse_non_finite(step: Step, frame: Frame, start: float, end: float) -> None:
    """An observer that stops the run at the first output with a NaN or an infinity."""
    for slot, places in step.outputs.items():
        for place in () if step.op.outputs[slot].scratch else places:
            data = frame[place].values if isinstance(frame[place], SparseRows) else frame[place]
            if isinstance(data := on_host(data), np.ndarray) and data.dtype.kind == "f":
                nans, infinities = np.isnan(data).sum(), np.isinf(data).sum()
                if nans or infinities:
                    raise EnforceNotMet(
                        f"of the {data.size} values of {slot}, {nans} are NaN and {infinities} "
                        "are Inf (found by FLAGS_check_nan_inf)"
                    )

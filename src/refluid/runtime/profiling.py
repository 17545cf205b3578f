"""Watching every kernel call, while someone asks for that."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.ir import EnforceNotMet
from refluid.values import SparseRows
from refluid.values.device import on_host

Observer = Callable[[Any, Any, float, float], None]

observers: list[Observer] = []
"""Each is called with the Binding, what its kernel returned, and the start and end in seconds."""


def refuse_non_finite(binding: Any, returned: Any, start: float, end: float) -> None:
    """An observer that stops the run at the first output with a NaN or an infinity."""
    tensors = binding.tensors(returned)
    for slot, span in binding.signature.outputs.items():
        for index in () if binding.op.outputs[slot].scratch else span:
            data = tensors[index] and tensors[index].data
            data = on_host(data.values if isinstance(data, SparseRows) else data)
            if isinstance(data, np.ndarray) and data.dtype.kind == "f":
                nans, infinities = np.isnan(data).sum(), np.isinf(data).sum()
                if nans or infinities:
                    raise EnforceNotMet(
                        f"of the {data.size} values of {slot}, {nans} are NaN and {infinities} "
                        "are Inf (found by FLAGS_check_nan_inf)"
                    )


def allows_fusion() -> bool:
    """A fused operator would hide the values inside it from FLAGS_check_nan_inf."""
    return refuse_non_finite not in observers

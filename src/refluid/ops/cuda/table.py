"""The GPU's kernels, by operator."""

from collections.abc import Callable

import numpy as np

from refluid.kernels.cuda.launch import C_TYPES
from refluid.ops import Op
from refluid.ops.recurrent.common import ACTIVATIONS
from refluid.ops.tuning import Kernel, Tuned

DEVICE_KERNELS: dict[str, list[Tuned]] = {}


def device_kernel(
    *op_types: str, when: Callable[..., bool] | None = None
) -> Callable[[Kernel], Kernel]:
    """As `tuned_kernel`, for float32 and float64. It may read no more inputs than `run` does."""

    def register(kernel: Kernel) -> Kernel:
        for op_type in op_types:
            DEVICE_KERNELS[op_type] = [Tuned(kernel, when, dtype) for dtype in C_TYPES]
        return kernel

    return register


def device_kernels_for(op: Op, dtypes: list[np.dtype]) -> list[Tuned]:
    """The kernel, if there is one, that takes inputs of these dtypes."""
    name = f"{op.backward_for.type}_backward" if op.backward_for else op.type
    floats = {dtype for dtype in dtypes if dtype.kind == "f"}
    return [tuned for tuned in DEVICE_KERNELS.get(name, ()) if floats <= {tuned.dtype}][:1]


def activation_code(name: str) -> int:
    """The number by which `kernels.cu` knows an activation."""
    return list(ACTIVATIONS).index(name or "identity")

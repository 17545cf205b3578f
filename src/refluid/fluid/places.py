"""The places that this installation can run on."""

import os
from collections.abc import Sequence

from refluid.ir import EnforceNotMet
from refluid.ops.tracing import process_tracer
from refluid.runtime.eager import EagerTracer
from refluid.values import CPUPlace, CUDAPinnedPlace, CUDAPlace, Place
from refluid.values.device import count_gpus, cpu_only


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """That many CPU places; by default as many as CPU_NUM says, or one."""
    if device_count is None:
        device_count = int(os.environ.get("CPU_NUM", 1))
    return [CPUPlace()] * device_count


def cuda_places(device_ids: Sequence[int] | int | None = None) -> list[CUDAPlace]:
    """These GPUs; by default those that FLAGS_selected_gpus lists, or the first."""
    if device_ids is None:
        selected = os.environ.get("FLAGS_selected_gpus") or "0"  # noqa: SIM112
        device_ids = [0] if cpu_only() else list(map(int, selected.split(",")))
    ids = [device_ids] if isinstance(device_ids, int) else device_ids
    return [CUDAPlace(device_id) for device_id in ids]


def cuda_pinned_places(device_count: int | None = None) -> list[CUDAPinnedPlace]:
    """That many places in the host's memory. Like a CUDAPlace, they need a GPU."""
    return [CUDAPinnedPlace() for _ in range(device_count or 1)]


def is_compiled_with_cuda() -> bool:
    """Whether there is a GPU that refluid can use, which is what scripts ask this for."""
    return get_cuda_device_count() > 0


def get_cuda_device_count() -> int:
    """How many GPUs refluid can use: none without CuPy. Under `refluid run --cpu` it is 1."""
    try:
        return 1 if cpu_only() else count_gpus()
    except EnforceNotMet:
        return 0


def _current_expected_place() -> Place:
    tracer = process_tracer()
    return tracer.context.place if isinstance(tracer, EagerTracer) else CPUPlace()

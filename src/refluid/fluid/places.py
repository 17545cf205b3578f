"""The places that this installation can run on."""

import os
from collections.abc import Sequence

from refluid.values import CPUPlace, CUDAPinnedPlace, CUDAPlace, Place


def cpu_places(device_count: int | None = None) -> list[CPUPlace]:
    """That many CPU places; by default as many as CPU_NUM says, or one."""
    if device_count is None:
        device_count = int(os.environ.get("CPU_NUM", 1))
    return [CPUPlace()] * device_count


def cuda_places(device_ids: Sequence[int] | int | None = None) -> list[CUDAPlace]:
    """An error, as making a CUDAPlace is."""
    ids = [device_ids] if isinstance(device_ids, int) else device_ids or [0]
    return [CUDAPlace(device_id) for device_id in ids]


def cuda_pinned_places(device_count: int | None = None) -> list[CUDAPinnedPlace]:
    """An error, as making a CUDAPinnedPlace is."""
    return [CUDAPinnedPlace() for _ in range(device_count or 1)]


def is_compiled_with_cuda() -> bool:
    """False: refluid cannot use a GPU."""
    return False


def get_cuda_device_count() -> int:
    """The GPUs that refluid can use: none."""
    return 0


def _current_expected_place() -> Place:
    return CPUPlace()

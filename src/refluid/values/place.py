"""Where a tensor lives."""

import operator

from refluid.ir import need
from refluid.values.device import count_gpus, cpu_only


class Place:
    """The base of all places. One made directly is the CPU until it is set to another."""

    _gpu = -1

    def is_cpu_place(self) -> bool:
        return self._gpu < 0

    def is_gpu_place(self) -> bool:
        return self._gpu >= 0

    def is_cuda_pinned_place(self) -> bool:
        return False

    def set_place(self, place: "Place") -> None:
        """Become another place."""
        need(isinstance(place, Place), f"{place!r} is not a place")
        self._gpu = place._gpu

    def gpu_device_id(self) -> int:
        """Which GPU this is. An error for the CPU."""
        need(self.is_gpu_place(), f"{self} is not a GPU")
        return self._gpu

    def _type(self) -> int:
        return 0 if self.is_gpu_place() else 1  # Fluid's numbers

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._gpu == other._gpu

    _equals = __eq__

    def __hash__(self) -> int:
        return self._gpu

    def __repr__(self) -> str:
        return f"CUDAPlace({self._gpu})" if self.is_gpu_place() else "CPUPlace"


class CPUPlace(Place):
    """The host's memory and cores."""


class CUDAPlace(Place):
    """A GPU, used through CuPy. Under `refluid run --cpu` it is the CPU."""

    def __init__(self, device_id: int) -> None:
        device_id = operator.index(device_id)
        if not cpu_only():
            count = count_gpus()
            need(0 <= device_id < count, f"there is no GPU {device_id}; choose from [0, {count})")
            self._gpu = device_id


class CUDAPinnedPlace(Place):
    """The host's memory. It needs a GPU, as in Fluid, though refluid does not pin it."""

    def __init__(self) -> None:
        CUDAPlace(0)

    def is_cuda_pinned_place(self) -> bool:
        return True

"""Where a tensor lives."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """The base of all places."""

    def is_cpu_place(self) -> bool:
        return isinstance(self, CPUPlace)

    def is_gpu_place(self) -> bool:
        return isinstance(self, CUDAPlace)

    def is_cuda_pinned_place(self) -> bool:
        return isinstance(self, CUDAPinnedPlace)

    def _equals(self, other: object) -> bool:
        return self == other

    def __str__(self) -> str:
        return type(self).__name__


class CPUPlace(Place):
    """The host's memory and cores."""


class CUDAPlace(Place):
    """A GPU. refluid cannot use one yet, so making this place is an error."""

    def __init__(self, device_id: int) -> None:
        raise NotImplementedError(
            f"CUDAPlace({device_id}): refluid has no GPU support yet; use fluid.CPUPlace()"
        )


class CUDAPinnedPlace(Place):
    """Host memory set aside for a GPU. Making this place is an error, as for CUDAPlace."""

    def __init__(self) -> None:
        raise NotImplementedError(
            "CUDAPinnedPlace: refluid has no GPU support yet; use fluid.CPUPlace()"
        )

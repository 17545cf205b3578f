"""Where a tensor lives."""

from refluid.ir import EnforceNotMet, need


class Place:
    """The base of all places. One made directly is the CPU, the only one that it can be set to."""

    def is_cpu_place(self) -> bool:
        return True

    def is_gpu_place(self) -> bool:
        return False

    def is_cuda_pinned_place(self) -> bool:
        return False

    def set_place(self, place: "Place") -> None:
        """Become another place."""
        need(isinstance(place, Place), f"{place!r} is not a place")

    def gpu_device_id(self) -> int:
        """An error: no place is a GPU."""
        raise EnforceNotMet(f"{self} is not a GPU")

    def _type(self) -> int:
        return 1  # Fluid's number for the CPU

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place)

    _equals = __eq__

    def __hash__(self) -> int:
        return self._type()

    def __repr__(self) -> str:
        return "CPUPlace"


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

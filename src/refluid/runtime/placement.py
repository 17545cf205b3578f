"""Choosing the engine for a place. The one for GPUs is imported only when it is needed."""

from refluid.runtime.eager import EagerTracer
from refluid.runtime.plan import Plan
from refluid.values import Place


def plan_kind(place: Place) -> type[Plan]:
    """The class of the plans that run on a place."""
    if not place.is_gpu_place():
        return Plan
    from refluid.runtime.device import DevicePlan

    return DevicePlan


def settle(tracer: EagerTracer, place: Place | None) -> None:
    """Have a tracer, which starts on the CPU, run its operators on a place."""
    if isinstance(place, Place) and place.is_gpu_place():
        from refluid.runtime.device import trace_on_device

        trace_on_device(tracer, place)

"""A LoD's offsets on the device, uploaded once a batch."""

from typing import Any

from refluid.backends.cuda.array import host_work
from refluid.backends.cuda.launch import per_thread
from refluid.values import Level
from refluid.values.device import cupy

_MOST_KEPT = 32


@per_thread
def recent_offsets() -> dict[bytes, Any]:
    """Those of the run that is under way, by their bytes."""
    return {}


def offsets(level: Level) -> Any:
    """It may go on past the level's own: the steps of a DynamicRNN share one array."""
    recent, wanted = recent_offsets(), level.offsets.tobytes()
    for known, array in recent.items():
        if known.startswith(wanted):
            return array
    if len(recent) == _MOST_KEPT:
        del recent[next(iter(recent))]
        host_work.latest = "uploads of many LoDs"
    recent[wanted] = cupy().asarray(level.offsets)
    return recent[wanted]

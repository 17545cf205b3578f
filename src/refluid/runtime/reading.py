"""Functions that pick a kernel's arguments out of a frame, as quickly as Python can."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from refluid.values import Tensor

Reader = Callable[[list[Any]], Any]
Location = int | slice | list[Any]
"""One item of the frame, the three that make a tensor, or a list of either."""


def reader(locations: Sequence[Location]) -> Reader:
    """From a frame to what is at each location. A tensor that has no spec is None."""
    indices: list[int] = []

    def text(location: Location) -> str:
        if isinstance(location, list):
            return f"[{', '.join(map(text, location))}]"
        i = len(indices)
        if isinstance(location, int):
            indices.append(location)
            return f"f[i{i}]"
        indices.extend(range(location.start, location.stop))
        return f"f[i{i + 1}] and new(Tensor, (f[i{i}], f[i{i + 1}], f[i{i + 2}]))"

    if not all(type(location) is int for location in locations):
        parts = "".join(f"{text(location)}, " for location in locations)
        return _compiled(parts, len(indices))(*indices)
    if len(locations) > 1:
        return itemgetter(*locations)
    first: Any = locations[0] if locations else 0
    return itemgetter(slice(first, first + len(locations)))


@lru_cache(256)
def _compiled(parts: str, count: int) -> Callable[..., Reader]:
    """One expression, in place of a call for each argument. Most operators share theirs."""
    indices = ", ".join(f"i{i}" for i in range(count))
    return eval(f"lambda {indices}: lambda f: ({parts})", {"new": tuple.__new__, "Tensor": Tensor})

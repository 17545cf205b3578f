"""The backward walk. It knows nothing of operators: its callers supply the VJP and the addition."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from itertools import filterfalse
from typing import Any, Protocol, TypeVar


class Record(Protocol):
    """One step of a computation in which every value is written once."""

    @property
    def sources(self) -> Sequence[Any]:
        """The values that it reads and can pass a gradient to."""

    @property
    def results(self) -> Sequence[Any]:
        """The values that it writes and can take a gradient from."""


R = TypeVar("R", bound=Record)
Key = TypeVar("Key", bound=Hashable)
Gradient = TypeVar("Gradient")


def walk_backward(
    records: Sequence[R],
    seeds: Iterable[tuple[Key, Gradient]],
    wanted: Collection[Key],
    vjp: Callable[[R, dict[Key, Gradient], set[Key]], Iterable[tuple[Key, Gradient]]],
    add: Callable[[list[Gradient]], Gradient],
    blocked: Callable[[Key], bool],
    accumulate: Callable[[list[Gradient], Any], None] = list.append,
) -> dict[Key, Gradient]:
    """The gradient of each wanted value that the seeded values depend on.

    `vjp(record, gradients of its results, sources that need one)` yields contributions to
    those sources. Nothing passes through a `blocked` value. `accumulate` puts a contribution
    with a value's earlier ones, and may add them up at once to save memory.
    """
    active = {key for key in wanted if not blocked(key)}
    path = []
    for record in records:
        if not active.isdisjoint(record.sources):
            path.append((record, results := record.results))
            active.update(filterfalse(blocked, results))

    pending: dict[Key, list[Gradient]] = {}
    for key, seed in seeds:
        if key in active:
            pending.setdefault(key, []).append(seed)

    found: dict[Key, Gradient] = {}
    for record, results in reversed(path):
        grad_outputs = {}
        for key in filter(pending.__contains__, results):
            total = grad_outputs[key] = add(pending.pop(key))
            if key in wanted:
                found[key] = total
        if grad_outputs:
            for key, part in vjp(record, grad_outputs, active.intersection(record.sources)):
                accumulate(pending.setdefault(key, []), part)
    return found | {key: add(parts) for key, parts in pending.items() if key in wanted}

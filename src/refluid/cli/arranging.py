"""Lays a graph out in layers from the top down, with few crossings and short edges."""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean

ACROSS, DOWN = 24, 30  # the gaps between boxes
LONGEST_ROUTED = 60  # an edge over more layers than this goes straight, behind the boxes
_SWEEPS = 6


@dataclass(eq=False)
class Box:
    """A node. `x` is its centre and `y` its top."""

    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    layer: int = 0
    above: list["Box"] = field(default_factory=list)
    below: list["Box"] = field(default_factory=list)


def arrange(boxes: list[Box], edges: list[tuple[Box, Box]]) -> tuple[list[list[Box]], float, float]:
    """Place boxes that come in an order in which every edge leads forwards.

    Returns each edge's route, through an empty box in each layer on its way, and the whole size.
    """
    _choose_layers(boxes, edges)
    routes = [_route(*edge) for edge in edges]
    layers: list[list[Box]] = [[] for _ in range(max((b.layer for b in boxes), default=-1) + 1)]
    placed = boxes + [stop for route in routes for stop in route[1:-1]]
    for box in placed:
        layers[box.layer].append(box)
    for sweep in range(2 * _SWEEPS + 1):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            _spread(layer, [_wish(box, sweep) for box in layer])

    left = min((box.x - box.width / 2 for box in placed), default=0)
    top = 0.0
    for layer in layers:
        height = max((box.height for box in layer), default=0)
        for box in layer:
            box.x, box.y, box.height = box.x - left, top, box.height or height
        top += height + DOWN
    return routes, max((box.x + box.width / 2 for box in placed), default=0), max(top - DOWN, 0)


def _choose_layers(boxes: list[Box], edges: list[tuple[Box, Box]]) -> None:
    """Each box goes below all that it reads, and then as close to its readers as it can."""
    readers: dict[Box, list[Box]] = {box: [] for box in boxes}
    read = {target for _, target in edges}
    for source, target in edges:
        readers[source].append(target)
    for box in boxes:
        for reader in readers[box]:
            reader.layer = max(reader.layer, box.layer + 1)
    for box in boxes:
        if readers[box] and box not in read:
            box.layer = min(reader.layer for reader in readers[box]) - 1


def _route(source: Box, target: Box) -> list[Box]:
    between = range(source.layer + 1, target.layer)
    if len(between) > LONGEST_ROUTED:
        return [source, target]
    route = [source, *(Box(layer=layer) for layer in between), target]
    for upper, lower in pairwise(route):
        upper.below.append(lower)
        lower.above.append(upper)
    return route


def _wish(box: Box, sweep: int) -> float:
    """In line with the neighbours that this sweep has just placed."""
    neighbours = box.below if sweep % 2 else box.above
    return fmean(other.x for other in neighbours or [box])


def _spread(layer: list[Box], wishes: list[float]) -> None:
    """Put each box as near its wish as it can be without touching another."""
    order = sorted(zip(wishes, layer), key=lambda pair: (pair[0], pair[1].x))
    gaps = [(a.width + b.width) / 2 + ACROSS for (_, a), (_, b) in pairwise(order)]
    offsets = list(accumulate(gaps, initial=0.0))
    clumps: list[tuple[float, int]] = []  # of touching boxes: the sum of their wishes, and how many
    for (wish, _), offset in zip(order, offsets):
        total, count = wish - offset, 1
        while clumps and clumps[-1][0] / clumps[-1][1] > total / count:
            more_total, more = clumps.pop()
            total, count = total + more_total, count + more
        clumps.append((total, count))
    shifts = [total / count for total, count in clumps for _ in range(count)]
    for (_, box), offset, shift in zip(order, offsets, shifts):
        box.x = offset + shift

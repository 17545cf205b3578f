"""The gradient of 2-D max pooling, which NumPy can find only in many passes."""

from functools import partial

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.jit import Cube, Indices, OutCube, kernel

COST = 64  # multiply-adds that take as long as one pixel


def route(
    x: Cube, lines: tuple[Indices, ...], columns: tuple[Indices, ...], d_out: Cube
) -> OutCube:
    """Add each of `d_out` at its window's first maximum. An axis is (starts, ends)."""
    edges = [np.clip(each, 0, n) for n, axis in zip(x.shape[1:], (lines, columns)) for each in axis]
    if (len(x), *map(len, edges)) != tuple(d_out.shape[axis] for axis in (0, 1, 1, 2, 2)):
        raise ValueError(f"the windows do not give {d_out.shape}")
    x, d_x = np.ascontiguousarray(x), np.zeros(x.shape, np.float32)
    spans = pool.spans(len(x), pool.shares(x.size * COST))
    pool.run([partial(_route, x[span], *edges, d_out[span], d_x[span]) for span in spans])
    return d_x


@kernel
def _route(
    x: Cube,
    tops: Indices,
    bottoms: Indices,
    lefts: Indices,
    rights: Indices,
    d_out: Cube,
    d_x: OutCube,
) -> None:
    for n in range(len(x)):
        for i in range(len(tops)):
            for j in range(len(lefts)):
                # Unsigned, so that no index is tested for counting from the end.
                line, bottom = np.uint64(tops[i]), np.uint64(bottoms[i])
                left, right = np.uint64(lefts[j]), np.uint64(rights[j])
                if line < bottom and left < right:
                    best, column = x[n, line, left], left
                    for y in range(line, bottom):
                        for at in range(left, right):
                            value = x[n, y, at]
                            wins = value > best
                            line = np.uint64(y) if wins else line
                            column = np.uint64(at) if wins else column
                            best = max(best, value)
                    d_x[n, line, column] += d_out[n, i, j]

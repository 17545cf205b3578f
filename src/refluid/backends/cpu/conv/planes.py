"""Copying images into the planes that a convolution works on, and back.

A plane is one long row for one channel, in which lines and images follow one another with zeros
between. A stride deals the pixels out to phases, and each phase has planes of its own.
"""

from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from refluid.backends.cpu.jit import Matrix, OutMatrix, helper
from refluid.backends.cpu.simd import LANES, load, splat, store

Images = Annotated[NDArray[np.float32], types.Array(types.float32, 4, "A", readonly=True)]
OutImages = Annotated[NDArray[np.float32], types.Array(types.float32, 4, "A")]
Table = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]
Grid = Annotated[tuple[int, int, int, int], types.UniTuple(types.int64, 4)]
"""Of a plane: where it starts, the steps to the next line and the next image, and its images."""
Phase = Annotated[tuple[int, int, int, int], types.UniTuple(types.int64, 4)]
"""The first line and column, and the steps down and across."""


def _shuffle(lanes: list[int]) -> Any:
    """A function that picks these lanes from two vectors laid end to end."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shuffle_vector(*arguments, ir.VectorType(ir.IntType(32), LANES)(lanes))

    return intrinsic(lambda _, a, b: (a(a, b), lower))


_evens, _odds = (_shuffle(list(range(first, 2 * LANES, 2))) for first in (0, 1))
# The first vector with its even or its odd lanes replaced by the first half of the second.
_with_evens, _with_odds = (
    _shuffle([LANES + i // 2 if i % 2 == first else i for i in range(LANES)]) for first in (0, 1)
)


@helper
def copy_in(images: Images, phase: Phase, grid: Grid, planes: OutMatrix) -> None:
    """Whole vectors run over the end of a line, but with zeros, and before the next is written."""
    (top, left, down, across), (start, pitch, area, capacity) = phase, grid
    count, channels, _, width = images.shape
    chosen, step = images[:, :, top::down], across if images.strides[3] == 4 else 0
    for c in range(channels):
        for i in range(count):
            lines = chosen[i, c]
            for y in range(len(lines)):
                at = start + i * area + y * pitch
                if step == 1:
                    for x in range(0, width, LANES):
                        store(planes, c, at + x, load(lines, y, x))
                elif step == 2:
                    for x in range(0, width, 2 * LANES):
                        low = load(lines, y, x)
                        high = load(lines, y, x + LANES) if x + LANES < width else splat(0)
                        store(
                            planes, c, at + x // 2, _odds(low, high) if left else _evens(low, high)
                        )
                else:
                    for x, pixel in enumerate(lines[y, left::across]):
                        planes[c, at + x] = pixel
        if count < capacity:  # a tile reads on into the place of an earlier image
            store(planes, c, start + count * area, splat(0))


@helper
def copy_out(planes: Matrix, bias: Matrix, phase: Phase, grid: Grid, images: OutImages) -> None:
    """Write one phase of the images, plus a bias for each channel, from planes that start at 0."""
    (top, left, down, across), (_, pitch, area, _) = phase, grid
    count, channels, _, width = images.shape
    chosen, step = images[:, :, top::down], across if images.strides[3] == 4 else 0
    for c in range(channels):
        shift = bias[0, c]
        for i in range(count):
            lines = chosen[i, c]
            for y in range(len(lines)):
                at = i * area + y * pitch
                if step == 1:
                    for x in range(0, width, LANES):
                        store(lines, y, x, load(planes, c, at + x) + shift)
                elif step == 2:
                    for x in range(0, width, LANES):
                        own, old = load(planes, c, at + x // 2) + shift, load(lines, y, x)
                        store(lines, y, x, _with_odds(old, own) if left else _with_evens(old, own))
                else:
                    line = lines[y, left::across]
                    for x in range(len(line)):
                        line[x] = planes[c, at + x] + shift

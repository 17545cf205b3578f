"""The maximum or the sum of each window, a vector of channels at a time."""

from collections.abc import Callable

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.jit import Indices, Matrix, OutMatrix, Part, kernel, portion
from refluid.backends.cpu.nhwc.geometry import pixels_of
from refluid.backends.cpu.simd import LANES, load, maximum, splat, store
from refluid.values import Array

_COST = 16  # multiply-adds that take as long as one element of the image
_LOWEST = float(np.finfo(np.float32).min)


def reducer(
    shape: tuple[int, ...], lines: tuple[Indices, ...], columns: tuple[Indices, ...], is_max: bool
) -> Callable[[Array], Array]:
    """For images of this shape. An axis is the windows' (starts, ends)."""
    batch, height, width, channels = shape
    edges = [each.clip(0, n) for n, axis in ((height, lines), (width, columns)) for each in axis]

    def reduce_windows(images: Array) -> Array:
        out = np.empty((batch, len(edges[0]), len(edges[2]), channels), np.float32)
        given = pixels_of(images), height, width, *edges, is_max, pixels_of(out)
        pool.share(_reduce, images.size * _COST, *given)
        return out

    return reduce_windows


@kernel
def _reduce(
    image: Matrix,
    height: int,
    width: int,
    tops: Indices,
    bottoms: Indices,
    lefts: Indices,
    rights: Indices,
    is_max: bool,
    out: OutMatrix,
    part: Part,
) -> None:
    for line in portion(len(out) // len(lefts), part, 1):
        number, i = divmod(line, len(tops))
        for j in range(len(lefts)):
            for c in range(0, image.shape[1], LANES):
                result = splat(_LOWEST if is_max else 0)
                for y in range(number * height + tops[i], number * height + bottoms[i]):
                    for pixel in range(y * width + lefts[j], y * width + rights[j]):
                        value = load(image, pixel, c)
                        result = maximum(result, value) if is_max else result + value
                store(out, line * len(lefts) + j, c, result)

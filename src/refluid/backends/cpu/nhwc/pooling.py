"""The maximum or the sum of each window, a vector of channels at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.jit import Indices, Matrix, OutMatrix, kernel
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
        task = partial(_reduce, pixels_of(images), height, width, *edges, is_max, pixels_of(out))
        spans = pool.spans(batch * out.shape[1], pool.shares(images.size * _COST))
        pool.run([partial(task, span.start, span.stop) for span in spans])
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
    first: int,
    stop: int,
) -> None:
    for line in range(first, stop):
        number, i = divmod(line, len(tops))
        for j in range(len(lefts)):
            for c in range(0, image.shape[1], LANES):
                result = splat(_LOWEST if is_max else 0)
                for y in range(number * height + tops[i], number * height + bottoms[i]):
                    for pixel in range(y * width + lefts[j], y * width + rights[j]):
                        value = load(image, pixel, c)
                        result = maximum(result, value) if is_max else result + value
                store(out, line * len(lefts) + j, c, result)

"""A window's geometry, and images, as compiled code takes them."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numba import types

from refluid.backends.cpu.jit import Matrix
from refluid.backends.cpu.matrices import transposed
from refluid.values import Array

Axis = Annotated[tuple[int, ...], types.UniTuple(types.int64, 6)]
"""The image's size, the window's size, stride and dilation, the padding before, the output size."""

_FEW_CHANNELS = 4  # these are copied one by one, as NumPy is slow along so short an axis


def axes_of(geometry: Sequence[Any]) -> list[Axis]:
    return [(a.size, a.kernel, a.stride, a.dilation, a.before, a.output_size) for a in geometry]


def pixels_of(images: Array) -> Matrix:
    """[batch, line, column, channel] as one contiguous row for each pixel."""
    if images.shape[3] <= _FEW_CHANNELS and not images.flags.c_contiguous:
        images = np.stack([*np.moveaxis(images, 3, 0)], 3, out=np.empty(images.shape, np.float32))
    elif not images.flags.c_contiguous and (planes := np.moveaxis(images, 3, 1)).flags.c_contiguous:
        return transposed(planes.reshape(*planes.shape[:2], -1)).reshape(-1, images.shape[3])
    return np.ascontiguousarray(images).reshape(-1, images.shape[3])


def check_pixels(image: Matrix, down: Axis, across: Axis, out: Matrix) -> None:
    """Refuse a result that has not the pixels which these windows give."""
    batch, rest = divmod(len(image), down[0] * across[0])
    if rest or len(out) != batch * down[5] * across[5] or not out.flags.c_contiguous:
        raise ValueError("the shapes do not fit")

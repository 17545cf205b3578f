"""Where a window goes as it slides over an image of any rank, and the patches that it sees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from refluid.ops import need
from refluid.values import Array

Shape = tuple[int, ...]
_CHANNELS_LAST = {"NCHW": False, "NCDHW": False, "ANYLAYOUT": False, "NHWC": True, "NDHWC": True}


def is_channels_last(layout: str) -> bool:
    need(layout.upper() in _CHANNELS_LAST, f"the layout {layout!r} is neither NCHW nor NHWC")
    return _CHANNELS_LAST[layout.upper()]


def split_shape(shape: Shape, layout: str) -> tuple[int, int, Shape]:
    """The batch size, the channels and the image's sizes."""
    if is_channels_last(layout):
        return shape[0], shape[-1], shape[1:-1]
    return shape[0], shape[1], shape[2:]


def join_shape(batch: int, channels: int, sizes: Sequence[int], layout: str) -> Shape:
    return (batch, *sizes, channels) if is_channels_last(layout) else (batch, channels, *sizes)


def channels_first(x: Array, layout: str) -> Array:
    return np.moveaxis(x, -1, 1) if is_channels_last(layout) else x


def in_layout(x: Array, layout: str) -> Array:
    """Undo `channels_first`."""
    return np.ascontiguousarray(np.moveaxis(x, 1, -1) if is_channels_last(layout) else x, like=x)


class WindowAxis(NamedTuple):
    """A window's geometry along one axis. Sizes are -1 where they are not yet known."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int  # padding
    after: int

    @property
    def dilated_size(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def padded(self) -> int:
        return max(self.before + self.size + self.after, self.dilated_size)

    @property
    def output_size(self) -> int:
        if min(self.size, self.kernel) < 0:
            return -1
        return (self.padded - self.dilated_size) // self.stride + 1


def window_geometry(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    paddings: Sequence[int],
    algorithm: str = "EXPLICIT",
) -> list[WindowAxis]:
    """One WindowAxis for each axis. `paddings` has one number for each axis, or two."""
    rank = len(sizes)
    for name, given in ("window", kernel), ("strides", strides), ("dilations", dilations):
        need(len(given) == rank, f"the {name} {list(given)} must have {rank} numbers")
        need(min(given) > 0, f"the {name} {list(given)} must be positive")
    need(algorithm in ("EXPLICIT", "SAME", "VALID"), f"{algorithm!r} is no padding_algorithm")
    need(len(paddings) in (rank, 2 * rank), f"paddings {paddings} must have {rank} or {2 * rank}")
    if algorithm == "SAME":  # Fluid drops the dilation here
        pads = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, kernel, strides)]
        before, after = [p // 2 for p in pads], [p - p // 2 for p in pads]
        dilations = [1] * rank
    elif algorithm == "VALID":
        before = after = [0] * rank
    else:
        need(min(paddings) >= 0, f"paddings {paddings} must not be negative")
        step = len(paddings) // rank
        before, after = list(paddings[::step]), list(paddings[step - 1 :: step])
    return list(map(WindowAxis, sizes, kernel, strides, dilations, before, after))


def output_shape(geometry: Sequence[WindowAxis]) -> Shape:
    """The sizes of the result. A window may be larger than the image by less than a stride."""
    for axis in geometry:
        extent = axis.before + axis.size + axis.after
        need(
            axis.size < 0 or axis.dilated_size - extent < axis.stride,
            f"a window of {axis.dilated_size} does not fit in a padded image of {extent}; "
            "use a larger image, more padding or a smaller window",
        )
    return tuple(axis.output_size for axis in geometry)


def _interior(geometry: Sequence[WindowAxis]) -> tuple[object, ...]:
    return ..., *(slice(axis.before, axis.before + axis.size) for axis in geometry)


def _patch_view(padded: Array, geometry: Sequence[WindowAxis]) -> Array:
    steps = padded.strides[2:]
    # NumPy's function does not hand an array on a GPU over to its own.
    return getattr(type(padded), "as_strided", as_strided)(
        padded,
        (
            *padded.shape[:2],
            *(axis.kernel for axis in geometry),
            *(axis.output_size for axis in geometry),
        ),
        (
            *padded.strides[:2],
            *(step * axis.dilation for step, axis in zip(steps, geometry)),
            *(step * axis.stride for step, axis in zip(steps, geometry)),
        ),
    )


def patches(x: Array, geometry: Sequence[WindowAxis]) -> Array:
    """The windows, as a view [batch, channel, *position in the window, *output position]."""
    if any(axis.padded > axis.size for axis in geometry):
        inner, x = (
            x,
            np.zeros_like(x, shape=(*x.shape[:2], *(a.padded for a in geometry)), order="C"),
        )
        x[_interior(geometry)] = inner  # type: ignore[index]
    return _patch_view(x, geometry)


def overlay(parts: Array, geometry: Sequence[WindowAxis]) -> Array:
    """The adjoint of `patches`: the image that is the sum of patches [batch, channel, ...]."""
    padded = np.zeros_like(
        parts, shape=(*parts.shape[:2], *(a.padded for a in geometry)), order="C"
    )
    view = _patch_view(padded, geometry)
    parts = parts.reshape(view.shape)
    for position in np.ndindex(*(axis.kernel for axis in geometry)):
        view[:, :, *position] += parts[:, :, *position]
    return padded[_interior(geometry)]  # type: ignore[index]

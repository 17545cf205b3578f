"""What mobile networks spend time on: chains, small convolutions and global means."""

from functools import wraps
from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import size, tuned_kernel
from refluid.ops.math.activations import hard_swish
from refluid.ops.nn.convolution import conv2d
from refluid.ops.nn.folding import conv2d_batch_norm
from refluid.ops.nn.pooling import pool2d
from refluid.ops.nn.windows import Slide
from refluid.ops.paddle2.chains import channel_chain
from refluid.values import Array, Spec

FEWEST = 8192  # elements. On fewer, NumPy is quick enough, and Numba need not load
NARROWEST = 16  # a shorter row leaves most of a vector idle
SMALLEST_IMAGE = 2_000_000  # multiply-adds that are worth a product of their own


def _has_long_channels(self: channel_chain, x: Spec, terms: list[Spec]) -> bool:
    return (
        size(x.shape) >= FEWEST
        and size(x.shape[2:]) >= NARROWEST
        and self.steps.count("hard_swish") <= 1
        and all(term.shape in ((1,), x.shape[1:2]) for term in terms)
    )


@tuned_kernel("channel_chain", when=_has_long_channels)
def _chain(self: channel_chain, x: Array, terms: list[Array]) -> Array:
    lines = np.zeros((x.shape[1], 2, 2), np.float32)
    lines[..., 0] = 1
    line, remaining = lines[:, 0], iter(terms)
    for step in self.steps:
        if step == "add":
            line[:, 1] += next(remaining)
        elif step == "mul":
            line *= next(remaining)[:, None]
        else:
            line = lines[:, 1]
    rows, by_row = x.reshape(size(x.shape[:2]), -1), lines[None].repeat(len(x), 0).reshape(-1, 4)
    return kernels.chains.chain(rows, by_row, "hard_swish" in self.steps).reshape(x.shape)


def _large_and_usual(self: hard_swish, x: Spec) -> bool:
    is_large = size(x.shape) >= FEWEST and size(x.shape[2:]) >= NARROWEST
    return is_large and self.attrs == hard_swish().attrs


@tuned_kernel("hard_swish", when=_large_and_usual)
def _hard_swish(self: hard_swish, x: Array) -> Array:
    return _chain(channel_chain({"steps": ["hard_swish"]}), x, [])


def _is_pointwise(self: conv2d, input: Spec, filter: Spec) -> bool:
    """Each image is then a matrix as it stands, and needs no copying into planes."""
    way = self.way(input.shape, filter.shape)
    is_plain = self.groups == 1 and all(a.kernel == 1 and a.stops == a.size for a in way)
    is_large = size(input.shape[1:]) * filter.shape[0] >= SMALLEST_IMAGE
    return is_plain and is_large and self.strides == [1, 1] and self.data_format == "NCHW"


@tuned_kernel("conv2d", when=_is_pointwise)
def _pointwise(self: conv2d, input: Array, filter: Array, output_spec: Spec) -> Array:
    out, weights = np.empty(output_spec.shape, np.float32), filter.reshape(filter.shape[:2])
    for image, result in zip(input, out):
        pixels, sums = image.reshape(len(image), -1), result.reshape(len(result), -1)
        kernels.matmul.matmul(weights, pixels, out=sums)
    return out


def _is_global_mean(self: pool2d, x: Spec) -> bool:
    is_global = self.global_pooling or (self.adaptive and self.ksize == [1, 1])
    is_plain = self.pooling_type == "avg" and self.data_format == "NCHW"
    return is_global and is_plain and size(x.shape) >= FEWEST


@tuned_kernel("pool2d", when=_is_global_mean)
def _global_mean(self: pool2d, x: Array) -> Array:
    # Of NumPy's sums, that of `einsum` is the quickest on short rows.
    return np.einsum("ncyx->nc", x)[..., None, None] / size(x.shape[2:])


def _useful_taps(axis: Slide) -> slice:
    """Those that meet the image at some stop. The others see only padding."""
    first = max(axis.before - (axis.stops - 1) * axis.stride, 0)
    return slice(first, min(axis.kernel, axis.size + axis.before))


def _is_taller_than_image(self: conv2d, input: Spec, filter: Spec) -> bool:
    """As in the last layers of a text recogniser, whose images are a line or two high."""
    down = self.way(input.shape, filter.shape)[0]
    taps = _useful_taps(down)
    is_plain = down.dilation == 1 and down.reach <= down.before + down.size + down.after
    is_large = size(input.shape) * size(filter.shape[2:]) >= SMALLEST_IMAGE
    return is_plain and is_large and 0 < taps.stop - taps.start < down.kernel


class _TrimmedProducts:
    """A convolution without the lines of its filter that see only padding."""

    def __init__(self, way: list[Slide], groups: int) -> None:
        down, across = way
        self.taps = taps = _useful_taps(down)
        down = down._replace(
            kernel=taps.stop - taps.start,
            before=down.before - taps.start,
            after=down.after - (down.kernel - taps.stop),
        )
        self.products = kernels.winograd.WinogradProducts([down, across], groups)

    def result(self, image: Array, filter: Array, bias: Array) -> Array:
        return self.products.result(image, np.ascontiguousarray(filter[:, :, self.taps]), bias)


@tuned_kernel("conv2d_batch_norm", when=_is_taller_than_image)
@wraps(conv2d_batch_norm.run)
def _trimmed(self: conv2d_batch_norm, *arguments: Any) -> Array:
    return self.but(products=_TrimmedProducts).run(*arguments)

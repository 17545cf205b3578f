"""Convolutions that do not train, on channels-last images and weights that are packed once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cpu import gemm, nhwc, pool
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.backends.cpu.passes.precision import pack, precision_of
from refluid.backends.derived import derived_jointly
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.nn.folding import conv2d_batch_norm
from refluid.ops.nn.windows import WindowAxis, is_channels_last
from refluid.values import Array, Spec, Tensor
from refluid.values.paging import page_out

SMALLEST, SMALLEST_INNER = 100_000, 200  # multiply-adds; the latter behind another convolution
# For Winograd's method: the channels that pay for mixing, and the tiles that pay for its weights.
_FEWEST_CHANNELS, _FEWEST_TILES = 16, 12

Convolution = Callable[[Array, Any, Array], None]
"""Takes the images, an epilogue, and the result to fill."""


def convolution(op: conv2d_batch_norm, input: Spec, *weights: Tensor | None) -> Convolution:
    """`weights` has a tensor or None for each of the operator's other inputs."""
    given = [weight for weight in weights if weight]
    shape = given[0].spec.shape
    require(is_channels_last(op.output_format or op.data_format), "its channels are first")
    require(op.groups == 1 or shape[:2] == (op.groups, 1), "it has groups of several channels")
    geometry = op.geometry(input.shape, shape)
    pixels = input.shape[0] * size([axis.output_size for axis in geometry])
    least = SMALLEST_INNER if is_channels_last(op.data_format) else SMALLEST
    require_work(size(input.shape) and pixels * size(shape), least)
    method: Any
    lay_out: Callable[[Array], Any]
    if op.groups > 1:
        method, lay_out = nhwc.depthwise.convolve, nhwc.depthwise.as_matrix
    elif not precision_of(op) and _suits_winograd(geometry, shape, pixels):
        method, lay_out = nhwc.winograd.convolve, nhwc.winograd.mixed_filter
    else:
        method, lay_out = nhwc.patches.convolve, partial(_packed, precision_of(op))

    layouts: dict[Any, Any] = derived_jointly(op, given, dict)  # shared by inputs of every size
    if method not in layouts:
        filter, bias = op.folded(*(weight and weight.data for weight in weights))
        bias = np.zeros(shape[0], np.float32) if bias is None else bias.copy()
        layouts[method] = lay_out(filter), bias
        page_out(*given)
    constants: Any = *nhwc.geometry.axes_of(geometry), *layouts[method]
    order = (0, 1, 2, 3) if is_channels_last(op.data_format) else (0, 2, 3, 1)
    pixels_of = nhwc.geometry.pixels_of
    return lambda images, epilogue, out: method(
        pixels_of(images.transpose(order)), *constants, epilogue, pixels_of(out)
    )


def _packed(precision: str, filter: Array) -> "gemm.matmul.Packed":
    return pack(nhwc.patches.as_matrix(filter), precision)


def _suits_winograd(geometry: list[WindowAxis], shape: tuple[int, ...], pixels: int) -> bool:
    is_plain = all((a.kernel, a.stride, a.dilation) == (3, 1, 1) for a in geometry)
    is_large = pixels >= 16 * _FEWEST_TILES and all(a.output_size >= 4 for a in geometry)
    return is_plain and is_large and min(shape[:2]) >= _FEWEST_CHANNELS


@kernel_for("conv2d_batch_norm")
def channels_last_convolution(
    op: conv2d_batch_norm,
    input: Spec,
    filter_tensor: Tensor,
    shift_tensor: Tensor | None,
    scale_tensor: Tensor | None,
    bias_tensor: Tensor | None,
    mean_tensor: Tensor | None,
    variance_tensor: Tensor | None,
    output: Spec,
) -> Callable[..., Array]:
    norm = shift_tensor, scale_tensor, bias_tensor, mean_tensor, variance_tensor
    convolve, no_epilogue = convolution(op, input, filter_tensor, *norm), gemm.matmul.NO_EPILOGUE

    def run(input: Array) -> Array:
        convolve(input, no_epilogue, out := pool.empty_aligned(*output.shape))
        return out

    return run

"""2-D convolutions, their transposes and their gradients."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cpu import conv, gemm, nhwc
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.compiler.unsupported import require, worthwhile
from refluid.ops import size
from refluid.ops.nn.convolution import conv2d
from refluid.ops.nn.windows import WindowAxis
from refluid.values import Array, Spec

SMALLEST = 4_000_000  # multiply-adds
SMALLEST_IMAGE = 2_000_000  # multiply-adds that are worth a product of their own

_DIFFERENTIABLE = "conv2d", "conv2d_transpose", "depthwise_conv2d", "depthwise_conv2d_transpose"


def _windows(op: conv2d, input: Spec, filter: Spec) -> list[WindowAxis]:
    require(input.ndim == 4, "the images are not two-dimensional")
    require(size(input.shape), "an input is empty")
    return op.geometry(input.shape, filter.shape)


def _with_products(op: conv2d, products: Any) -> Callable[..., Any]:
    """The reference kernel, forward or backward, on these products."""
    return op.replace(products_for=lambda input, filter: products).run


@kernel_for("conv2d")
def product_per_image(op: conv2d, input: Spec, filter: Spec, output: Spec) -> Callable[..., Array]:
    """Under a 1x1 filter an image is a matrix as it stands, and needs no copying into planes."""
    windows = _windows(op, input, filter)
    is_plain = all((a.kernel, a.stride, a.output_size) == (1, 1, a.size) for a in windows)
    require(is_plain, "the window is not 1x1, or has a stride or padding")
    require(op.groups == 1 and op.data_format == "NCHW", "it has groups, or its channels are last")
    worthwhile(size(input.shape[1:]) * filter.shape[0] >= SMALLEST_IMAGE)
    matmul = gemm.matmul.matmul

    def run(input: Array, filter: Array) -> Array:
        out, weights = np.empty(output.shape, np.float32), filter.reshape(filter.shape[:2])
        for image, result in zip(input, out):
            matmul(weights, image.reshape(len(image), -1), out=result.reshape(len(result), -1))
        return out

    return run


@kernel_for("conv2d_batch_norm", *_DIFFERENTIABLE, *(f"{t}_backward" for t in _DIFFERENTIABLE))
def direct_convolution(op: conv2d, input: Spec, filter: Spec) -> Callable[..., Any]:
    require(not getattr(op, "output_format", ""), "its result has another layout")
    windows = _windows(op, input, filter)
    outputs = math.prod(axis.output_size for axis in windows)
    work = input.shape[0] * outputs * filter.shape[0] * max(size(filter.shape[1:]), 32)
    require_work(work, SMALLEST)
    # The kernel computes every position of a padded plane, whether the result has it or not.
    computed = math.prod(max(a.size + a.before, a.padded - a.before) / a.stride for a in windows)
    waste = 8 if filter.shape[1] == 1 else 2  # NumPy is slow on depthwise convolutions
    worthwhile(computed <= waste * outputs, "the window covers too much of the image")
    return _with_products(op, conv.winograd.WinogradProducts(windows, op.groups))


@kernel_for("conv2d", "conv2d_backward")
def product_of_patches(op: conv2d, input: Spec, filter: Spec) -> Callable[..., Any]:
    """For what `direct_convolution` declines. It computes no position in vain."""
    windows = _windows(op, input, filter)
    require(op.groups == 1, "it has groups")
    outputs = math.prod(axis.output_size for axis in windows)
    require_work(input.shape[0] * outputs * size(filter.shape), SMALLEST)
    return _with_products(op, nhwc.training.PixelProducts(windows))

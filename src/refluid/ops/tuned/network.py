"""Convolution, normalisation, softmax and max pooling on their kernels."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from refluid import kernels
from refluid.ops import lookup, size, tuned_kernel
from refluid.ops.losses.labels import Picks
from refluid.ops.nn.convolution import conv2d
from refluid.ops.nn.normalization import Gradients, Sets
from refluid.ops.nn.pooling import pool2d
from refluid.ops.nn.softmax import LOWEST_LOGIT
from refluid.ops.nn.windows import is_channels_last
from refluid.values import Array, Spec

# Below these sizes NumPy is quick enough, and Numba need not load.
FEWEST_PRODUCTS = 4_000_000
FEWEST_ELEMENTS = 1 << 15
NARROWEST = 16  # a shorter row leaves most of a vector idle


def _replace(op_type: str, when: Callable[..., bool], **members: Any) -> None:
    """Tune an operator and its gradient by running their specifications with other members."""
    op: Any = lookup(op_type)

    def tuned(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def kernel(self: Any, *arguments: Any) -> Any:
            return method(self.but(**members), *arguments)

        return kernel

    tuned_kernel(op_type, when)(tuned(op.run))
    if op.differentiable:
        tuned_kernel(f"{op_type}_backward", when)(tuned(op.backward))


def _suits_planes(self: conv2d, input: Spec, filter: Spec) -> bool:
    """Large, and with most of each plane's places in the result: the kernel computes them all."""
    way = self.way(input.shape, filter.shape)
    stops = math.prod(axis.stops for axis in way)
    places = math.prod(
        max(axis.size + axis.before, axis.padded - axis.before) / axis.stride for axis in way
    )
    work = input.shape[0] * stops * filter.shape[0] * max(size(filter.shape[1:]), 32)
    waste = 8 if filter.shape[1] == 1 else 2  # NumPy is slow on depthwise convolutions
    return work >= FEWEST_PRODUCTS and size(input.shape) > 0 and places <= waste * stops


def _direct_products(*arguments: Any) -> Any:
    return kernels.winograd.WinogradProducts(*arguments)


for _name in (
    "conv2d",
    "conv2d_batch_norm",
    "conv2d_transpose",
    "depthwise_conv2d",
    "depthwise_conv2d_transpose",
):
    _replace(_name, _suits_planes, products=_direct_products)


class _Channels(Sets):
    """The sets of `batch_norm`."""

    def rescale(self, x: Array, scale: Array, bias: Array) -> Array:
        return kernels.norms.rescale(x.reshape(self.shape), scale, bias).reshape(x.shape)

    def normalize(
        self, x: Array, scale: Any, bias: Any, epsilon: float
    ) -> tuple[Array, Array, Array]:
        mean, variance, y = kernels.norms.batch_norm(x.reshape(self.shape), scale, bias, epsilon)
        return mean, variance, y.reshape(x.shape)

    def gradients(
        self, x: Array, scale: Any, mean: Array, inverse: Array, d_y: Array, moving: bool
    ) -> Gradients:
        sets = x.reshape(self.shape)
        d_x, *others = kernels.norms.batch_norm_gradients(sets, scale, mean, inverse, d_y, moving)
        return d_x.reshape(x.shape), *others


class _Rows(Sets):
    """The sets of `layer_norm`."""

    def _or(self, given: Array | None, value: float) -> Array:
        return np.full(self.width, value, np.float32) if given is None else given

    def normalize(
        self, x: Array, scale: Any, bias: Any, epsilon: float
    ) -> tuple[Array, Array, Array]:
        scale, bias = self._or(scale, 1), self._or(bias, 0)
        mean, variance, y = kernels.norms.layer_norm(x.reshape(self.shape), scale, bias, epsilon)
        return mean, variance, y.reshape(x.shape)

    def gradients(
        self, x: Array, scale: Any, mean: Array, inverse: Array, d_y: Array, moving: bool
    ) -> Gradients:
        rows, scale = x.reshape(self.shape), self._or(scale, 1)
        d_x, *others = kernels.norms.layer_norm_gradients(rows, scale, mean, inverse, d_y)
        return d_x.reshape(x.shape), *others


def _long_sets(self: Any, x: Spec) -> bool:
    return size(x.shape) >= FEWEST_ELEMENTS and self.sets(x.shape).shape[-1] >= NARROWEST


_replace("batch_norm", _long_sets, arithmetic=_Channels)
_replace("inplace_abn", _long_sets, arithmetic=_Channels)
_replace("layer_norm", _long_sets, arithmetic=_Rows)


def _many_maxima(self: pool2d, x: Spec) -> bool:
    is_plain = self.pooling_type == "max" and not is_channels_last(self.data_format)
    return is_plain and size(x.shape) >= FEWEST_ELEMENTS


@tuned_kernel("pool2d_backward", when=_many_maxima)
def _max_pool_backward(self: pool2d, x: Array, d_out: Array) -> Array:
    images, slopes = (each.reshape(-1, *each.shape[2:]) for each in (x, d_out))
    lines, columns = ((spans.starts, spans.ends) for spans in self.boxes(x.shape[2:]))
    return kernels.maxima.route(images, lines, columns, slopes).reshape(x.shape)


def _long_rows(self: Any, x: Spec) -> bool:
    is_last = self.axis in (-1, x.ndim - 1)
    return is_last and size(x.shape) >= FEWEST_ELEMENTS and x.shape[-1] >= NARROWEST


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


@tuned_kernel("softmax", when=_long_rows)
def _softmax(self: Any, x: Array) -> Array:
    return kernels.softmax.softmax(_rows(x), LOWEST_LOGIT)[0].reshape(x.shape)


@tuned_kernel("softmax_backward", when=_long_rows)
def _softmax_backward(self: Any, out: Array, d_out: Array) -> Array:
    return kernels.softmax.softmax_gradient(_rows(out), d_out).reshape(out.shape)


def _long_rows_of_classes(self: Any, logits: Spec) -> bool:
    return not self.soft_label and _long_rows(self, logits)


@tuned_kernel("softmax_with_cross_entropy", when=_long_rows_of_classes)
def _cross_entropy(self: Any, logits: Array, label: Array, loss_spec: Spec) -> tuple[Array, Array]:
    picks = Picks(logits.shape, label, -1, self.ignore_index)
    softmax, found = kernels.softmax.softmax(_rows(logits), LOWEST_LOGIT)
    largest, divisor = np.hsplit(found, 2)
    loss = np.log(divisor) - np.maximum(logits.take(picks.places) - largest, LOWEST_LOGIT)
    return softmax.reshape(logits.shape), np.where(picks.counted, loss, 0).reshape(loss_spec.shape)

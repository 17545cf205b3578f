"""Pooling of channels-last images, global average pooling, and the gradient of max pooling."""

from collections.abc import Callable

import numpy as np

from refluid.backends.cpu import conv, nhwc
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.compiler.unsupported import require
from refluid.ops import size
from refluid.ops.nn.pooling import pool2d
from refluid.ops.nn.windows import is_channels_last
from refluid.values import Array, Spec

FEWEST_AVERAGED, FEWEST_ROUTED = 1 << 13, 1 << 15  # elements


@kernel_for("pool2d")
def channels_last_pooling(op: pool2d, x: Spec) -> Callable[..., Array]:
    require(is_channels_last(op.data_format), "the channels are first")
    require_work(size(x.shape), FEWEST_AVERAGED)
    boxes, is_max = op.boxes(x.shape[1:3]), op.pooling_type == "max"
    lines, columns = ((spans.starts, spans.ends) for spans in boxes)
    reduce_windows = nhwc.pooling.reducer(x.shape, lines, columns, is_max)
    if is_max:
        return lambda x: reduce_windows(x)
    divisor = np.asarray(op.divisor(boxes, x.dtype), x.dtype)[..., None]
    return lambda x: reduce_windows(x) / divisor


@kernel_for("pool2d")
def global_mean(op: pool2d, x: Spec, out: Spec) -> Callable[..., Array]:
    require(not is_channels_last(op.data_format), "the channels are last")
    is_global = (op.global_pooling or op.adaptive) and out.shape[2:] == (1, 1)
    require(is_global and op.pooling_type == "avg", "it is not the mean of whole images")
    require_work(size(x.shape), FEWEST_AVERAGED)
    area = size(x.shape[2:])
    # Of NumPy's sums, that of `einsum` is the quickest on short rows.
    return lambda x: np.einsum("ncyx->nc", x)[..., None, None] / area


@kernel_for("pool2d_backward")
def routed_to_maxima(op: pool2d, x: Spec) -> Callable[..., Array]:
    require(not is_channels_last(op.data_format), "the channels are last")
    require(op.pooling_type == "max", "it is not max pooling")
    require_work(size(x.shape), FEWEST_ROUTED)
    lines, columns = ((spans.starts, spans.ends) for spans in op.boxes(x.shape[2:]))
    route = conv.maxima.route

    def run(x: Array, d_out: Array) -> Array:
        images, d_images = (each.reshape(-1, *each.shape[2:]) for each in (x, d_out))
        return route(images, lines, columns, d_images).reshape(x.shape)

    return run

"""Pooling, global average pooling, and the gradient of max pooling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cpu import nhwc
from refluid.backends.cpu.kernels.table import kernel_for, require_work
from refluid.compiler.unsupported import require, worthwhile
from refluid.ops import size
from refluid.ops.nn.pooling import pool2d
from refluid.ops.nn.windows import is_channels_last, split_shape
from refluid.values import Array, Spec

FEWEST_AVERAGED, FEWEST_TURNED = 1 << 13, 1 << 15  # elements
FEWEST_PLANES = 8


@kernel_for("pool2d")
def global_mean(op: pool2d, x: Spec, out: Spec) -> Callable[..., Array]:
    require(not is_channels_last(op.data_format), "the channels are last")
    is_global = (op.global_pooling or op.adaptive) and out.shape[2:] == (1, 1)
    require(is_global and op.pooling_type == "avg", "it is not the mean of whole images")
    require_work(size(x.shape), FEWEST_AVERAGED)
    area = size(x.shape[2:])
    # Of NumPy's sums, that of `einsum` is the quickest on short rows.
    return lambda x: np.einsum("ncyx->nc", x)[..., None, None] / area


def _windows(op: pool2d, x: Spec) -> tuple[Any, Any]:
    """The kernels' windows, and the reference's."""
    batch, channels, sizes = split_shape(x.shape, op.data_format)
    if not is_channels_last(op.data_format):
        require_work(size(x.shape), FEWEST_TURNED)
        worthwhile(batch * channels >= FEWEST_PLANES, "there are too few planes to fill a vector")
    require_work(size(x.shape), FEWEST_AVERAGED)
    boxes = op.boxes(sizes)
    return nhwc.pooling.Windows(tuple(sizes), *((s.starts, s.ends) for s in boxes)), boxes


@kernel_for("pool2d")
def pooling_across_channels(op: pool2d, x: Spec) -> Callable[..., Array]:
    (windows, boxes), is_last = _windows(op, x), is_channels_last(op.data_format)
    reduce = windows.reduce_pixels if is_last else windows.reduce_planes
    if op.pooling_type == "max":
        return lambda x: reduce(x, True)
    divisor = np.asarray(op.divisor(boxes, x.dtype), x.dtype)
    divisor = divisor[..., None] if is_last else divisor
    return lambda x: reduce(x, False) / divisor


@kernel_for("pool2d_backward")
def routed_to_maxima(op: pool2d, x: Spec) -> Callable[..., Array]:
    require(not is_channels_last(op.data_format), "the channels are last")
    require(op.pooling_type == "max", "it is not max pooling")
    windows, _ = _windows(op, x)
    return lambda x, d_out: windows.route_planes(x, d_out)

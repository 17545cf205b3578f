"""Pooling flat images."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.kernels.table import kernel_for, require_floats
from refluid.backends.cuda.launch import MOST_ELEMENTS, Module, by_value
from refluid.compiler.unsupported import require
from refluid.ops.nn.pooling import LOWEST
from refluid.ops.nn.windows import is_channels_last, split_shape
from refluid.values import Array, Spec

_POOLING = Module("pooling")


def _geometry(op: Any, x: Spec, out: Spec) -> np.ndarray:
    """The struct of this name."""
    require_floats(x, out)
    _, channels, sizes = split_shape(x.shape, op.data_format)
    counts, is_even = op.counts(sizes), op.global_pooling or op.adaptive
    require(max(sizes) * (max(counts) + 1) < MOST_ELEMENTS, "its images are huge")
    windows = (
        [(0, 0, 0)] * 2 if is_even else [(a.kernel, a.stride, a.before) for a in op.geometry(sizes)]
    )
    words = [
        n for size, count, window in zip(sizes, counts, windows) for n in (size, count, *window)
    ]
    words += [channels if is_channels_last(op.data_format) else 1, op.pooling_type == "max"]
    words += [0 if op.exclusive or is_even else math.prod(op.ksize)]
    return by_value(words, len(words), np.int32)


@kernel_for("pool2d")
def pooling(op: Any, x: Spec, out: Spec) -> Callable[..., Any]:
    geometry, pool = _geometry(op, x, out), _POOLING.function("pool", x.dtype)

    def run(x: Array) -> Array:
        pooled = empty(out.shape, out.dtype)
        pool.each(pooled.size, geometry, LOWEST, x, None, pooled)
        return pooled

    return run


@kernel_for("pool2d_backward")
def pooling_backward(op: Any, x: Spec, d_out: Spec) -> Callable[..., Any]:
    geometry = _geometry(op, x, d_out)
    pool, pool_back = (_POOLING.function(name, x.dtype) for name in ("pool", "pool_back"))

    def run(x: Array, d_out: Array) -> Array:
        d_x, winners = empty(x.shape, x.dtype), None
        if op.pooling_type == "max":
            pool.each(
                d_out.size, geometry, LOWEST, x, winners := empty(d_out.shape, np.int32), None
            )
        pool_back.each(x.size, geometry, winners, d_out, d_x)
        return d_x

    return run

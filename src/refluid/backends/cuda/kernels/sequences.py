"""Pooling, repeating and convolving sequences. The device needs only their offsets."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda import cublas
from refluid.backends.cuda.array import empty
from refluid.backends.cuda.kernels.table import kernel_for, require_floats
from refluid.backends.cuda.launch import Module
from refluid.backends.cuda.offsets import offsets
from refluid.compiler.unsupported import require
from refluid.ops import sequences
from refluid.ops.sequence.pooling import POOL_TYPES
from refluid.values import Array, Level, Spec

_SEQUENCES = Module("sequences")
_SUM = POOL_TYPES.index("SUM")


def _maker(name: str, level: Level, each: Spec, made: Spec | None = None) -> Callable[..., Array]:
    """A function that launches a thread for each number of `each`, and returns what they made."""
    require_floats(each)
    function, made = _SEQUENCES.function(name, each.dtype), made or each
    count, width = math.prod(each.shape), math.prod(each.shape[1:])

    def make(*arguments: Any) -> Array:
        out = empty(made.shape, made.dtype)
        function.each(count, width, level.count, offsets(level), *arguments, out)
        return out

    return make


@kernel_for("sequence_pool")
def sequence_pool(op: Any, x: Spec, out: Spec) -> Callable[..., Any]:
    pool, how = _maker("pool", sequences(x), out), POOL_TYPES.index(op.pooltype)

    def run(x: Array) -> tuple[Array, Array | None]:
        winners = empty(out.shape, np.int32) if op.pooltype == "MAX" else None
        return pool(how, op.pad_value, x, winners), winners

    return run


@kernel_for("sequence_pool_backward")
def sequence_pool_backward(op: Any, x: Spec) -> Callable[..., Any]:
    spread, how = _maker("spread", sequences(x), x), POOL_TYPES.index(op.pooltype)
    return lambda max_index, d_out: spread(how, d_out, max_index)


def _copies(op: Any, x: Spec, y: Spec) -> tuple[Level, Level | None]:
    """How often each item of X is repeated; and X's level, if its items are sequences."""
    if op.type.startswith("sequence_expand_as"):
        return sequences(y, "Y"), None
    require((counts := op.counts(y)).count, "it has nothing to repeat")
    return counts, x.lod[0] if x.lod else None


@kernel_for("sequence_expand", "sequence_expand_as")
def sequence_expand(op: Any, x: Spec, y: Spec, out: Spec) -> Callable[..., Any]:
    counts, level = _copies(op, x, y)
    if level is None:
        spread = _maker("spread", counts, out)
        return lambda x: spread(_SUM, x, None)
    repeat = _maker("repeat", level, out)
    return lambda x: repeat(offsets(counts), offsets(out.lod[0]), x)


@kernel_for("sequence_expand_backward", "sequence_expand_as_backward")
def sequence_expand_backward(op: Any, x: Spec, y: Spec, d_out: Spec) -> Callable[..., Any]:
    (counts, level), d_x = _copies(op, x, y), x.replace(dtype=d_out.dtype)
    if level is None:
        pool = _maker("pool", counts, d_x)
        return lambda d_out: pool(_SUM, 0.0, d_out, None)
    add, made = _maker("repeat_back", level, d_x), Level.from_lengths(level.lengths[counts.owners])
    return lambda d_out: add(offsets(counts), offsets(made), d_out)


def _windows(op: Any, x: Spec, padding_data: Spec | None) -> Callable[[Array], Array]:
    require(not padding_data, "its padding is trained")
    cublas.bindings()
    wide = x.replace([x.shape[0], op.contextLength * x.shape[1]])
    make = _maker("windows", sequences(x), x, wide)
    return lambda x: make(op.contextStart, op.contextLength, x)


@kernel_for("sequence_conv")
def sequence_conv(op: Any, x: Spec, padding_data: Spec | None) -> Callable[..., Any]:
    windows = _windows(op, x, padding_data)
    return lambda x, filter: cublas.matmul(windows(x), filter)


@kernel_for("sequence_conv_backward")
def sequence_conv_backward(op: Any, x: Spec, padding_data: Spec | None) -> Callable[..., Any]:
    windows, add = _windows(op, x, padding_data), _maker("windows_back", sequences(x), x)

    def run(x: Array, filter: Array, d_out: Array) -> tuple[Array | None, ...]:
        d_x = None
        if "d_x" in op.wanted:
            d_x = add(op.contextStart, op.contextLength, cublas.matmul(d_out, filter.T))
        return d_x, cublas.matmul(windows(x).T, d_out) if "d_filter" in op.wanted else None

    return run

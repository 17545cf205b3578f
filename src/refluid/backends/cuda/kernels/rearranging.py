"""Joining and splitting in one launch, transposing in none, and gradients that repeat or sum."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.kernels.table import kernel_for, require_floats
from refluid.backends.cuda.launch import MOST_BLOCKS, THREADS, Module, by_value
from refluid.values import Array, Spec

_PIECES = Module("pieces")
_MOST_PIECES, _WORDS = 64, 3  # in a launch, and in a Piece


def move_pieces(whole: Any, pieces: Sequence[Any], rows: int, joins: bool) -> None:
    """Copy between matrices of `rows` rows and one that has them side by side."""
    function = _PIECES.function("move_pieces", whole.dtype, PIECES=_MOST_PIECES)
    widths = [piece.size // rows for piece in pieces]
    starts = [0, *accumulate(widths)]
    for first in range(0, len(pieces), _MOST_PIECES):
        some = range(len(pieces))[first : first + _MOST_PIECES]
        words = [n for i in some for n in (pieces[i].contiguous().data.ptr, starts[i], widths[i])]
        blocks = min(-(-rows * max(widths) // THREADS), MOST_BLOCKS), len(some)
        function(blocks, by_value(words, _MOST_PIECES * _WORDS), rows, starts[-1], joins, whole)


def _joiner(axis: int, whole: Spec) -> Callable[[list[Array]], Array]:
    require_floats(whole)
    rows = math.prod(whole.shape[:axis])

    def join(x: list[Array]) -> Array:
        move_pieces(out := empty(whole.shape, whole.dtype), x, rows, True)
        return out

    return join


def _splitter(axis: int, whole: Spec, specs: list[Spec]) -> Callable[[Array], list[Array]]:
    require_floats(whole)
    rows = math.prod(whole.shape[:axis])

    def split(x: Array) -> list[Array]:
        pieces = [empty(spec.shape, x.dtype) for spec in specs]
        move_pieces(x, pieces, rows, False)
        return pieces

    return split


@kernel_for("concat")
def concat(op: Any, out: Spec) -> Callable[..., Any]:
    return _joiner(op.axis, out)


@kernel_for("joined_rows")
def joined_rows(op: Any, out: Spec) -> Callable[..., Any]:
    return _joiner(0, out)


@kernel_for("stack")
def stack(op: Any, y: Spec) -> Callable[..., Any]:
    return _joiner(op.axis, y)


@kernel_for("split_backward")
def split_backward(op: Any, x: Spec) -> Callable[..., Any]:
    join = _joiner(op.axis, x)
    return lambda d_out: join(d_out)


@kernel_for("unstack_backward")
def unstack_backward(op: Any, x: Spec) -> Callable[..., Any]:
    join = _joiner(op.axis, x)
    return lambda d_y: join(d_y)


@kernel_for("split")
def split(op: Any, x: Spec, out: list[Spec]) -> Callable[..., Any]:
    return _splitter(op.axis, x, out)


@kernel_for("unstack")
def unstack(op: Any, x: Spec, y: list[Spec]) -> Callable[..., Any]:
    return _splitter(op.axis, x, y)


@kernel_for("concat_backward")
def concat_backward(op: Any, x: list[Spec], d_out: Spec) -> Callable[..., Any]:
    cut = _splitter(op.axis, d_out, x)
    return lambda d_out: cut(d_out)


@kernel_for("stack_backward")
def stack_backward(op: Any, x: list[Spec], d_y: Spec) -> Callable[..., Any]:
    cut = _splitter(op.axis, d_y, x)
    return lambda d_y: cut(d_y)


@kernel_for("transpose", "transpose2")
def strided_view(op: Any) -> Callable[..., Any]:
    """cuBLAS can often take it as it lies. Any other kernel makes it contiguous."""
    return lambda x: x.transpose(op.axis)


@kernel_for("mean_backward")
def spread_mean(op: Any, x: Spec) -> Callable[..., Any]:
    count = math.prod(x.shape)
    return lambda d_out: np.broadcast_to(d_out.reshape(1), x.shape) / count


@kernel_for("expand_backward")
def sum_of_tiles(op: Any, x: Spec) -> Callable[..., Any]:
    tiles, axes = op.tiles(x.shape), tuple(range(0, 2 * x.ndim, 2))
    return lambda d_out: d_out.reshape(tiles).sum(axes, d_out.dtype)

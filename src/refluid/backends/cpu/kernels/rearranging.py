"""Large transposes, concatenations and tilings, shared among the threads by rows."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from refluid.backends.cpu import pool, rows
from refluid.backends.cpu.kernels.table import NARROWEST, kernel_for, require_work
from refluid.compiler.unsupported import require, worthwhile
from refluid.ops import size
from refluid.ops.tensor.expand import expand
from refluid.ops.tensor.join import concat
from refluid.ops.tensor.permute import transpose
from refluid.values import Array, Spec

COST = 32  # multiply-adds that take as long as copying one element
FEWEST_TILED = 1 << 17  # elements in the result of `expand`


def _require_two_tasks(*specs: Spec) -> None:
    require_work(sum(size(spec.shape) for spec in specs) * COST, 2 * pool.GRAIN)


@kernel_for("transpose", "transpose2")
def threaded_transpose(op: transpose, x: Spec) -> Callable[..., Array]:
    _require_two_tasks(x)

    def run(x: Array) -> Array:
        x = x.transpose(op.axis)
        if x.flags.c_contiguous:
            return x
        pool.by_rows(np.copyto, COST, [out := np.empty(x.shape, x.dtype), x])
        return out

    return run


def _require_side_by_side(op: concat, x: list[Spec]) -> None:
    require(all(each.ndim > 1 and op.axis % each.ndim for each in x), "it joins rows")
    _require_two_tasks(*x)


@kernel_for("concat")
def threaded_concat(op: concat, x: list[Spec], out: Spec) -> Callable[..., Array]:
    _require_side_by_side(op, x)

    def join(whole: Array, *parts: Array) -> None:
        np.concatenate(parts, op.axis, whole)

    def run(x: list[Array]) -> Array:
        pool.by_rows(join, COST, [whole := np.empty(out.shape, out.dtype), *x])
        return whole

    return run


@kernel_for("concat_backward")
def threaded_split(op: concat, x: list[Spec]) -> Callable[..., list[Array]]:
    _require_side_by_side(op, x)
    cuts = [*accumulate(each.shape[op.axis] for each in x[:-1])]

    def split(whole: Array, *parts: Array) -> None:
        for part, piece in zip(parts, np.split(whole, cuts, op.axis)):
            part[...] = piece

    def run(d_out: Array) -> list[Array]:
        d_x = [np.empty(each.shape, d_out.dtype) for each in x]
        pool.by_rows(split, COST, [d_out, *d_x])
        return d_x

    return run


def _repetitions(op: expand, x: Spec) -> list[tuple[int, Array]]:
    """`expand` as passes, innermost first: the width of the rows, and where their copies start."""
    total = size(x.shape)
    require_work(total * size(op.expand_times), FEWEST_TILED)
    require(x.dtype == np.float32, "the input is not float32")
    passes: list[tuple[int, int]] = []
    width = 1
    for length, times in zip(x.shape[::-1], op.expand_times[::-1]):
        if times > 1 and length == 1 and passes and width == size(passes[-1]):
            passes[-1] = passes[-1][0], passes[-1][1] * times
        elif times > 1:
            passes.append((width * length, times))
        width *= length * times
    require(passes, "it repeats nothing")
    worthwhile(passes[0][0] >= NARROWEST, "the rows are too short")
    return [(width, np.arange(0, (total := total * n) // width + 1, n)) for width, n in passes]


@kernel_for("expand")
def repeated_rows(op: expand, x: Spec, out: Spec) -> Callable[..., Array]:
    passes, spread = _repetitions(op, x), rows.segments.spread

    def run(x: Array) -> Array:
        for width, offsets in passes:
            x = spread(x.reshape(-1, width), offsets)
        return x.reshape(out.shape)

    return run


@kernel_for("expand_backward")
def summed_repetitions(op: expand, x: Spec) -> Callable[..., Array]:
    passes, sums = _repetitions(op, x), rows.segments.sums

    def run(d_out: Array) -> Array:
        for width, offsets in reversed(passes):
            d_out = sums(d_out.reshape(-1, width), offsets)
        return d_out.reshape(x.shape)

    return run

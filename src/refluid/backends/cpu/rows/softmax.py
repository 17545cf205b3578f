"""The softmax of each row of a matrix, and its gradient."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from refluid.backends.cpu import pool
from refluid.backends.cpu.activations import exp
from refluid.backends.cpu.jit import Matrix, OutMatrix, Part, kernel, portion
from refluid.backends.cpu.simd import LANES, call, load, splat, store, total, where_greater

COST = 48  # multiply-adds that take as long as one element


def softmax(x: Matrix, floor: float) -> tuple[OutMatrix, OutMatrix]:
    """With logits held at `floor` below the largest. Also each row's largest, and its divisor."""
    x, out = np.ascontiguousarray(x), np.empty(x.shape, np.float32)
    ones, found = np.ones((1, x.shape[1]), np.float32), np.empty((len(x), 2), np.float32)
    pool.share(softmax_rows, x.size * COST, x, floor, ones, found, out)
    return out, found


def softmax_gradient(out: Matrix, d_out: Matrix) -> OutMatrix:
    """That of the logits."""
    out, d_out = (np.ascontiguousarray(each).reshape(out.shape) for each in (out, d_out))
    d_x = np.empty(out.shape, np.float32)
    pool.share(_backward, out.size * COST // 3, out, d_out, d_x)
    return d_x


@intrinsic
def _largest(_: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call(builder, f"llvm.vector.reduce.fmax.v{LANES}f32", ir.FloatType(), *arguments)

    return types.float32(vector), lower


@kernel
def softmax_rows(
    x: Matrix, floor: float, ones: Matrix, found: OutMatrix, out: OutMatrix, part: Part
) -> None:
    """`out` may be x. A row of `ones` loads as zeros in the lanes past a row's end."""
    columns = range(0, x.shape[1], LANES)
    for row in portion(len(x), part, 1):
        tops, sums = splat(-math.inf), splat(0)
        for column in columns:
            logits = where_greater(load(ones, 0, column), 0, load(x, row, column), tops)
            tops = where_greater(logits, tops, logits, tops)
        top = _largest(tops)
        for column in columns:
            inside = load(ones, 0, column)
            shifted = (load(x, row, column) - top) * inside
            powers = exp(where_greater(floor, shifted, floor, shifted)) * inside
            store(out, row, column, powers)
            sums += powers
        found[row, 0], found[row, 1] = top, total(sums)
        inverse = 1 / found[row, 1]
        for column in columns:
            store(out, row, column, load(out, row, column) * inverse)


@kernel
def _backward(out: Matrix, d_out: Matrix, d_x: OutMatrix, part: Part) -> None:
    columns = range(0, out.shape[1], LANES)
    for row in portion(len(out), part, 1):
        sums = splat(0)
        for column in columns:
            sums += load(out, row, column) * load(d_out, row, column)
        mean = total(sums)
        for column in columns:
            store(d_x, row, column, (load(d_out, row, column) - mean) * load(out, row, column))

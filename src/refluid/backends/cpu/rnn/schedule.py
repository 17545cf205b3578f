"""What the recurrent kernels share: the order in which they visit a batch, and their products.

A walk takes the sequences, longest first, in blocks of at most BLOCK, and each block step by step.
The sequences that are still going are then always the first rows of the block's state, a small
aligned array. Tensors stay in their own order: each token's row is read and written where it is.
A row is made of bands, one for each gate or state of each cell.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.product import CACHED
from refluid.backends.cpu.gemm.tile import ROWS, address_of, strip, window
from refluid.backends.cpu.int8 import tile as bytewise
from refluid.backends.cpu.int8.matmul import levels_buffer
from refluid.backends.cpu.jit import (
    Cube,
    Indices,
    Matrix,
    OutCube,
    OutIndices,
    OutMatrix,
    allocating,
    helper,
    inlined,
)
from refluid.backends.cpu.matrices import even_step, scratch_buffer
from refluid.backends.cpu.simd import LANES, Vector, Vectors, load, prefetch, splat, store

BLOCK = 8 * ROWS
PART = 4096  # tokens in a part of a large batch, roughly: its gates stay in the last-level cache
_ALL = slice(None)

Place = Annotated[tuple[int, int, int, int], types.UniTuple(types.int64, 4)]
"""(a token, the way to the one that comes next, a column within a band, the width of a band)"""


class Part(NamedTuple):
    """A run of whole sequences, which one thread can take through all their steps."""

    rows: slice
    sequences: slice
    offsets: Indices


def parts(offsets: Indices, rows: int, count: int, most: int = PART) -> list[Part]:
    """A batch in `count` parts or more, with nearly equal numbers of tokens."""
    count *= rows // (count * most) + 1
    if count == 1 or len(offsets) < 3 or (offsets[0], offsets[-1]) != (0, rows):
        return [Part(_ALL, _ALL, offsets)]
    middles = offsets[:-1] + offsets[1:]
    cuts = np.searchsorted(middles, np.arange(1, count) * (2 * rows / count)).tolist()
    return [
        Part(slice(offsets[a], offsets[b]), slice(a, b), offsets[a : b + 1] - offsets[a])
        for a, b in zip([0, *cuts], [*cuts, len(offsets) - 1])
        if a < b
    ]


def run_parts(task: Callable[..., None], offsets: Indices, rows: int, work: int) -> None:
    """Call `task(*part)` for every part. `work` is its multiply-adds for each token."""
    count = pool.shares(rows * work)
    if count == 1 and rows < PART:
        task(_ALL, _ALL, offsets)
    else:
        pool.run([partial(task, *part) for part in parts(offsets, rows, count)], count)


@helper
def need_offsets(offsets: Indices, rows: int) -> None:
    """Refuse offsets that do not run from 0 to `rows` without falling."""
    fit = len(offsets) > 0 and offsets[0] == 0 and offsets[len(offsets) - 1] == rows
    for i in range(1, len(offsets)):
        fit &= offsets[i] >= offsets[i - 1]
    if not fit:
        raise ValueError("the offsets do not divide the rows into sequences")


@allocating
def longest_first(offsets: Indices, rows: int) -> Indices:
    """The sequences in the order of a walk, by a counting sort."""
    need_offsets(offsets, rows)
    count = len(offsets) - 1
    order, places = np.empty(count, np.int64), np.empty(rows + 2, np.int64)
    for shortfall in range(rows + 2):
        places[shortfall] = 0
    for s in range(count):
        places[rows - (offsets[s + 1] - offsets[s]) + 1] += 1
    for shortfall in range(rows):
        places[shortfall + 1] += places[shortfall]
    for s in range(count):
        shortfall = rows - (offsets[s + 1] - offsets[s])
        order[places[shortfall]] = s
        places[shortfall] += 1
    return order


@helper
def visit(offsets: Indices, block: Indices, step: int, direction: int, tokens: OutIndices) -> int:
    """List the token at which each of a block's sequences is. Returns how many are still going."""
    for row in range(len(block)):
        start, end = offsets[block[row]], offsets[block[row] + 1]
        if end - start <= step:
            return row
        tokens[row] = start + step if direction > 0 else end - 1 - step
    return len(block)


@intrinsic
def band(_: Any, matrix: Any, index: Any, width: Any) -> Any:
    """matrix[:, index * width : (index + 1) * width], unchecked, and so free in an inner loop."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole, index, width = arguments
        view = context.make_array(signature.args[0])(context, builder, whole)
        view.data = builder.gep(view.data, [builder.mul(index, width)])
        view.shape = builder.insert_value(view.shape, width, 1)
        view.meminfo = cgutils.get_null_value(view.meminfo.type)  # borrowed: no uses are counted
        return view._getvalue()

    return matrix(matrix, types.int64, types.int64), lower


@intrinsic
def _fetch(_: Any, row: Any, column: Any) -> Any:
    """Ask the caches for the vector at a column of the row at this address. It never faults."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = builder.inttoptr(arguments[0], ir.FloatType().as_pointer())
        prefetch(builder, builder.gep(start, arguments[1:]))

    return types.void(types.int64, types.int64), lower


@inlined
def take(matrix: Matrix, index: int, at: Place) -> Vector:
    """A vector of one band. The next step's is fetched, as no cache can foresee a walk."""
    token, onward, column, width = at
    own = band(matrix, index, width)
    _fetch(window(own, token + onward, 0)[0], column)
    return load(own, token, column)


@inlined
def put(matrix: OutMatrix, index: int, at: Place, vector: Vector) -> None:
    """The opposite of `take`. It does nothing to a matrix without rows."""
    token, onward, column, width = at
    if len(matrix):
        own = band(matrix, index, width)
        _fetch(window(own, token + onward, 0)[0], column)
        store(own, token, column, vector)


@allocating
def blocks(count: int, sequences: int, width: int) -> OutCube:
    """Room for `count` blocks of rows."""
    rows = min(sequences, BLOCK)
    buffer = scratch_buffer(count * rows, width)
    return buffer.reshape((count, rows, buffer.shape[1]))


@helper
def gather(out: Vectors, matrix: Matrix, rows: Indices) -> None:
    """out = matrix[rows], or zeros if the matrix has no rows."""
    i = 0
    for r in range(len(rows)):
        for column in range(0, matrix.shape[1], LANES):
            out[i] = load(matrix, rows[r], column) if len(matrix) else splat(0)
            i += 1


@helper
def scatter(source: Vectors, matrix: OutMatrix, rows: Indices) -> None:
    """matrix[rows] = source, unless the matrix has no rows."""
    i = 0
    for r in range(len(rows) if len(matrix) else 0):
        for column in range(0, matrix.shape[1], LANES):
            store(matrix, rows[r], column, source[i])
            i += 1


@helper
def unfold(out: OutMatrix, matrix: Matrix, row: int, width: int) -> None:
    """Give each `width` numbers of a matrix's row a row of `out`. Any rows left over are zeros."""
    for r in range(len(out)):
        given = len(matrix) and r * width < matrix.shape[1]
        for column in range(0, width, LANES):
            store(out, r, column, load(band(matrix, r, width), row, column) if given else splat(0))


@helper
def fold(source: Matrix, matrix: OutMatrix, row: int, width: int) -> None:
    """The inverse of `unfold`."""
    for r in range(len(source)):
        for column in range(0, width if r * width < matrix.shape[1] else 0, LANES):
            store(band(matrix, r, width), row, column, load(source, r, column))


@helper
def add_product(
    out: Vectors, start: Vectors, x: Vectors, weights: Cube, gate: int, rows: int, depth: int
) -> None:
    """out = start + x[:, :depth] @ (one gate's matrix). `start` is one row, or `out` itself."""
    count = (weights.shape[1] + LANES - 1) // LANES
    down = 4 * LANES * count
    start_down = down if address_of(start) == address_of(out) else 0
    group = max(CACHED // (4 * weights.shape[1]), 1) * 4 if rows > ROWS else count
    for first in range(0, count, group):
        panels, left, row = window(weights, gate * count + first, 0), 4 * LANES * first, 0
        while row < rows:
            height = even_step(rows - row, ROWS) if rows > ROWS else rows
            source = address_of(x) + row * down, down, 4
            base = address_of(start) + row * start_down + left, start_down, 4
            target = address_of(out) + row * down + left, down, 4
            strip(height, depth, min(group, count - first), source, panels, base, target, source)
            row += height


@allocating
def levels_for(weights: Cube, sequences: int, width: int) -> OutMatrix:
    """Room for a block's state in 8 bits. It has no rows if the weights are in float32."""
    return levels_buffer(0 if weights.shape[1] == width else min(sequences, BLOCK), width)


@helper
def add_quantized_product(
    out: Vectors, start: Vectors, levels: Matrix, weights: Cube, gate: int, rows: int, depth: int
) -> None:
    """As `add_product`, from a state's levels, and where `start` is one row."""
    count = ((weights.shape[1] - bytewise.HEADER) * 4 + LANES - 1) // LANES
    down, panels, base = 4 * LANES * count, window(weights, gate * count, 0), address_of(start)
    for row in range(0, rows, bytewise.ROWS):
        height, target = min(bytewise.ROWS, rows - row), (address_of(out) + row * down, down, 4)
        source, fours = window(levels, row, 0), (depth + 3) // 4
        bytewise.strip(height, fours, count, source, panels, (base, 0, 4), target, panels)

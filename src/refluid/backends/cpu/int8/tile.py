"""The inner loop of an 8-bit product, and the quantising of its left operand.

Both operands lie in float32 arrays, four steps of depth to an element, after a header of two.
A row's header is its step and its lowest value, and its bytes are (x - lowest) / step.
A column's header is its scale and the sum of its weights, and its bytes are weight / scale.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from refluid.backends.cpu.gemm.tile import TURN, EmittedWindow, Window, strip_lowering, window
from refluid.backends.cpu.int8.instructions import (
    HAS_VNNI,
    HIGHEST_EXACT_LEVEL,
    HIGHEST_LEVEL,
    SUMS,
    add_dots,
)
from refluid.backends.cpu.jit import Matrix, OutMatrix, helper
from refluid.backends.cpu.simd import (
    LANES,
    broadcast,
    call,
    greatest,
    load,
    prefetch,
    splat,
    total,
    where_greater,
)
from refluid.backends.cpu.target import REGISTER_LANES, REGISTERS

HEADER = 2
_SPARE = 1 if HAS_VNNI else 3  # registers that hold neither sums nor weights
ROWS = 6 if HAS_VNNI or REGISTERS > 16 else 4  # in the tallest tile
_FLOATS = ir.VectorType(ir.FloatType(), REGISTER_LANES)


@intrinsic
def _store_bytes(_: Any, address: Any, levels: Any) -> Any:
    """Write each lane, rounded, as a byte."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # Adding 2^23 leaves the nearest whole number in the lowest bits.
        rounded = builder.fadd(arguments[1], arguments[1].type([2.0**23] * LANES))
        wide, narrow = (ir.VectorType(ir.IntType(bits), LANES) for bits in (32, 8))
        packed = builder.trunc(builder.bitcast(rounded, wide), narrow)
        builder.store(packed, builder.inttoptr(arguments[0], narrow.as_pointer()), align=4)

    return types.void(types.int64, levels), lower


@helper
def quantize(x: Matrix, rows: int, is_exact: bool, skipped: int, levels: OutMatrix) -> bool:
    """Fill so many rows of `levels`, which have a vector to spare. A NaN makes its row's step NaN.

    If `is_exact`, x holds integers and the step is 1. It returns whether some were too high for a
    level, so that a second product must add what is left when the first levels are `skipped`.
    """
    has_more = False
    for row in range(rows):
        high = depth = poison = splat(0)
        for k in range(0, x.shape[1], LANES):
            value = load(x, row, k)
            high = where_greater(value, high, value, high)
            depth = where_greater(depth, value, value, depth)
            poison += value * 0
        lowest = -greatest(0 - depth)
        span = greatest(high) - lowest
        has_more |= is_exact and span > HIGHEST_EXACT_LEVEL
        step = 1.0 if is_exact else max(span / HIGHEST_LEVEL, 1e-36)
        levels[row, 0], levels[row, 1] = step + total(poison), 0 if skipped else lowest
        address, per_step, start = window(levels, row, HEADER)[0], splat(1 / step), lowest + skipped
        for k in range(0, x.shape[1], LANES):
            level = (load(x, row, k) - start) * per_step
            if is_exact:
                level = where_greater(level, HIGHEST_EXACT_LEVEL, HIGHEST_EXACT_LEVEL, level)
                level = where_greater(level, 0, level, 0)
            _store_bytes(address + k, level)
    return has_more


@intrinsic
def _strip(
    _: Any, rows: Any, depth: Any, count: Any, x: Any, panels: Any, start: Any, out: Any, ahead: Any
) -> Any:
    return strip_lowering(_emit_tile, ROWS, _SPARE)


@helper
def strip(
    rows: int,
    depth: int,
    count: int,
    x: Window,
    panels: Window,
    start: Window,
    out: Window,
    ahead: Window,
) -> None:
    """As the float32 `strip`, where `depth` counts the elements after the header."""
    _strip(rows, depth, count, x, panels, start, out, ahead)


def _emit_tile(
    builder: Any, height: int, width: int, first: Any, depth: Any, *windows: EmittedWindow
) -> None:
    x, panels, start, out, ahead = windows
    index = first.type
    x = x._replace(across=index(4))
    panels, start, out = (each._replace(across=index(4 * LANES)) for each in (panels, start, out))
    rows = [index(row) for row in range(height)]
    columns = [(builder.add(first, index(p)), half) for p in range(width) for half in range(2)]
    sums = [[cgutils.alloca_once_value(builder, SUMS(None)) for _ in columns] for _ in rows]

    def register(source: EmittedWindow, row: Any, column: Any, half: int, kind: Any) -> Any:
        return builder.gep(source.at(builder, row, column, kind), [index(half)])

    def across_panels(k: Any, kind: Any) -> list[Any]:
        return [builder.load(register(panels, p, k, half, kind), align=4) for p, half in columns]

    def of_row(row: Any, k: Any, kind: Any) -> Any:
        return broadcast(builder, builder.load(x.at(builder, row, k, kind.element)), kind.count)

    def step(k: Any, offset: int) -> None:
        k = builder.add(k, index(HEADER + offset))
        weights = across_panels(k, SUMS)
        for row, cells in zip(rows, sums):
            levels = of_row(row, k, SUMS)
            for weight, cell in zip(weights, cells):
                builder.store(add_dots(builder, builder.load(cell), levels, weight), cell)

    done = index(0)
    if height == ROWS:
        done = builder.and_(depth, index(-TURN))
        with cgutils.for_range_slice(builder, index(0), done, index(TURN)) as (k, _):
            prefetch(builder, ahead.at(builder, first, k, SUMS))
            for offset in range(TURN):
                step(k, offset)
    with cgutils.for_range_slice(builder, done, depth, index(1)) as (k, _):
        step(k, 0)

    fused = f"llvm.fmuladd.v{REGISTER_LANES}f32"
    scales, weight_sums = (across_panels(index(k), _FLOATS) for k in range(HEADER))
    for row, cells in zip(rows, sums):
        row_step, lowest = (of_row(row, index(k), _FLOATS) for k in range(HEADER))
        for place, cell, scale, weight_sum in zip(columns, cells, scales, weight_sums):
            value = builder.load(register(start, row, *place, _FLOATS), align=4)
            value = call(builder, fused, _FLOATS, lowest, weight_sum, value)
            scaled = builder.fmul(builder.sitofp(builder.load(cell), _FLOATS), scale)
            value = call(builder, fused, _FLOATS, scaled, row_step, value)
            builder.store(value, register(out, row, *place, _FLOATS), align=4)

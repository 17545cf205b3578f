"""The two inner loops of a convolution, which read an image at a table of offsets.

A row of `taps` is two offsets in floats: into the image's planes, and into one row of weights.
As in `tile`, the sums must stay in registers, so the loops are written in LLVM's terms.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from refluid.backends.cpu.gemm.tile import ROWS, Window
from refluid.backends.cpu.jit import helper
from refluid.backends.cpu.simd import FLOATS, LANES, broadcast, call
from refluid.backends.cpu.target import REGISTER_LANES, REGISTERS

PANELS = 4  # that the lowest tile takes at once
DOT_ROWS, DOT_TAPS = 4, 3  # twelve sums and their operands fill sixteen registers

_FLOAT, _INDEX = ir.FloatType(), ir.IntType(64)
_REGISTER = ir.VectorType(_FLOAT, REGISTER_LANES)
_WINDOW = types.UniTuple(types.int64, 3)


def _row(builder: Any, window: Any, row: Any, kind: Any = _FLOAT) -> Any:
    address, down, _ = cgutils.unpack_tuple(builder, window)
    return builder.inttoptr(builder.add(address, builder.mul(row, down)), kind.as_pointer())


def _at(builder: Any, row: Any, column: Any, kind: Any = _FLOAT) -> Any:
    return builder.bitcast(builder.gep(row, [column]), kind.as_pointer())


def _tap(builder: Any, taps: Any, number: Any) -> list[Any]:
    row = _row(builder, taps, number, _INDEX)
    return [builder.load(builder.gep(row, [_INDEX(column)])) for column in range(2)]


def _accumulate(builder: Any, cell: Any, a: Any, b: Any) -> None:
    name = f"llvm.fmuladd.v{a.type.count}f32"
    builder.store(call(builder, name, a.type, a, b, builder.load(cell)), cell)


def _emit_sums(builder: Any, height: int, width: int, first: Any, *arguments: Any) -> None:
    depth, taps, weights, planes, out = arguments
    filters = [_row(builder, weights, _INDEX(row)) for row in range(height)]
    columns = [builder.mul(builder.add(first, _INDEX(p)), _INDEX(LANES)) for p in range(width)]
    sums = [[cgutils.alloca_once_value(builder, FLOATS(None)) for _ in columns] for _ in filters]
    starts = [_at(builder, _row(builder, planes, _INDEX(0)), column) for column in columns]
    with cgutils.for_range(builder, depth) as k:
        into_planes, into_weights = _tap(builder, taps, k.index)
        pixels = [builder.load(_at(builder, s, into_planes, FLOATS), align=4) for s in starts]
        for row, cells in zip(filters, sums):
            weight = broadcast(builder, builder.load(_at(builder, row, into_weights)))
            for cell, vector in zip(cells, pixels):
                _accumulate(builder, cell, weight, vector)
    for row, cells in enumerate(sums):
        for cell, column in zip(cells, columns):
            place = _at(builder, _row(builder, out, _INDEX(row)), column, FLOATS)
            builder.store(builder.load(cell), place, align=4)


@intrinsic
def _weighted_sums(
    _: Any, rows: Any, count: Any, depth: Any, taps: Any, weights: Any, planes: Any, out: Any
) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, count = arguments[:2]
        for height in range(1, ROWS + 1):
            held = height + 1 if height > 1 else 1
            widest = next(width for width in (PANELS, 2, 1) if 2 * width * held < REGISTERS)
            with builder.if_then(builder.icmp_signed("==", rows, _INDEX(height))):
                done = _INDEX(0)
                for width in sorted({widest, 1}, reverse=True):
                    stop = builder.and_(count, _INDEX(-width))
                    with cgutils.for_range_slice(builder, done, stop, _INDEX(width)) as (first, _):
                        _emit_sums(builder, height, width, first, *arguments[2:])
                    done = stop

    return types.void(*[types.int64] * 3, *[_WINDOW] * 4), lower


@helper
def weighted_sums(
    rows: int, count: int, depth: int, taps: Window, weights: Window, planes: Window, out: Window
) -> None:
    """out[r, i] = the sum of weights[r, w] * planes[p + i] over `depth` taps (p, w).

    For 1 to ROWS rows r, and `count` whole vectors of places i.
    """
    _weighted_sums(rows, count, depth, taps, weights, planes, out)


def _emit_dots(builder: Any, height: int, *arguments: Any) -> None:
    length, taps, grads, planes, out = arguments
    offsets = [_tap(builder, taps, _INDEX(number)) for number in range(DOT_TAPS)]
    starts = [_at(builder, _row(builder, planes, _INDEX(0)), offset) for offset, _ in offsets]
    rows = [_row(builder, grads, _INDEX(row)) for row in range(height)]
    sums = [[cgutils.alloca_once_value(builder, _REGISTER(None)) for _ in starts] for _ in rows]
    with cgutils.for_range_slice(builder, _INDEX(0), length, _INDEX(REGISTER_LANES)) as (i, _):
        pixels = [builder.load(_at(builder, start, i, _REGISTER), align=4) for start in starts]
        for row, cells in zip(rows, sums):
            grad = builder.load(_at(builder, row, i, _REGISTER), align=4)
            for cell, vector in zip(cells, pixels):
                _accumulate(builder, cell, grad, vector)
    for row, cells in enumerate(sums):
        for cell, (_, into_weights) in zip(cells, offsets):
            name = f"llvm.vector.reduce.fadd.v{REGISTER_LANES}f32"
            place = _at(builder, _row(builder, out, _INDEX(row)), into_weights)
            total = call(builder, name, _FLOAT, builder.load(place), builder.load(cell))
            total.fastmath.add("reassoc")
            builder.store(total, place)


@intrinsic
def _dots(_: Any, rows: Any, length: Any, taps: Any, grads: Any, planes: Any, out: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for height in range(1, DOT_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", arguments[0], _INDEX(height))):
                _emit_dots(builder, height, *arguments[1:])

    return types.void(*[types.int64] * 2, *[_WINDOW] * 4), lower


@helper
def add_dots(
    rows: int, length: int, taps: Window, grads: Window, planes: Window, out: Window
) -> None:
    """out[r, w] += the sum of slopes[r, i] * planes[p + i], for DOT_TAPS taps (p, w).

    For 1 to DOT_ROWS rows r, and `length` places i, rounded up to a whole register.
    """
    _dots(rows, length, taps, grads, planes, out)

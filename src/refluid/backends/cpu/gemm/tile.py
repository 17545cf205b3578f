"""The inner loop of every matrix product: a tile of sums that never leaves the registers.

Numba will not keep so many accumulators in registers, so this loop is written in LLVM's terms.
The right operand comes as panels: an array [panel, depth, LANES] of its columns, LANES at a time.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from refluid.backends.cpu.jit import helper
from refluid.backends.cpu.simd import FLOATS, LANES, broadcast, call, prefetch
from refluid.backends.cpu.target import REGISTER_LANES, REGISTERS

ROWS = 6  # in the tallest tile
TURN = 4  # steps of depth in one turn of the loop, which then issues little but arithmetic
WINDOW = types.UniTuple(types.int64, 3)
Window = Annotated[tuple[int, int, int], WINDOW]


class EmittedWindow(NamedTuple):
    """A place in memory and, in bytes, the steps from it to the next row and the next column."""

    address: Any
    down: Any
    across: Any

    def at(self, builder: Any, row: Any, column: Any, kind: Any) -> Any:
        offset = builder.add(builder.mul(row, self.down), builder.mul(column, self.across))
        start = builder.inttoptr(self.address, cgutils.voidptr_t)
        return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    """A pointer as a number, for a window."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], ir.IntType(64))

    return types.int64(pointer), lower


@intrinsic
def number_at(_: Any, address: Any) -> Any:
    """The float at an address in a window."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.FloatType().as_pointer()))

    return types.float32(types.int64), lower


@intrinsic
def window(_: Any, array: Any, row: Any, column: Any) -> Any:
    """(address, row step, column step) of array[row:, column:], all in bytes."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        down, across = cgutils.unpack_tuple(builder, array.strides)[:2]
        whole = EmittedWindow(builder.ptrtoint(array.data, down.type), down, across)
        row, column = arguments[1:]
        corner = builder.ptrtoint(whole.at(builder, row, column, ir.FloatType()), down.type)
        return context.make_tuple(builder, WINDOW, [corner, down, across])

    return WINDOW(array, types.int64, types.int64), lower


@intrinsic
def _strip(
    _: Any, rows: Any, depth: Any, count: Any, x: Any, panels: Any, start: Any, out: Any, ahead: Any
) -> Any:
    return strip_lowering(_emit_tile, ROWS, spare=1)  # for a broadcast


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
    """out = start + x @ panels, for 1 to ROWS rows and `count` whole panels.

    Each row of x and each panel is contiguous. Meanwhile it asks the caches for
    ahead[:count, :depth:TURN], which the caller will read next.
    """
    _strip(rows, depth, count, x, panels, start, out, ahead)


def strip_lowering(emit_tile: Callable[..., None], tallest: int, spare: int) -> tuple[Any, Any]:
    """The signature and code of a `strip`. `spare` registers hold neither sums nor weights."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, depth, count = arguments[:3]
        windows = [EmittedWindow(*cgutils.unpack_tuple(builder, each)) for each in arguments[3:]]
        index = rows.type
        for height in range(1, tallest + 1):
            with builder.if_then(builder.icmp_signed("==", rows, index(height))):
                # A low tile takes several panels at once, to have enough independent sums.
                done = index(0)
                for width in sorted({_widest(height, spare), 1}, reverse=True):
                    stop = builder.and_(count, index(-width))
                    with cgutils.for_range_slice(builder, done, stop, index(width)) as (first, _):
                        emit_tile(builder, height, width, first, depth, *windows)
                    done = stop

    return types.void(*[types.int64] * 3, *[WINDOW] * 5), lower


def _widest(height: int, spare: int) -> int:
    """The most panels whose sums and weights, two registers each, fit beside the spare ones."""
    held = height + 1 if height > 1 else 1  # a single row uses each weight as it arrives
    return next(width for width in (4, 2, 1) if 2 * width * held + spare <= REGISTERS)


def _emit_tile(
    builder: Any, height: int, width: int, first: Any, depth: Any, *windows: EmittedWindow
) -> None:
    x, panels, start, out, ahead = windows
    index = first.type
    x = x._replace(across=index(4))
    panels, start, out = (each._replace(across=index(4 * LANES)) for each in (panels, start, out))
    rows = [index(row) for row in range(height)]
    columns = [builder.add(first, index(panel)) for panel in range(width)]
    places = [(row, column) for row in rows for column in columns]
    sums = [cgutils.alloca_once(builder, FLOATS) for _ in places]

    def step(k: Any) -> None:
        weights = [builder.load(panels.at(builder, c, k, FLOATS), align=4) for c in columns]
        cells = iter(sums)
        for row in rows:
            value = broadcast(builder, builder.load(x.at(builder, row, k, ir.FloatType())))
            for weight, cell in zip(weights, cells):
                operands = value, weight, builder.load(cell)
                builder.store(call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, *operands), cell)

    for place, cell in zip(places, sums):
        builder.store(builder.load(start.at(builder, *place, FLOATS), align=4), cell)
    done = index(0)
    if height > 3:  # a lower tile is waiting for memory already
        for row, column in places:
            prefetch(builder, out.at(builder, row, column, FLOATS), 4 * LANES)
        done = builder.and_(depth, index(-TURN))
        with cgutils.for_range_slice(builder, index(0), done, index(TURN)) as (k, _):
            prefetch(builder, ahead.at(builder, first, k, FLOATS))
            for offset in range(TURN):
                step(builder.add(k, index(offset)))
    with cgutils.for_range_slice(builder, done, depth, index(1)) as (k, _):
        step(k)
    for place, cell in zip(places, sums):
        builder.store(builder.load(cell), out.at(builder, *place, FLOATS), align=4)


@intrinsic
def transpose(_: Any, source: Any, target: Any) -> Any:
    """Copy a square of REGISTER_LANES rows from one window to another, transposed."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, target = (EmittedWindow(*cgutils.unpack_tuple(builder, each)) for each in arguments)
        side, index = REGISTER_LANES, source.down.type
        floats, ints = ir.VectorType(ir.FloatType(), side), ir.VectorType(ir.IntType(32), side)
        places = [(index(row), index(0), floats) for row in range(side)]
        rows = [builder.load(source.at(builder, *place), align=4) for place in places]
        # Each round swaps one bit of the row's number with that bit of the lane's.
        for bit in (1 << power for power in range(side.bit_length() - 1)):
            lows = [lane - bit + side if lane & bit else lane for lane in range(side)]
            masks = ints(lows), ints([lane + bit for lane in lows])
            rows = [
                builder.shuffle_vector(rows[row & ~bit], rows[row | bit], masks[bool(row & bit)])
                for row in range(side)
            ]
        for row, place in zip(rows, places):
            builder.store(row, target.at(builder, *place), align=4)

    return types.void(WINDOW, WINDOW), lower

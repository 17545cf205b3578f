"""How threads share a kernel without the GIL: one posts it on a board, and the others take parts.

The board is an array of integers. Waking a thread that sleeps takes as long as a few million
multiply-adds, so a worker watches the board for a moment after its last job.
"""

import os
import platform
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from refluid.backends.cpu.jit import Compiled, Indices, OutIndices, helper, kernel
from refluid.backends.cpu.simd import call, keep_alive

# What is watched has a cache line of its own.
AWAKE, OFFERS, _SEATS, _LEFT = 0, 8, 16, 24
_BUSY, _ENTRY, _FRAME, _COUNT, _END, _UNTAKEN, _FAILED = range(32, 39)
SIZE = 40

_TURNS = 1000 if hasattr(os, "sched_yield") else 0  # of about a microsecond each
_PAUSES = 8 if platform.machine().lower() in ("x86_64", "amd64") else 0
_LINGER = 8  # turns in which the caller starts its own Python task, and so lets go of the GIL
_WORD = ir.IntType(64)
_ENTRY_TYPE = ir.FunctionType(_WORD, [_WORD] * 3)  # (frame, index, count) to whether it failed


@intrinsic
def _yield_core(_: Any) -> Any:
    """Offer the core to any other thread that wants it."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for _ in range(_PAUSES):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        if _TURNS:
            call(builder, "sched_yield", ir.IntType(32))

    return types.void(), lower


def _atomic(operation: str) -> Any:
    """Change `board[index]` by a value, and give what was there. All threads see one order."""

    @intrinsic
    def change(_: Any, board: Any, index: Any, value: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(board)(context, builder, arguments[0]).data
            at = builder.gep(data, [arguments[1]])
            return builder.atomic_rmw(operation, at, arguments[2], "seq_cst")

        return types.int64(board, types.int64, types.int64), lower

    return change


_add, _swap = _atomic("add"), _atomic("xchg")


@intrinsic
def _read(_: Any, board: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(board)(context, builder, arguments[0]).data
        return builder.load_atomic(builder.gep(data, [arguments[1]]), "seq_cst", 8)

    return types.int64(board, types.int64), lower


@intrinsic
def _closure(_: Any, address: Any, arguments: Any, part: Any) -> Any:
    """The kernel at an address with all its arguments but the last, as (entry, frame).

    The frame is on the caller's stack.
    """

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kinds, convention = [*arguments, part], context.call_conv
        frame = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, given[:2]))
        entry = ir.Function(builder.module, _ENTRY_TYPE, builder.module.get_unique_name("entry"))
        entry.linkage, inner = "internal", ir.IRBuilder(entry.append_basic_block())
        where, values = cgutils.unpack_tuple(
            inner, inner.load(inner.inttoptr(entry.args[0], frame.type)), 2
        )
        values = cgutils.unpack_tuple(inner, values, len(arguments))
        values.append(context.make_tuple(inner, part, entry.args[1:]))
        callee = inner.inttoptr(where, convention.get_function_type(types.none, kinds).as_pointer())
        status, _ = convention.call_function(inner, callee, types.none, kinds, values)
        inner.ret(inner.zext(status.is_error, _WORD))
        addresses = [builder.ptrtoint(each, _WORD) for each in (entry, frame)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(address, arguments, part), lower


@intrinsic
def _fails(_: Any, entry: Any, frame: Any, index: Any, count: Any) -> Any:
    """Run one part of a closure."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = builder.inttoptr(arguments[0], _ENTRY_TYPE.as_pointer())
        return builder.call(function, arguments[1:])

    return types.int64(*[types.int64] * 4), lower


@helper
def _lead(
    board: OutIndices, entry: int, frame: int, first: int, end: int, count: int, seats: int
) -> int:
    """Run the parts from `first` to `end`, with up to `seats` workers. Gives a failed one, or -1.

    The leader takes parts from the front and the workers from the back, so that from one kernel to
    the next a thread tends to meet the rows that it has in its cache.
    """
    if _swap(board, _BUSY, 1):  # another caller has the workers
        for index in range(first, end):
            if _fails(entry, frame, index, count):
                return index
        return -1
    board[_ENTRY], board[_FRAME], board[_COUNT], board[_END] = entry, frame, count, end
    board[_UNTAKEN], board[_FAILED], board[_LEFT] = end - first, -1, 0
    _swap(board, _SEATS, seats)
    while _add(board, _UNTAKEN, -1) > 0:
        if _fails(entry, frame, first, count):
            _swap(board, _FAILED, first)
        first += 1
    seated = seats - max(_swap(board, _SEATS, 0), 0)
    while _read(board, _LEFT) < seated:
        _yield_core()
    failed = board[_FAILED]
    _swap(board, _BUSY, 0)
    return failed


@kernel
def assist(board: OutIndices, done: OutIndices, offers: int) -> None:
    """Raise the flag `done`, and take parts until Python tasks are offered or nothing comes."""
    _add(board, AWAKE, 1)
    done[0], idle = 1, 0
    while idle <= _TURNS and _read(board, OFFERS) == offers:
        if _read(board, _SEATS) > 0 and _add(board, _SEATS, -1) > 0:
            while _add(board, _UNTAKEN, -1) > 0:
                index = _add(board, _END, -1) - 1
                if _fails(board[_ENTRY], board[_FRAME], index, board[_COUNT]):
                    _swap(board, _FAILED, index)
            _add(board, _LEFT, 1)
            idle = 0
        idle += 1
        _yield_core()
    _add(board, AWAKE, -1)
    for _ in range(_LINGER):
        _yield_core()


@kernel
def await_flag(flag: Indices) -> None:
    """Wait until it is raised, for a moment at most. It is only a hint, for a lock to confirm."""
    for _ in range(_TURNS):
        if _read(flag, 0):
            break
        _yield_core()


def _launch(
    address: int, board: OutIndices, arguments: Any, first: int, end: int, count: int, seats: int
) -> int:
    entry, frame = _closure(address, arguments, (first, count))
    failed = _lead(board, entry, frame, first, end, count, seats)
    keep_alive(arguments)
    return failed


@cache
def launcher(shared: Compiled) -> Callable[..., int]:
    """`_launch` for a kernel whose last parameter is a `Part`, with its address given."""
    function = FunctionType(_launch.__code__, globals())
    function.__qualname__ += shared.function.__qualname__  # each has its own entry in the cache
    word, board = types.int64, assist.signature[0]  # type: ignore[attr-defined]
    signature = word, board, types.Tuple(shared.signature[:-1]), *[word] * 4
    return partial(Compiled(function, True, signature, _nrt=True).dispatcher, shared.address)

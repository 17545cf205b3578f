"""Waiting for another thread without the GIL and without sleeping, for a moment at most.

Waking a thread that sleeps takes as long as a few million multiply-adds.
"""

import os
import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from refluid.backends.cpu.jit import Indices, OutIndices, kernel
from refluid.backends.cpu.simd import call

_TURNS = 1000 if hasattr(os, "sched_yield") else 0  # of about a microsecond each
_PAUSES = 8 if platform.machine().lower() in ("x86_64", "amd64") else 0


@intrinsic
def _yield_core(_: Any) -> Any:
    """Offer the core to any other thread that wants it. Memory is read afresh afterwards."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for _ in range(_PAUSES):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        if _TURNS:
            call(builder, "sched_yield", ir.IntType(32))

    return types.void(), lower


@kernel
def spin_wait(own: OutIndices, other: Indices, seen: int, linger: int) -> None:
    """Raise our flag, wait until the other is no longer as `seen`, and then `linger` some turns.

    Flags are only hints: a lock or a queue must confirm what they say.
    """
    own[0] = 1
    for _ in range(_TURNS):
        if other[0] != seen:
            break
        _yield_core()
    for _ in range(linger):
        _yield_core()

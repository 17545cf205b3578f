"""Running a LoopProgram on arrays, in pieces on the thread pool."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.backends.cpu import pointwise, pool
from refluid.compiler.fusion.programs import LoopProgram, Sizes
from refluid.compiler.fusion.schedule import Code, Loop
from refluid.values import Array

FLOAT = np.dtype("float32")
_ACCESS, _FUNCTION = 6, 16  # multiply-adds of a product that take as long as each, per element
_SLOW = {"exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "power"}
_SLOW |= {"arcsin", "arccos", "arctan"}
_CACHED = 1 << 17  # elements of a loop whose arrays are likely to be in the cache


def cost(code: Code) -> int:
    """Of one element, in multiply-adds."""
    arithmetic = [_FUNCTION if each[0] in _SLOW else 1 for each in code.instructions]
    return _ACCESS * len(code.operands) + sum(arithmetic)


def table_tail(loop: Loop, strides: Sequence[Sequence[int]]) -> bytes:
    """What follows the addresses in a loop's table."""
    sizes = [view.buffer.dtype.itemsize for view in loop.operands]
    in_bytes = [stride * size for own, size in zip(strides, sizes) for stride in own[:2]]
    constants = np.array(loop.constants + [0] * (len(loop.constants) % 2), np.float32)
    return struct.pack(f"{len(in_bytes)}q", *in_bytes) + constants.tobytes()


class SizedLoop:
    """A compiled loop with its sizes and strides, which lacks only its operands' addresses."""

    def __init__(self, loop: Loop, operands: list[int], sizes: Sizes) -> None:
        self.operands, self.sizes = operands, tuple(sizes.of(loop.sizes))
        elements = math.prod(self.sizes)
        self.work = elements * cost(loop.code)
        self.compiled = pointwise.codegen.compiled(loop.code, elements > _CACHED)
        self._box = [end for size in self.sizes for end in (0, size)]
        self._pack = struct.Struct(f"{len(operands)}q").pack
        self._tail = table_tail(loop, [*map(sizes.of, loop.strides)])
        # Threads share the outermost long dimension. Each has its own copy of a sum across it.
        self._axis = next((axis for axis in (0, 1) if self.sizes[axis] >= 8), 2)
        self._shared_sums = [
            operands[operand]
            for mode, operand in loop.stores
            if mode == "sum" and not loop.strides[operand][self._axis]
        ]

    def table(self, arrays: list[Array]) -> bytes:
        return self._pack(*map(pool.address, map(arrays.__getitem__, self.operands))) + self._tail

    def run(self, arrays: list[Array]) -> None:
        if (count := pool.parts(self.work)) == 1:
            return self.compiled.function(self.table(arrays), *self._box)
        tables, copies = [self.table(arrays)], []
        for _ in range(1, count) if self._shared_sums else ():
            own = arrays.copy()
            for index in self._shared_sums:
                own[index] = np.zeros_like(arrays[index])
                copies.append((arrays[index], own[index]))
            tables.append(self.table(own))
        words = np.frombuffer(b"".join(tables), np.int64)
        given = self.compiled.address, words, len(tables[0]) * bool(copies), self.sizes, self._axis
        pool.share(pointwise.calling.loop_part, self.work, *given, count=count)
        for total, part in copies:
            total += part


class Launch:
    """A program at certain sizes. It holds no array, so threads can share it."""

    def __init__(self, program: LoopProgram, sizes: Sizes) -> None:
        self.program = program
        self.loops = [SizedLoop(*pair, sizes) for pair in zip(program.loops, program.operands)]
        self.written = [
            (np.empty if buffer.initial is None else np.zeros, sizes.of(buffer.shape), buffer.dtype)
            for buffer in program.buffers[len(program.inputs) :]
        ]
        self._results = [[r and (r[0], sizes.of(r[1])) for r in slot] for slot in program.results]

    def inputs(self, given: Sequence[Any]) -> list[Array]:
        """The arrays of the input buffers, from each input slot's array or list of them."""
        return [
            np.ascontiguousarray(given[slot][index] if type(given[slot]) is list else given[slot])
            for slot, index in self.program.inputs
        ]

    def results(self, arrays: list[Array]) -> list[list[Array | None]]:
        """By output slot."""
        return [[r and arrays[r[0]].reshape(r[1]) for r in slot] for slot in self._results]

    def run(self, given: Sequence[Any]) -> list[list[Array | None]]:
        arrays = self.inputs(given) + [make(shape, dtype) for make, shape, dtype in self.written]
        for loop in self.loops:
            loop.run(arrays)
        return self.results(arrays)

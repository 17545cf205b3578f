"""Running a LoopProgram on arrays, in pieces on the thread pool."""

import math
import struct
from collections.abc import Sequence
from functools import partial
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
_ALIGNMENT = 32  # elements, on which a piece of a row starts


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
        self.operands, self.sizes = operands, sizes.of(loop.sizes)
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
        return self._pack(*[arrays[index].ctypes.data for index in self.operands]) + self._tail

    def run(self, arrays: list[Array]) -> None:
        if (count := pool.shares(self.work)) == 1:
            return self.compiled.function(self.table(arrays), *self._box)
        tasks: list[Any] = []
        axis, copies = self._axis, []
        for span in pool.spans(self.sizes[axis], count, _ALIGNMENT if axis == 2 else 1):
            own, box = arrays.copy(), self._box.copy()
            for index in self._shared_sums if tasks else ():
                own[index] = np.zeros_like(arrays[index])
                copies.append((arrays[index], own[index]))
            box[2 * axis : 2 * axis + 2] = span.start, span.stop
            tasks.append(partial(self._run_piece, own, self.table(own), box))
        pool.run(tasks)
        for total, part in copies:
            total += part

    def _run_piece(self, arrays: list[Array], table: bytes, box: list[int]) -> None:
        """It holds the arrays, since after Ctrl-C a worker may outlast its caller."""
        self.compiled.function(table, *box)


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

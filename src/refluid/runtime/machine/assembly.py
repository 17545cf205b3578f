"""From sheets to the machine's integers: which instructions are needed, and where values live."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from refluid import kernels
from refluid.kernels import opcodes, pool
from refluid.runtime.machine.sheets import Buffer, Instruction, Sheet, require, uniform
from refluid.values import Array, Level

# In multiply-adds. A smaller loop does not pay for loading Numba.
SMALLEST = 1_000_000
_OF_ELEMENT, _OF_CALL = 8, 500  # what NumPy would take for one
_LINE = 16  # floats in a line of the cache

Memory = dict[Buffer | None, Any]
"""Each buffer's array in one run, and under None the loop's inputs."""


class Program:
    """The instructions that fill some buffers. Each run brings its own memory for them."""

    def __init__(self, wanted: list[Buffer], steps: int, reverse: bool) -> None:
        """Raises Unsupported if the loop is better run step by step."""
        instructions = _needed(wanted)
        work = sum(_work(each) * each.out.rows.total + _OF_CALL * steps for each in instructions)
        require(work >= SMALLEST)
        products = [each for each in instructions if each.opcode == opcodes.PRODUCT]
        require(all(pool.shares(_work(each) * each.out.rows.longest) == 1 for each in products))
        order = range(steps)[:: -1 if reverse else 1]
        self._parts = [order[span] for span in pool.spans(steps, work // pool.LONGEST + 1)]

        self._levels: dict[Level, int] = {uniform(steps, 0): 0}  # the rows of `_offsets`
        self._buffers: dict[Buffer, int] = {}  # those with an array of their own, parents first
        self._places = _place(instructions)
        operands = [self._operand(x) for each in instructions for x in (each.out, each.a, each.b)]
        for buffer in wanted:
            self._number(buffer)
        fields = np.array(operands, np.int64).reshape(len(instructions), 3, 7)
        self._owners, self._operands = fields[:, :, 0], fields[:, :, 1:]
        self._opcodes = np.array([each.opcode for each in instructions], np.int64)
        self._offsets = np.array([level.offsets for level in self._levels])

    def run(self, given: list[Any]) -> Memory:
        memory: Memory = {None: given}
        for buffer in self._buffers:
            memory[buffer] = buffer.make(memory[buffer.parent])  # type: ignore[misc]
        addresses = np.array([memory[buffer].ctypes.data for buffer in self._buffers], np.int64)
        operands = self._operands.copy()
        operands[:, :, 0] += addresses[self._owners]
        for part in self._parts:
            kernels.machine.run(
                self._opcodes, operands, self._offsets, part.start, part.stop, part.step
            )
        return memory

    def _operand(self, sheet: Sheet) -> tuple[int, ...]:
        """The number of its array, and then its fields with an address within that."""
        buffer: Any = sheet.buffer
        owner, start = self._places.get(buffer) or (buffer, 0)
        size = buffer.dtype.itemsize
        rows, starts = self._level(sheet.rows), self._level(buffer.rows) if buffer.stacked else 0
        layout = rows, starts, buffer.width * size, sheet.width, sheet.stride * size
        return self._number(owner), (start + sheet.left) * size, *layout

    def _number(self, buffer: Buffer) -> int:
        if buffer not in self._buffers:
            if buffer.parent:
                self._number(buffer.parent)
            buffer.make = buffer.make or partial(_room, buffer.rows.total * buffer.width)
            self._buffers[buffer] = len(self._buffers)
        return self._buffers[buffer]

    def _level(self, level: Level) -> int:
        return self._levels.setdefault(level, len(self._levels))


def _room(size: int, given: list[Any]) -> Array:
    return pool.aligned(size)


def _work(instruction: Instruction) -> int:
    """For each row."""
    is_product = instruction.opcode == opcodes.PRODUCT
    return instruction.out.width * (instruction.a.width if is_product else _OF_ELEMENT)


def _needed(wanted: list[Any]) -> list[Instruction]:
    """The instructions on which some buffers depend, in the order in which they were made."""
    instructions, waiting = [], wanted.copy()
    while waiting:
        buffer = waiting.pop()
        writes, buffer.writes = buffer.writes, []
        for instruction in writes:
            instruction.out.buffer = buffer
            waiting += instruction.a.buffer, instruction.b.buffer
        instructions += writes
    return sorted(instructions, key=lambda each: each.time)


def _place(instructions: list[Any]) -> dict[Buffer, tuple[Buffer, int]]:
    """Share one array among the buffers that only pass through. Returns it and each one's start."""
    last_read = {x.buffer: each for each in instructions for x in (each.a, each.b)}
    free: dict[int, list[int]] = defaultdict(list)  # starts by size, for use after the last reader
    placed: dict[Buffer, tuple[int, int]] = {}
    end = 0
    for instruction in instructions:
        out = instruction.out.buffer
        if not (out.make or out.stacked or out in placed):
            size = -(-out.rows.longest * out.width // _LINE) * _LINE
            if not free[size]:
                free[size].append(end)
                end += size
            placed[out] = free[size].pop(), size
        for buffer in dict.fromkeys([instruction.a.buffer, instruction.b.buffer]):
            if last_read[buffer] is instruction and buffer in placed:
                free[placed[buffer][1]].append(placed[buffer][0])
    shared = Buffer(uniform(1, 1), end)
    return {buffer: (shared, start) for buffer, (start, _) in placed.items()}

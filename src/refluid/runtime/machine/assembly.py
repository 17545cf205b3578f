"""From sheets to the machine's integers: which instructions are needed, and where values live."""

from collections import defaultdict
from typing import Any

import numpy as np

from refluid import kernels
from refluid.kernels import opcodes, pool
from refluid.runtime.machine.sheets import Buffer, Instruction, Sheet, require, uniform
from refluid.values import Array, Level

# In multiply-adds. A smaller loop does not pay for loading Numba.
SMALLEST = 1_000_000
_OF_ELEMENT, _OF_CALL = 8, 500  # what NumPy would take for one


def run(wanted: list[Buffer], steps: int, reverse: bool) -> None:
    """Fill these buffers. Raises Unsupported if the loop is better run step by step."""
    program = _needed(wanted)
    work = sum(_work(each) * each.out.rows.total + _OF_CALL * steps for each in program)
    require(work >= SMALLEST)
    products = [each for each in program if each.opcode == opcodes.PRODUCT]
    require(all(pool.shares(_work(each) * each.out.rows.longest) == 1 for each in products))

    _place(program)
    encoder = _Encoder(steps)
    table = np.array(list(map(encoder.instruction, program)), np.int64)
    offsets = np.array([level.offsets for level in encoder.levels])
    order = range(steps)[:: -1 if reverse else 1]
    for span in pool.spans(steps, work // pool.LONGEST + 1):
        part = order[span]
        kernels.machine.run(table, offsets, part.start, part.stop, part.step)


def _work(instruction: Instruction) -> int:
    """For each row."""
    is_product = instruction.opcode == opcodes.PRODUCT
    return instruction.out.width * (instruction.a.width if is_product else _OF_ELEMENT)


def _read(instruction: Instruction) -> list[Any]:
    return [x.buffer for x in (instruction.a, instruction.b) if type(x) is Sheet]


def _needed(wanted: list[Buffer]) -> list[Instruction]:
    """The instructions on which some buffers depend, in the order in which they were made."""
    program, seen, waiting = [], set(), wanted.copy()
    while waiting:
        if (buffer := waiting.pop()) not in seen:
            seen.add(buffer)
            program += buffer.writes
            waiting += [read for each in buffer.writes for read in _read(each)]
            buffer.writes = []  # they refer to it, and would keep it until the next collection
    return sorted(program, key=lambda each: each.time)


def _place(program: list[Instruction]) -> None:
    """Give memory to each buffer without any. It is used again after its last reader."""
    last_read = {buffer: i for i, each in enumerate(program) for buffer in _read(each)}
    free: dict[int, list[Any]] = defaultdict(list)
    passing: dict[Any, int] = {}
    for i, instruction in enumerate(program):
        if (out := instruction.out.buffer) and out.data is None:
            size = (out.rows.total if out.stacked else out.rows.longest) * out.width
            if not out.stacked:
                passing[out] = size
            out.data = free[size].pop() if free[size] and not out.stacked else pool.aligned(size)
        for buffer in _read(instruction):
            if last_read[buffer] == i and buffer in passing:
                free[passing.pop(buffer)].append(buffer.data)


class _Encoder:
    def __init__(self, steps: int) -> None:
        self.levels: dict[Level, int] = {uniform(steps, 0): 0}  # the rows of the table of offsets
        self.addresses: dict[int, int] = {}
        self.packed: list[Array] = []  # alive until the machine has run

    def instruction(self, instruction: Instruction) -> list[int]:
        _, opcode, out, a, b = instruction
        if opcode != opcodes.PRODUCT:
            return [opcode, *self._operand(out), *self._operand(a), *self._operand(b)]
        self.packed.append(panels := kernels.matmul.pack(b).panels)
        return [opcode, *self._operand(out), *self._operand(a), self._address(panels), *[0] * 5]

    def _operand(self, sheet: Any) -> tuple[int, ...]:
        buffer, size = sheet.buffer, sheet.buffer.data.itemsize
        address = self._address(buffer.data) + sheet.left * size
        rows, starts = self._level(sheet.rows), self._level(buffer.rows) if buffer.stacked else 0
        return address, rows, starts, buffer.width * size, sheet.width, sheet.stride * size

    def _level(self, level: Level) -> int:
        return self.levels.setdefault(level, len(self.levels))

    def _address(self, array: Array) -> int:
        if id(array) not in self.addresses:
            self.addresses[id(array)] = array.ctypes.data
        return self.addresses[id(array)]

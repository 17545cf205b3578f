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
_LINE = 16  # floats in a line of the cache


def run(wanted: list[Buffer], steps: int, reverse: bool) -> None:
    """Fill these buffers. Raises Unsupported if the loop is better run step by step."""
    program = _needed(wanted)
    work = sum(_work(each) * each.out.rows.total + _OF_CALL * steps for each in program)
    require(work >= SMALLEST)
    products = [each for each in program if each.opcode == opcodes.PRODUCT]
    require(all(pool.shares(_work(each) * each.out.rows.longest) == 1 for each in products))

    scratch = _place(program)  # noqa: F841  (it must outlive the run)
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
            writes, buffer.writes = buffer.writes, []
            for instruction in writes:
                instruction.out.buffer = buffer
                waiting += _read(instruction)
            program += writes
    return sorted(program, key=lambda each: each.time)


def _place(program: list[Instruction]) -> Array:
    """Give memory to each buffer that has none. Returns that of those which only pass through."""
    last_read = {buffer: i for i, each in enumerate(program) for buffer in _read(each)}
    free: dict[int, list[int]] = defaultdict(list)  # places by size, for use after the last reader
    placed: dict[Buffer, tuple[int, int]] = {}
    end = 0
    for i, instruction in enumerate(program):
        out: Any = instruction.out.buffer
        if out.data is None and out.stacked:
            out.data = pool.aligned(out.rows.total * out.width)
        elif out.data is None and out not in placed:
            size = -(-out.rows.longest * out.width // _LINE) * _LINE
            if not free[size]:
                free[size].append(end)
                end += size
            placed[out] = free[size].pop(), size
        for buffer in dict.fromkeys(_read(instruction)):
            if last_read[buffer] == i and buffer in placed:
                free[placed[buffer][1]].append(placed[buffer][0])
    scratch = pool.aligned(end)
    start = scratch.ctypes.data
    for buffer, (place, _) in placed.items():
        buffer.address = start + 4 * place
    return scratch


class _Encoder:
    def __init__(self, steps: int) -> None:
        self.levels: dict[Level, int] = {uniform(steps, 0): 0}  # the rows of the table of offsets
        self.packed: list[Array] = []  # alive until the machine has run

    def instruction(self, instruction: Instruction) -> list[int]:
        _, opcode, out, a, b = instruction
        if opcode != opcodes.PRODUCT:
            return [opcode, *self._operand(out), *self._operand(a), *self._operand(b)]
        self.packed.append(panels := kernels.matmul.pack(b).panels)
        return [opcode, *self._operand(out), *self._operand(a), panels.ctypes.data, *[0] * 5]

    def _operand(self, sheet: Any) -> tuple[int, ...]:
        buffer = sheet.buffer
        buffer.address = buffer.address or buffer.data.ctypes.data
        size = 4 if buffer.data is None else buffer.data.itemsize
        address = buffer.address + sheet.left * size
        rows, starts = self._level(sheet.rows), self._level(buffer.rows) if buffer.stacked else 0
        return address, rows, starts, buffer.width * size, sheet.width, sheet.stride * size

    def _level(self, level: Level) -> int:
        return self.levels.setdefault(level, len(self.levels))

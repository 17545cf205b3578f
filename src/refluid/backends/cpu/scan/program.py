"""From a traced scan to the driver's tables, and the memory that each run of it needs."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from refluid.backends.cpu import gemm, pointwise, pool, scan
from refluid.backends.cpu.pointwise.launch import FLOAT, cost, table_tail
from refluid.backends.cpu.scan.tables import CALLS, LOOP
from refluid.compiler.fusion.scans import Scan
from refluid.compiler.fusion.schedule import Code, Loop
from refluid.compiler.fusion.statements import Buffer, Call, View
from refluid.compiler.fusion.steps import uniform
from refluid.compiler.unsupported import worthwhile
from refluid.values import Array, Level, Tensor

SMALLEST = 1_000_000  # multiply-adds. A smaller loop does not pay for loading Numba
_NUMPY_CALL = 1000  # multiply-adds that take as long as one
_LINE = 64  # bytes in a line of the cache
_FILL = Code((("float32", True),), (("constant", 0), ("store", 0, 0)))

Stage = Loop | Call


class ScanProgram:
    """Each run brings its own memory, so threads can share it."""

    def __init__(self, traced: Scan, steps: int, reverse: bool) -> None:
        """Raises Unsupported if the loop is better run step by step."""
        self._results, self._steps = traced.results, steps
        work = sum(
            _row_work(s) * self._rows_of(s).total + _NUMPY_CALL * steps for s in traced.stages
        )
        worthwhile(work >= SMALLEST)
        products = [s for s in traced.stages if type(s) is Call and s.function == "product"]
        worthwhile(
            all(pool.shares(_row_work(s) * self._rows_of(s).longest) == 1 for s in products),
            "its products are large enough to share among threads",
        )
        order = range(steps)[:: -1 if reverse else 1]
        self._parts = [order[span] for span in pool.spans(steps, work // pool.LONGEST + 1)]

        stages = [*_with_fills(traced.stages)]
        self._scratch = Buffer((0,), np.dtype("uint8"))
        self._starts = self._share_scratch(stages)
        self._buffers = {buffer: number for number, buffer in enumerate(dict.fromkeys(traced.kept))}
        self._levels: dict[Level, int] = {}
        self._functions: list[Any] = []  # to keep their machine code alive
        self._words: list[int] = []
        self._addresses: list[tuple[int, int, int, int]] = []  # word, buffer, level, row bytes
        self._stages = np.array([*map(self._encode, stages)], np.int64).reshape(-1, 9)
        self._offsets = np.array([level.offsets for level in self._levels]).reshape(-1, steps + 1)
        self._table = np.array(self._words, np.int64)
        self._moving = np.array(self._addresses, np.int64).reshape(-1, 4)

    def run(self, given: list[Any]) -> tuple[list[Tensor], ...]:
        """The final, stacked and accumulated values, from the data of the body's parameters."""
        memory = {buffer: self._array(buffer, given) for buffer in self._buffers}
        bases = np.array([array.ctypes.data for array in memory.values()], np.int64)
        words, moving = self._table.copy(), self._moving.copy()
        moving[:, 1] = bases[moving[:, 1]] + words[moving[:, 0]]
        for part in self._parts:  # so that Ctrl-C is heard
            bounds = part.start, part.stop, part.step
            scan.driver.run(self._stages, moving, self._offsets, words, *bounds)
        return tuple([result(memory) for result in kind] for kind in self._results)

    def _array(self, buffer: Buffer, given: list[Any]) -> Array:
        if buffer.source:
            return buffer.source(given)
        rows = self._level_of(buffer).total if buffer.stacked else buffer.shape[0]
        count = rows * math.prod(buffer.shape[1:])
        return pool.empty_aligned(-(-count * buffer.dtype.itemsize // 4)).view(buffer.dtype)[:count]

    def _encode(self, stage: Stage) -> list[int]:
        """Write a stage's table, and return its row of `stages`."""
        start = len(self._words)
        if isinstance(stage, Call):
            views = (
                stage.target,
                stage.a,
                _packed(stage.b) if stage.function == "product" else stage.b,
            )
            self._write_addresses(views)
            for view in views:
                self._words += (
                    self._level(self._level_of(view)),
                    view.shape[-1],
                    4 * view.strides[0],
                )
            return [CALLS[stage.function], start, *[0] * 7]

        self._write_addresses(stage.operands)
        tail = table_tail(stage, stage.strides)
        self._words += struct.unpack(f"{len(tail) // 8}q", tail)
        self._functions.append(compiled := pointwise.codegen.compiled(stage.code, False))
        row, one = [LOOP, start, compiled.address], uniform(self._steps, 1)
        for dimension, size in enumerate(stage.sizes):
            row += (
                size,
                self._level(stage.rows if stage.rows and dimension == stage.varying else one),
            )
        return row

    def _write_addresses(self, views: Any) -> None:
        for buffer, offset, *_ in views:
            size, start = buffer.dtype.itemsize, self._starts.get(buffer)
            owner = self._buffers.setdefault(
                buffer if start is None else self._scratch, len(self._buffers)
            )
            row_bytes = size * math.prod(buffer.shape[1:]) if buffer.stacked else 0
            level = self._level(self._level_of(buffer)) if buffer.stacked else 0
            self._addresses.append((len(self._words), owner, level, row_bytes))
            self._words.append((start or 0) + offset * size)

    def _share_scratch(self, stages: list[Stage]) -> dict[Buffer, int]:
        """Where in one array each buffer starts that lives for less than a step, in bytes."""
        last_use = {view.buffer: index for index, s in enumerate(stages) for view in _views(s)}
        free: dict[int, list[int]] = defaultdict(list)  # starts, by size
        starts: dict[Buffer, int] = {}
        sizes: dict[Buffer, int] = {}
        end = 0
        for index, stage in enumerate(stages):
            buffers = [
                b
                for b in dict.fromkeys(v.buffer for v in _views(stage))
                if not (b.source or b.stacked)
            ]
            for buffer in buffers:
                if buffer not in starts:
                    row_bytes = math.prod(buffer.shape[1:]) * buffer.dtype.itemsize
                    size = sizes[buffer] = (
                        -(-self._level_of(buffer).longest * row_bytes // _LINE) * _LINE
                    )
                    starts[buffer], end = (
                        (free[size].pop(), end) if free[size] else (end, end + size)
                    )
            for buffer in buffers:
                if last_use[buffer] == index:
                    free[sizes[buffer]].append(starts[buffer])
        self._scratch.shape = (end,)
        return starts

    def _level(self, level: Level) -> int:
        return self._levels.setdefault(level, len(self._levels))

    def _level_of(self, tensor: Buffer | View) -> Level:
        return tensor.rows or uniform(self._steps, tensor.shape[0])

    def _rows_of(self, stage: Stage) -> Level:
        return self._level_of(_views(stage)[0])


def _views(stage: Stage) -> Any:
    return (stage.target, stage.a, stage.b) if isinstance(stage, Call) else stage.operands


def _row_work(stage: Stage) -> int:
    """In multiply-adds, for each row of its first view."""
    width = math.prod(_views(stage)[0].shape[1:])
    if isinstance(stage, Loop):
        return width * cost(stage.code)
    return width * (stage.a.shape[1] if stage.function == "product" else cost(_FILL))


def _with_fills(stages: list[Stage]) -> Iterator[Stage]:
    """The stages, with a loop that gives each buffer its initial value before its first use."""
    filled = set()
    for stage in stages:
        for buffer, *_ in _views(stage):
            if buffer.initial is not None and buffer not in filled:
                filled.add(buffer)
                size = math.prod(buffer.shape[bool(buffer.rows) :])
                views, initial = [buffer.view()], [buffer.initial]
                yield Loop(_FILL, (1, 1, size), views, [(0, 0, 1)], initial, buffer.rows, 2)
        yield stage


def _packed(matrix: View) -> View:
    """An invariant matrix, as the panels that a product takes. Each run packs it once."""
    return Buffer((1,), FLOAT, source=partial(_pack, matrix)).view()


def _pack(matrix: View, given: list[Any]) -> Array:
    assert matrix.buffer.source is not None
    whole, strides = matrix.buffer.source(given), [4 * stride for stride in matrix.strides]
    return gemm.matmul.pack(
        np.ndarray(matrix.shape, FLOAT, whole, 4 * matrix.offset, strides)
    ).panels

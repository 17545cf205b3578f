"""A loop's values as sheets: scanned and captured on the way in, carried, listed and summed."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refluid.autodiff.dataflow import Symbol
from refluid.kernels import opcodes
from refluid.ops import Context
from refluid.ops.control.rank_tables import RankTable
from refluid.ops.control.scans import StepNumbers
from refluid.ops.gradients import ABSENT
from refluid.runtime.loop import Body
from refluid.runtime.machine.assembly import Memory, Program
from refluid.runtime.machine.sheets import (
    FLOAT,
    Buffer,
    Sheet,
    as_sheet,
    elementwise,
    emit,
    require,
    uniform,
)
from refluid.runtime.machine.stepping import SheetStep
from refluid.runtime.routine import Routine
from refluid.runtime.step import UNSET, WIDTH
from refluid.values import Array, Level, PackedArray, Spec, Tensor, TensorArray, dense

Result = Callable[[Memory], Tensor]
_UNSET = Tensor._make(UNSET)
_EARLY, _LATE = slice(None, -1), slice(1, None)


class Traced(NamedTuple):
    """A program, and how to read the final, listed and summed values from what it leaves."""

    program: Program
    results: tuple[list[Result], ...]

    def run(self, given: list[Any]) -> tuple[list[Tensor], ...]:
        """From the data of each of the body's parameters."""
        memory = self.program.run(given)
        return tuple([result(memory) for result in kind] for kind in self.results)


class Tracer:
    def __init__(self, body: Body) -> None:
        self.body, self.routine = body, Routine(body.graph, body.parameters, True, SheetStep)
        # What tells a carried value's rows: the table it shrinks by, or the value it belongs to.
        self.guides: dict[Symbol, Symbol] = {}
        for node in body.graph.nodes:
            slot = {"shrink_rnn_memory": "RankTable", "or_zeros": "Like"}.get(node.op.type, "")
            self.guides.update(zip(node.inputs.get("X", ()), node.inputs.get(slot, ())))

    def trace(self, steps: int, reverse: bool, *values: list[Any]) -> Traced | None:
        """It looks at the carried, scanned and captured values' specs, never at their data."""
        try:
            return self._trace(_Walk(steps, reverse), *values)
        except Exception:  # a formula needs more than sheets have, or a step has an error to report
            return None

    def _trace(
        self, walk: "_Walk", carried: list[Tensor], scanned: list[Any], captured: list[Tensor]
    ) -> Traced:
        body, routine, first = self.body, self.routine, len(carried)
        given = [walk.scanned(i, array) for i, array in enumerate(scanned, first)]
        given += [walk.captured(i, x) for i, x in enumerate(captured, first + len(scanned))]
        known = dict(zip(body.scanned + body.captured, given))
        guides = [known.get(self.guides.get(symbol, symbol), _UNSET) for symbol in body.carried]
        states = list(map(walk.state, range(first), carried, guides))
        frame = routine.new_frame(Context())
        for place, tensor in zip(routine.parameters, states + given):
            frame[place : place + WIDTH] = tensor
        routine.run(frame)

        results = [Tensor._make(frame[place : place + WIDTH]) for place in routine.results]
        following, listed, summed = body.split(results)
        lists, totals = list(map(walk.listed, listed)), list(map(walk.total, summed))
        finals = walk.carry(states, following)
        return Traced(Program(walk.wanted, walk.steps, walk.reverse), (finals, lists, totals))


class _Walk:
    """`wanted` gathers the buffers that the machine must fill. An index is a parameter's."""

    def __init__(self, steps: int, reverse: bool) -> None:
        self.steps, self.reverse = steps, reverse
        self.wanted: list[Buffer] = []
        self.states: list[Buffer] = []

    def scanned(self, index: int, array: TensorArray) -> Tensor:
        if not isinstance(array, PackedArray):
            return _UNSET
        require(array.length == self.steps)
        if isinstance(array, StepNumbers):
            return Tensor(range(self.steps), array.first)
        sheet = _given(index, array.rows, array.first, stacked=not array.nested)
        sheet.sequences = array.sequences
        if array.data is None:
            sheet.buffer = None
        return Tensor(sheet, array.first)

    def captured(self, index: int, tensor: Tensor) -> Tensor:
        data, spec, _ = tensor
        if type(data) is not np.ndarray:
            require(data is None or isinstance(data, RankTable))
            return tensor
        sheet = _given(index, uniform(self.steps, len(data)), spec, stacked=False)
        if len(spec.lod) == 1:
            sheet.sequences = uniform(self.steps, spec.lod[0].count)
        return Tensor(sheet, spec)

    def state(self, index: int, first: Tensor, guide: Tensor) -> Tensor:
        """A carried value. Its rows are those of a result still to come, so they are a guess."""
        spec = first.spec
        if spec == ABSENT.spec:
            spec = guide.spec.but([0, *guide.spec.shape[1:]], lod=())
        require(spec == Spec(spec.shape, FLOAT))
        count, *tail = spec.shape
        if type(guide.data) is Sheet:
            lengths = guide.data.rows.lengths.copy()
            lengths[-1 if self.reverse else 0] = count
            rows = Level.from_lengths(lengths)
        elif isinstance(guide.data, RankTable):
            require(guide.data.steps.count == self.steps and not self.reverse)
            rows = Level.from_lengths(np.append(count, guide.data.steps.lengths[:-1]))
        else:
            rows = uniform(self.steps, count)
        state = Sheet(None, rows, tail)
        state.buffer = Buffer(rows, state.width, make=partial(_starting, index))
        self.states.append(state.buffer)
        return Tensor(state, Spec(state.shape, FLOAT))

    def carry(self, states: list[Tensor], following: list[Tensor]) -> list[Result]:
        """Hand each result on to the next step. The last step's are the final values."""
        results = [as_sheet(tensor.data, self.steps) for tensor in following]
        results = [_copy(x) if x.buffer in self.states else x for x in results]
        early, late, last = (_LATE, _EARLY, 0) if self.reverse else (_EARLY, _LATE, -1)
        finals: list[Result] = []
        for (state, _, _), result, tensor in zip(states, results, following):
            require(not tensor.spec.lod and state.shape[1:] == result.shape[1:])
            require((result.rows.lengths[early] == state.rows.lengths[late]).all())
            room = max(state.rows.longest, result.rows.longest), *state.shape[1:]
            state.buffer.make = partial(state.buffer.make, room)
            emit(opcodes.COPY, state.view(result.rows), result)
            finals.append(partial(_leading_rows, state.buffer, result.rows.lengths[last]))
        self.wanted += self.states
        return finals

    def total(self, term: Tensor) -> Result:
        """The sum over all steps. A step with fewer rows adds to the leading ones."""
        if term.spec == ABSENT.spec:
            return lambda memory: ABSENT
        sheet = as_sheet(term.data, self.steps)
        room = sheet.rows.longest, *sheet.shape[1:]
        buffer = Buffer(sheet.rows, sheet.width, make=lambda given: np.zeros(room, FLOAT))
        total = Sheet(buffer, sheet.rows, room[1:])
        emit(opcodes.ADD, total, total, sheet)
        if sheet.buffer and sheet.buffer.writes:  # add it while it is still in the cache
            buffer.writes[0] = buffer.writes[0]._replace(time=sheet.buffer.writes[-1].time + 0.5)
        self.wanted.append(buffer)
        return partial(_leading_rows, buffer, room[0])

    def listed(self, value: Tensor) -> Result:
        """The value, in memory where every step's will still be when the loop is over."""
        if (spec := value.spec) is None:
            holes = [None] * self.steps
            return lambda memory: TensorArray(holes).tensor()
        sheet = as_sheet(value.data, self.steps)
        require(sheet.sequences or not spec.lod)
        rows, sequences = sheet.rows, sheet.sequences if spec.lod else None
        if sheet.buffer is None:
            return lambda memory: PackedArray(None, rows, spec, sequences).tensor()

        buffer: Any = sheet.buffer
        is_whole = rows.total * sheet.width == buffer.rows.total * buffer.width
        is_whole |= buffer.is_fixed and (sheet.left, sheet.width) == (0, buffer.width)
        if not is_whole or sheet.stride != sheet.width or buffer in self.states:
            buffer = _copy(sheet).buffer
        buffer.stacked |= buffer.make is None
        self.wanted.append(buffer)

        def packed(memory: Memory) -> Tensor:
            data = memory[buffer].reshape(-1, *spec.shape[1:])
            return PackedArray(data, rows, spec, sequences, not buffer.stacked).tensor()

        return packed


def _given(index: int, rows: Level, spec: Spec, stacked: bool) -> Sheet:
    sheet = Sheet(None, rows, spec.shape[1:])
    make = partial(_contiguous, index)
    sheet.buffer = Buffer(rows, sheet.width, spec.dtype, stacked, make, is_fixed=not stacked)
    return sheet


def _contiguous(index: int, given: list[Any]) -> Array:
    return np.ascontiguousarray(given[index])


def _starting(index: int, room: tuple[int, ...], given: list[Any]) -> Array:
    state = np.empty(room, FLOAT)
    if (first := given[index]) is not None:
        state[: len(first)] = first
    return state


def _leading_rows(buffer: Buffer, count: int, memory: Memory) -> Tensor:
    return dense(memory[buffer][:count])


def _copy(sheet: Sheet) -> Sheet:
    return elementwise(opcodes.COPY, sheet)

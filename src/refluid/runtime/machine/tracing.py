"""A loop's values as sheets: scanned and captured on the way in, carried, listed and summed."""

from typing import Any

import numpy as np

from refluid.autodiff.dataflow import Symbol
from refluid.ir import EnforceNotMet, VarType
from refluid.kernels import opcodes
from refluid.ops import Context
from refluid.ops.control.scans import padded
from refluid.ops.gradients import ABSENT
from refluid.runtime.loop import Body
from refluid.runtime.machine import assembly
from refluid.runtime.machine.rules import RULES
from refluid.runtime.machine.sheets import (
    FLOAT,
    Buffer,
    Sheet,
    Unsupported,
    as_sheet,
    elementwise,
    emit,
    fresh,
    require,
    uniform,
)
from refluid.runtime.machine.stepping import SheetStep
from refluid.runtime.routine import Routine
from refluid.runtime.step import UNSET, WIDTH
from refluid.values import Level, PackedArray, SparseRows, Spec, Tensor, TensorArray, dense

FEWEST_STEPS = 6  # tracing takes as long as a few
_MOST_STEPS = 1 << 20  # the table of rows grows with them
_UNSET = Tensor(*UNSET)
_EARLY, _LATE = slice(None, -1), slice(1, None)


def may_fit(body: Body) -> bool:
    """Whether the loop is a scan, all of whose operators have rules."""
    return body.condition is None and all(
        node.op.type in RULES
        and not any(node.op.inputs[slot].attribute for slot in node.inputs if node.inputs[slot])
        for node in body.graph.nodes
    )


class WholeLoop:
    """Like a routine, it holds nothing of any one run."""

    def __init__(self, body: Body) -> None:
        self.body, self.routine = body, Routine(body.graph, body.parameters, True, SheetStep)
        # What tells a carried value's rows: the table it shrinks by, or the value it belongs to.
        self.guides: dict[Symbol, Symbol] = {}
        for node in body.graph.nodes:
            slot = {"shrink_rnn_memory": "RankTable", "or_zeros": "Like"}.get(node.op.type, "")
            self.guides.update(zip(node.inputs.get("X", ()), node.inputs.get(slot, ())))

    def __call__(
        self,
        steps: int,
        reverse: bool,
        carried: list[Any],
        scanned: list[TensorArray],
        captured: list[Any],
        context: Context,
    ) -> tuple[list[Tensor], ...] | None:
        """The final, listed and summed values, or None if the loop has to run step by step."""
        if not FEWEST_STEPS <= steps <= _MOST_STEPS or not (all(carried) and all(captured)):
            return None
        try:
            given = [_scanned(x, steps) for x in scanned] + [_captured(x, steps) for x in captured]
            return self._run(_Walk(steps, reverse), carried, given, context)
        except (Unsupported, EnforceNotMet):  # the step at which a check fails will say why
            return None

    def _run(
        self, walk: "_Walk", firsts: list[Tensor], given: list[Tensor], context: Context
    ) -> tuple[list[Tensor], ...]:
        body, routine = self.body, self.routine
        known = dict(zip(body.scanned + body.captured, given))
        guides = [known.get(self.guides.get(symbol, symbol), _UNSET) for symbol in body.carried]
        states = list(map(walk.state, firsts, guides))
        frame = routine.new_frame(context)
        for place, tensor in zip(routine.parameters, states + given):
            frame[place : place + WIDTH] = tensor
        routine.run(frame)

        results = [Tensor(*frame[place : place + WIDTH]) for place in routine.results]
        following, listed, summed = body.split(results)
        lists, totals = list(map(walk.listed, listed)), list(map(walk.total, summed))
        finals = walk.carry(states, following)
        assembly.run(walk.wanted, walk.steps, walk.reverse)
        return finals, [walk.packed(x, value.spec) for x, value in zip(lists, listed)], totals


def _scanned(array: Any, steps: int) -> Tensor:
    if type(array) is TensorArray and not array.entries():
        return _UNSET
    require(type(array) is PackedArray and array.length == steps)
    sheet = Sheet(None, array.rows, array.first.shape[1:])
    if array.data is not None:
        data = np.ascontiguousarray(array.data)
        sheet.buffer = Buffer(array.rows, sheet.width, data, stacked=not array.nested)
    sheet.sequences = array.sequences
    return Tensor(sheet, array.first)


def _captured(tensor: Tensor, steps: int) -> Tensor:
    require(not isinstance(tensor.data, SparseRows))
    if len(tensor.spec.lod) != 1:
        return tensor
    sheet = as_sheet(tensor.data, steps)
    sheet.sequences = uniform(steps, tensor.spec.lod[0].count)
    return Tensor(sheet, tensor.spec)


class _Walk:
    """One run of a loop. `wanted` has the buffers that the machine must fill."""

    def __init__(self, steps: int, reverse: bool) -> None:
        self.steps, self.reverse = steps, reverse
        self.wanted: list[Any] = []
        self.states: list[Buffer | None] = []

    def state(self, first: Tensor, guide: Tensor) -> Tensor:
        """A carried value. Its rows are those of a result still to come, so they are a guess."""
        is_absent, data = first.spec is ABSENT.spec, first.data
        require(is_absent or (type(data) is np.ndarray and data.dtype == FLOAT))
        require(not first.spec.lod and (type(guide.data) is Sheet or not is_absent))
        count, tail = (0, guide.data.shape[1:]) if is_absent else (len(data), data.shape[1:])
        if type(guide.data) is Sheet:
            lengths = guide.data.rows.lengths.copy()
            lengths[-1 if self.reverse else 0] = count
            rows = Level.from_lengths(lengths)
        elif guide.data is not None and guide.spec.kind == VarType.LOD_RANK_TABLE:
            require(guide.data.steps.count == self.steps and not self.reverse)
            rows = Level.from_lengths(np.append(count, guide.data.steps.lengths[:-1]))
        else:
            rows = uniform(self.steps, count)
        state: Any = fresh(rows, tail)
        state.buffer.data = np.empty((rows.longest, *tail), FLOAT)
        state.buffer.data[:count] = 0 if is_absent else data
        self.states.append(state.buffer)
        return Tensor(state, Spec(state.shape, FLOAT))

    def carry(self, states: list[Tensor], following: list[Tensor]) -> list[Tensor]:
        """Hand each result on to the next step. Returns what the last one will leave."""
        results = [as_sheet(tensor.data, self.steps) for tensor in following]
        results = [_copy(x) if x.buffer in self.states else x for x in results]
        early, late, last = (_LATE, _EARLY, 0) if self.reverse else (_EARLY, _LATE, -1)
        finals = []
        for (state, _, _), result, tensor in zip(states, results, following):
            require(not tensor.spec.lod and state.shape[1:] == result.shape[1:])
            require((result.rows.lengths[early] == state.rows.lengths[late]).all())
            if (more := result.rows.longest - state.rows.longest) > 0:
                state.buffer.data = padded(state.buffer.data, len(state.buffer.data) + more)
            emit(opcodes.COPY, state.view(result.rows), result)
            finals.append(dense(state.buffer.data[: result.rows.lengths[last]]))
        self.wanted += self.states
        return finals

    def total(self, term: Tensor) -> Tensor:
        """The sum over all steps. A step with fewer rows adds to the leading ones."""
        if term.spec is ABSENT.spec:
            return ABSENT
        sheet = as_sheet(term.data, self.steps)
        zeros = np.zeros((sheet.rows.longest, *sheet.shape[1:]), FLOAT)
        total: Any = as_sheet(zeros, self.steps).view(sheet.rows)
        emit(opcodes.ADD, total, total, sheet)
        if sheet.buffer and sheet.buffer.writes:  # add it while it is still in the cache
            total.buffer.writes[0] = total.buffer.writes[0]._replace(
                time=sheet.buffer.writes[-1].time + 0.5
            )
        self.wanted.append(total.buffer)
        return dense(zeros)

    def listed(self, value: Tensor) -> Sheet | None:
        """The value, in memory where every step's will still be when the loop is over."""
        if value.spec is None:
            return None
        sheet = as_sheet(value.data, self.steps)
        require(sheet.sequences or not value.spec.lod)
        if not (buffer := sheet.buffer):
            return sheet
        is_whole = sheet.rows.total * sheet.width == buffer.rows.total * buffer.width
        if buffer.data is not None and not buffer.stacked:  # the same rows serve every step
            is_whole |= sheet.width == buffer.width
        if not is_whole or sheet.stride != sheet.width or buffer in self.states:
            sheet = _copy(sheet)
        sheet.buffer.stacked |= sheet.buffer.data is None
        self.wanted.append(sheet.buffer)
        return sheet

    def packed(self, sheet: Sheet | None, spec: Spec) -> Tensor:
        """What `listed` gave, once the machine has run."""
        if sheet is None:
            return TensorArray([None] * self.steps).tensor()
        buffer: Any = sheet.buffer
        data, nested = (
            buffer and buffer.data.reshape(-1, *sheet.shape[1:]),
            buffer and not buffer.stacked,
        )
        sequences = sheet.sequences if spec.lod else None
        return PackedArray(data, sheet.rows, spec, sequences, bool(nested)).tensor()


def _copy(sheet: Sheet) -> Any:
    copy = elementwise(opcodes.COPY, sheet)
    copy.sequences = sheet.sequences
    return copy

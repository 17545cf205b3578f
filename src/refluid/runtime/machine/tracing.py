"""Taking a loop's body through its operators' rules, once for all its steps."""

from typing import Any

import numpy as np

from refluid.autodiff.dataflow import Symbol
from refluid.ir import EnforceNotMet
from refluid.kernels import opcodes
from refluid.ops import GRAD, Op
from refluid.ops.definition import Argument, arguments
from refluid.ops.gradients import ABSENT
from refluid.ops.inference import by_slot, infer
from refluid.runtime.graph import Node
from refluid.runtime.loop import Body
from refluid.runtime.machine.assembly import run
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
from refluid.runtime.step import UNSET
from refluid.values import Level, PackedArray, SparseRows, Spec, Tensor, TensorArray, dense

FEWEST_STEPS = 6  # tracing takes as long as a few
_MOST_STEPS = 1 << 20  # a table of rows grows with them
_UNSET = Tensor(*UNSET)

Values = dict[Symbol, Tensor]
"""A tensor's data is a sheet, or else the same at every step. Its spec is the first step's."""


def is_supported(body: Body) -> bool:
    """Whether the loop may turn out to fit the machine, once its inputs are known."""
    return body.condition is None and all(
        node.op.type in RULES
        and not any(node.op.inputs[slot].attribute for slot in node.inputs if node.inputs[slot])
        for node in body.graph.nodes
    )


def run_whole(
    body: Body,
    steps: int,
    reverse: bool,
    carried: list[Tensor | None],
    scanned: list[TensorArray],
    captured: list[Tensor | None],
) -> tuple[list[Tensor], ...] | None:
    """The final, listed and summed values, or None if the loop has to run step by step."""
    if not FEWEST_STEPS <= steps <= _MOST_STEPS or not (all(carried) and all(captured)):
        return None
    try:
        given = dict(zip(body.scanned, (_scanned(array, steps) for array in scanned)))
        given |= dict(zip(body.captured, (_captured(tensor, steps) for tensor in captured)))
        return _Trace(body, steps, reverse, carried, given).finish()
    except (Unsupported, EnforceNotMet):  # the step at which a check fails will say why
        return None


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


def _captured(tensor: Any, steps: int) -> Tensor:
    require(not isinstance(tensor.data, SparseRows))
    if len(tensor.spec.lod) != 1:
        return tensor
    sheet = as_sheet(tensor.data, steps)
    sheet.sequences = uniform(steps, tensor.spec.lod[0].count)
    return Tensor(sheet, tensor.spec)


class _Trace:
    """The body's values as sheets, and the instructions that carry, sum and list them."""

    def __init__(
        self, body: Body, steps: int, reverse: bool, firsts: list[Any], given: Values
    ) -> None:
        self.body, self.steps, self.reverse, self.firsts = body, steps, reverse, firsts
        # A carried value has the rows of the step before, which may depend on its own: guess.
        shapes = [x and (x.rows, x.shape[1:]) for x in map(self._sheet, firsts)]
        for _ in range(2):
            self.states = [shape and fresh(*shape) for shape in shapes]
            self.values = given | dict(zip(body.carried, map(_tensor, self.states)))
            self._run_body()
            self.following = [self.values[symbol] for symbol in body.results[0]]
            shapes, guessed = list(map(self._carried_shape, firsts, self.following)), shapes
            if shapes == guessed:
                return
        raise Unsupported

    def _sheet(self, tensor: Tensor) -> Any:
        """None for an absent gradient."""
        return None if tensor.spec is ABSENT.spec else as_sheet(tensor.data, self.steps)

    def _carried_shape(self, first: Tensor, following: Tensor) -> Any:
        start, later = self._sheet(first), self._sheet(following)
        require(not (first.spec.lod or following.spec.lod))
        if not later:
            require(not start)
            return None
        require(not start or (start.shape[1:], start.dtype) == (later.shape[1:], FLOAT))
        count, counts = [start.shape[0] if start else 0], later.rows.lengths
        shifted = (counts[1:], count) if self.reverse else (count, counts[:-1])
        return Level.from_lengths(np.concatenate(shifted)), later.shape[1:]

    def _run_body(self) -> None:
        assert self.body.routine is not None
        summed = self.body.results[2]
        self.totals = {symbol: self._total(symbol) for symbol in summed if symbol in self.values}
        for step, node in self.body.routine.nodes.items():
            self._apply(step.op, node)
            # Each term is added while it is still in the cache.
            self.totals |= {s: self._total(s) for s in node.writes if s in summed}

    def _apply(self, op: Op, node: Node) -> None:
        inputs = {slot: [self.values[s] for s in given] for slot, given in node.inputs.items()}
        specs = infer(op, {slot: [x.spec for x in given] for slot, given in inputs.items()})
        rule = RULES[op.type] or type(op).run
        operands = [_operand(op, asked, inputs, specs) for asked in arguments(type(op), rule)]
        sheets = [x for given in inputs.values() for x in given if type(x.data) is Sheet]
        require(sheets or op.type in ("assign", "or_zeros"))
        for slot, results in by_slot(op, rule(op, *operands)).items():
            likes = inputs.get(slot.removesuffix(GRAD) if op.backward_for else "Like", ())
            for i, (symbol, result) in enumerate(zip(node.outputs.get(slot, ()), results)):
                if type(result) is not Tensor and result is not None:
                    result = self._described(result, specs[slot][i], sheets)
                    require(not likes or result.data.rows == self._sheet(likes[i]).rows)
                self.values[symbol] = result or _UNSET

    def _described(self, result: Any, spec: Any, inputs: list[Tensor]) -> Tensor:
        """A rule's result with the spec that the operator gives it, if the two agree."""
        sheet = as_sheet(result, self.steps).view()
        require(spec and (sheet.shape, FLOAT) == (spec.shape, spec.dtype))
        if spec.lod:
            alike = (x.data for x in inputs if x.spec.lod == spec.lod and x.data.rows == sheet.rows)
            sheet.sequences = next((x.sequences for x in alike), None)
            require(sheet.sequences)
        return Tensor(sheet, spec)

    def _total(self, symbol: Symbol) -> Sheet | None:
        if not (term := self._sheet(self.values[symbol])):
            return None
        zeros = np.zeros((term.rows.longest, *term.shape[1:]), FLOAT)
        total = as_sheet(zeros, self.steps).view(term.rows)
        return emit(opcodes.ADD, total, total, term)

    def _listed(self, symbol: Symbol) -> Sheet | None:
        """The value, where it will still be when the loop is over."""
        if (value := self.values[symbol]) is _UNSET:
            return None
        require(sheet := self._sheet(value))
        require(sheet.sequences or not value.spec.lod)
        if not (buffer := sheet.buffer):
            return sheet
        is_whole = sheet.rows.total * sheet.width == buffer.rows.total * buffer.width
        if buffer.data is not None and not buffer.stacked:  # the same rows serve every step
            is_whole |= sheet.width == buffer.width
        if not is_whole or sheet.stride != sheet.width or self._is_state(sheet):
            sheet, sheet.sequences = elementwise(opcodes.COPY, sheet), value.data.sequences
        sheet.buffer.stacked |= sheet.buffer.data is None
        return sheet

    def _is_state(self, sheet: Sheet) -> bool:
        return any(state and state.buffer is sheet.buffer for state in self.states)

    def _carry(self) -> list[Tensor]:
        """Hand the results on to the next step. Returns what the last one will leave."""
        results = [self._sheet(tensor) for tensor in self.following]
        results = [elementwise(opcodes.COPY, x) if x and self._is_state(x) else x for x in results]
        finals = []
        for state, first, result in zip(self.states, self.firsts, results):
            if not state:
                finals.append(ABSENT)
                continue
            most = max(state.rows.longest, result.rows.longest)
            state.buffer.data = data = np.empty((most, *state.shape[1:]), FLOAT)
            if first.data is not None:
                data[: len(first.data)] = first.data
            emit(opcodes.COPY, state.view(result.rows), result)
            finals.append(dense(data[: result.rows.lengths[0 if self.reverse else -1]]))
        return finals

    def finish(self) -> tuple[list[Tensor], ...]:
        _, listed, summed = self.body.results
        lists, totals = list(map(self._listed, listed)), [self.totals[s] for s in summed]
        finals = self._carry()
        wanted = [sheet.buffer for sheet in (*lists, *totals, *self.states) if sheet]
        run([buffer for buffer in wanted if buffer], self.steps, self.reverse)
        return (
            finals,
            [_packed(x, self.values[s].spec, self.steps) for x, s in zip(lists, listed)],
            [dense(total.buffer.data) if total else ABSENT for total in totals],  # type: ignore
        )


def _tensor(state: Sheet | None) -> Tensor:
    return Tensor(state, Spec(state.shape, FLOAT)) if state else ABSENT


def _operand(
    op: Op, asked: Argument, inputs: dict[str, list[Tensor]], specs: dict[str, list[Any]]
) -> Any:
    if asked.slot in op.inputs:
        slot, given = op.inputs[asked.slot], inputs.get(asked.slot, [])
        parts = given if asked.part == "tensor" else [getattr(x, asked.part) for x in given]
    else:
        slot, parts = op.outputs[asked.slot], specs[asked.slot]
    return parts if slot.many else next(iter(parts), None)


def _packed(sheet: Sheet | None, spec: Spec, steps: int) -> Tensor:
    if sheet is None:
        return TensorArray([None] * steps).tensor()
    buffer, tail = sheet.buffer, sheet.shape[1:]
    if buffer is None or buffer.data is None:
        return PackedArray(None, sheet.rows, spec, sheet.sequences).tensor()
    data = buffer.data.reshape(-1, *tail)
    return PackedArray(data, sheet.rows, spec, sheet.sequences, not buffer.stacked).tensor()

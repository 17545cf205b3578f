"""Tracing a loop's body once for all its steps.

From step to step only the number of rows may change, so each symbolic tensor says how many it has
at each. The trace looks at the specs and the layouts of the loop's values, never at their data.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refluid.compiler.fusion.evaluation import Values, evaluate, leaves
from refluid.compiler.fusion.scan_rules import RULES, check_rows, is_traceable
from refluid.compiler.fusion.schedule import Loop, schedule
from refluid.compiler.fusion.statements import Buffer, Call, Store, Trace, View
from refluid.compiler.fusion.steps import FLOAT, rows_by_step, sized, uniform
from refluid.compiler.fusion.tensors import SymbolicTensor
from refluid.compiler.graph import Body
from refluid.compiler.unsupported import require
from refluid.ops.control.rank_tables import RankTable
from refluid.ops.control.scans import StepNumbers
from refluid.ops.gradients import ABSENT
from refluid.values import Array, Level, PackedArray, Spec, Tensor, TensorArray, dense

Result = Callable[[Mapping[Buffer, Array]], Tensor]
_EARLY, _LATE = slice(None, -1), slice(1, None)
_GUIDES = {"shrink_rnn_memory": "RankTable", "or_zeros": "Like"}


class Scan(NamedTuple):
    """The stages of one step, and how to read the loop's outputs from the buffers afterwards.

    A buffer's `source` takes the data of the body's parameters.
    """

    stages: list[Loop | Call]
    kept: list[Buffer]  # those that the results read
    results: tuple[list[Result], ...]  # final, stacked and accumulated


def check_body(body: Body) -> None:
    """Raise Unsupported unless the loop is a scan of operators that can be traced."""
    require(body.condition is None, "its steps are not counted beforehand")
    for node in leaves(body.graph.nodes):
        require(is_traceable(node.op), f"{node.op.type} cannot be part of a compiled scan")
        require(not node.takes_attributes, f"{node.op.type} takes an attribute from a tensor")


def trace_scan(
    body: Body,
    steps: int,
    reverse: bool,
    carried: list[Tensor],
    scanned: list[TensorArray],
    captured: list[Tensor],
) -> Scan:
    tracer, first = _ScanTracer(Trace(FLOAT, steps), steps, reverse), len(carried)
    given = [tracer.scanned(index, array) for index, array in enumerate(scanned, first)]
    given += [tracer.captured(index, x) for index, x in enumerate(captured, first + len(scanned))]
    values: Values = dict(zip(body.scanned + body.captured, given))

    # What tells a carried value's rows: the table it shrinks by, or the value it belongs to.
    nodes, guides = [*leaves(body.graph.nodes)], dict[Any, Any]()
    for node in nodes:
        guide = node.inputs.get(_GUIDES.get(node.op.type, ""), ())
        guides.update(zip(node.inputs.get("X", ()), map(values.get, guide)))
    states = [*map(tracer.state, range(first), carried, map(guides.get, body.carried))]
    values.update(zip(body.carried, states))
    for node in nodes:
        evaluate(node, values, RULES)
        check_rows(node, values)

    following, stacked, accumulated = body.split([values[s] for s in body.graph.results])
    stacks, sums = [*map(tracer.stacked, stacked)], [*map(tracer.accumulated, accumulated)]
    finals = tracer.carry(states, following)
    return Scan(schedule(tracer.trace, tracer.kept), tracer.kept, (finals, stacks, sums))


class _ScanTracer:
    """The loop's values on the way in and out. An index is that of one of the body's parameters."""

    def __init__(self, trace: Trace, steps: int, reverse: bool) -> None:
        self.trace, self.steps, self.reverse = trace, steps, reverse
        self.kept: list[Buffer] = []
        self.states: list[Buffer] = []

    def scanned(self, index: int, array: TensorArray) -> Tensor | None:
        if not isinstance(array, PackedArray):
            require(not array.entries(), "the entries of an array lie apart in memory")
            return None
        require(array.length == self.steps, "an array has more entries than there are steps")
        if isinstance(array, StepNumbers):
            return Tensor(range(self.steps), array.first)
        shape, rows = sized(array.rows, array.first.shape[1:])
        view = _input(index, shape, array.first.dtype, rows, stacked=not array.nested)
        tensor = SymbolicTensor(self.trace, shape, array.first.dtype, rows)
        tensor = tensor if array.data is None else tensor.of_view(view)
        tensor.sequences = array.sequences
        return Tensor(tensor, array.first)

    def captured(self, index: int, value: Tensor) -> Tensor:
        data, spec, _ = value
        if type(data) is not np.ndarray:
            require(data is None or isinstance(data, RankTable), "it reads an array or sparse rows")
            return Tensor(data, spec)
        view = _input(index, spec.shape, spec.dtype, None, stacked=False)
        tensor = SymbolicTensor(self.trace, spec.shape, spec.dtype, view=view)
        if len(spec.lod) == 1:
            tensor.sequences = uniform(self.steps, spec.lod[0].count)
        return Tensor(tensor, spec)

    def state(self, index: int, first: Tensor, guide: Tensor | None) -> Tensor:
        """A carried value. Its rows are those of a result still to come, so `carry` checks them."""
        spec, guiding = first.spec, guide and guide.data
        if spec == ABSENT.spec and guide:
            spec = guide.spec.replace([0, *guide.spec.shape[1:]], lod=())
        require(spec == Spec(spec.shape, FLOAT), "it carries more than dense float32 tensors")
        count, *tail = spec.shape
        if type(guiding) is SymbolicTensor:
            lengths = rows_by_step(guiding).lengths.copy()
            lengths[-1 if self.reverse else 0] = count
        elif isinstance(guiding, RankTable):
            require(guiding.steps.count == self.steps and not self.reverse, "it stops early")
            lengths = np.append(count, guiding.steps.lengths[:-1])
        else:
            lengths = np.full(self.steps, count)
        shape, rows = sized(Level.from_lengths(lengths), tail)
        self.states.append(Buffer(shape, FLOAT, rows, partial(_first_state, index)))
        state = SymbolicTensor(self.trace, shape, FLOAT, rows, view=self.states[-1].view())
        return Tensor(state, Spec(shape, FLOAT))

    def carry(self, states: list[Tensor], following: list[Tensor | None]) -> list[Result]:
        """Hand each result on to the next step. The last step's are the final values."""
        early, late, last = (_LATE, _EARLY, 0) if self.reverse else (_EARLY, _LATE, -1)
        views = [self._apart_from_states(_symbolic(value)) for value in following]
        finals: list[Result] = []
        for (state, _, _), value, view in zip(states, following, views):
            result, buffer = state.of_view(view), state.view.buffer
            before, after = rows_by_step(state), rows_by_step(result)
            require(
                value
                and value.spec == Spec((result.shape[0], *state.shape[1:]), FLOAT)
                and (after.lengths[early] == before.lengths[late]).all(),
                "a carried value changes its shape, its dtype or its LoD",
            )
            capacity = max(before.longest, after.longest), *state.shape[1:]
            buffer.source = partial(buffer.source, capacity)
            target = state.view._replace(shape=view.shape, rows=view.rows)
            self.trace.statements.append(Store(target, result.expr))
            finals.append(partial(_leading_rows, buffer, after.lengths[last]))
        self.kept += self.states
        return finals

    def accumulated(self, term: Tensor | None) -> Result:
        """The sum over all steps. A step with fewer rows adds to the leading ones."""
        if term is None or term.spec == ABSENT.spec:
            return lambda memory: ABSENT
        tensor = _symbolic(term)
        shape = rows_by_step(tensor).longest, *tensor.shape[1:]
        total = Buffer(tensor.shape, FLOAT, tensor.rows, lambda given: np.zeros(shape, FLOAT))
        self.trace.statements.append(Store(total.view(), tensor.expr, "sum"))
        self.kept.append(total)
        return partial(_leading_rows, total, shape[0])

    def stacked(self, value: Tensor | None) -> Result:
        """The value, in memory where every step's will still be when the loop is over."""
        if value is None:
            holes = [None] * self.steps
            return lambda memory: TensorArray(holes).tensor()
        tensor, spec = _symbolic(value), value.spec
        rows, sequences = rows_by_step(tensor), tensor.sequences if spec.lod else None
        require(sequences or not spec.lod, "an output has a LoD of its own")
        if not tensor.has_data:
            return lambda memory: PackedArray(None, rows, spec, sequences).tensor()

        view = self._apart_from_states(tensor)
        buffer = view.buffer
        is_all = view.rows == buffer.rows and np.prod(view.shape) == np.prod(buffer.shape)
        is_leading = buffer.invariant and view.shape[1:] == buffer.shape[1:]
        if view.offset or not view.is_contiguous() or not (is_all or is_leading):
            buffer = tensor.stored().buffer
        buffer.stacked |= buffer.source is None
        self.kept.append(buffer)

        def packed(memory: Mapping[Buffer, Array]) -> Tensor:
            data = memory[buffer].reshape(-1, *spec.shape[1:])
            return PackedArray(data, rows, spec, sequences, not buffer.stacked).tensor()

        return packed

    def _apart_from_states(self, tensor: SymbolicTensor) -> View:
        """A view that stays as it is when the states are overwritten."""
        return tensor.stored() if tensor.view.buffer in self.states else tensor.view


def _symbolic(value: Tensor | None) -> SymbolicTensor:
    require(value and type(value.data) is SymbolicTensor, "a result is not a dense tensor")
    require(value and 0 not in value.spec.shape[1:], "a result has no columns")
    return value.data  # type: ignore[union-attr]


def _input(index: int, shape: Any, dtype: np.dtype, rows: Level | None, stacked: bool) -> View:
    def source(given: list[Any]) -> Array:
        return np.ascontiguousarray(given[index])

    return Buffer(shape, dtype, rows, source, stacked=stacked, invariant=not stacked).view()


def _first_state(index: int, shape: tuple[int, ...], given: list[Any]) -> Array:
    state = np.empty(shape, FLOAT)
    if (first := given[index]) is not None:
        state[: len(first)] = first
    return state


def _leading_rows(buffer: Buffer, count: int, memory: Mapping[Buffer, Array]) -> Tensor:
    return dense(memory[buffer][:count])

"""Imperative mode: each operator runs as it is applied, and is recorded for the backward walk."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from refluid.autodiff.rules import pull_back, slots_kept
from refluid.autodiff.walk import walk_backward
from refluid.ir import EnforceNotMet, VarDesc, VarType, calling_site
from refluid.ops import GRAD, Context, Op, Value, add_values
from refluid.ops.definition import argument_name
from refluid.ops.inference import explain, is_to_be_explained
from refluid.ops.tracing import Slots, process_tracer, tracing
from refluid.ops.tuning import optimizing
from refluid.runtime import profiling
from refluid.runtime.step import FIRST_PLACE, UNSET, WIDTH, Frame, Step, new_frame, tensor_at
from refluid.values import Array, Spec, Tensor


class Mark:
    """A value's identity on the tape. It outlives its variable, and holds none of its data."""

    __slots__ = ("__weakref__", "entry", "owner", "stop_gradient")

    def __init__(
        self, entry: "Entry | None" = None, stop_gradient: bool = True, owner: "Eager | None" = None
    ) -> None:
        self.entry, self.stop_gradient = entry, stop_gradient
        self.owner: Callable[[], Eager | None] = NoneType if owner is None else weakref.ref(owner)


class Eager(Value):
    """A value that has been computed.

    Most arrays never change, so values share them freely. Two kinds do change, and are shared with
    no other value: a stored tensor's, which operators update in place, and a borrowed one.
    """

    name = ""
    frozen = False  # `stop_gradient` was asked for, so it holds even if the value is overwritten
    borrowed: Array | None = None  # the user's own array, which the user may write to at any time
    _last_snapshot: Callable[[], Array | None] = NoneType

    def __init__(self, tensor: Tensor | None = None, mark: Mark | None = None) -> None:
        self.tensor, self.mark = tensor, mark or Mark()

    def write(self, tensor: Tensor | None) -> None:
        """Take another value. One that fits a borrowed array is copied there, as in Fluid."""
        if (own := self.borrowed) is not None:
            data = tensor and tensor.data
            fits = type(data) is np.ndarray and (data.shape, data.dtype) == (own.shape, own.dtype)
            if tensor and fits and own.flags.writeable:
                np.copyto(own, tensor.data)
                tensor = Tensor(own, tensor.spec)
            else:
                self.borrowed = None
        self.tensor = tensor and Tensor(tensor.data, tensor.spec, {} if _is_stored(self) else None)

    def snapshot(self) -> Tensor | None:
        """The tensor, safe from the user's later writes. Readers in a loop share one copy."""
        tensor = self.tensor
        if tensor is None or self.borrowed is None or tensor.data is not self.borrowed:
            return tensor
        copy = self._last_snapshot()
        if copy is None or not np.array_equal(copy, tensor.data):
            copy = tensor.data.copy()
            self._last_snapshot = weakref.ref(copy)
        return Tensor(copy, tensor.spec)


class Call:
    """What is the same whenever an operator gets these attributes and this many values.

    Values are numbered in the order of their slots, inputs and outputs separately.
    """

    step_kind = Step

    def __init__(self, op: Op, inputs: Slots, out: Slots, optimize: bool) -> None:
        counts = {s: len(out[s]) if s in out else op.output_count(s, inputs) for s in op.outputs}
        self.reads = [slot for slot, values in inputs.items() for _ in values]
        self.writes = [slot for slot, count in counts.items() for _ in range(count)]
        self.spans = _spans(counts)
        self.input_spans = _spans({slot: len(values) for slot, values in inputs.items()})
        self.sources = [i for i, slot in enumerate(self.reads) if slot in op.sources]
        self.results = [i for i, slot in enumerate(self.writes) if slot in op.results]

        kind: Any = type(op)
        self.kept = slots_kept(kind) if self.sources else frozenset()

        end = FIRST_PLACE + WIDTH * (len(self.reads) + len(self.writes))
        places = list(range(FIRST_PLACE, end, WIDTH))
        self.places, self.output_places = places, places[len(self.reads) :]
        wanted = (op.backward_for and op.wanted) or frozenset(map(argument_name, op.outputs))
        read = {slot: places[span] for slot, span in self.input_spans.items()}
        written = {slot: self.output_places[span] for slot, span in self.spans.items()}
        self._step = self.step_kind(op.but(wanted=wanted), read, written, optimize)

    def run(self, values: list[Eager], out: Slots, context: Context) -> list[Tensor | None]:
        frame, step, op = new_frame(FIRST_PLACE, context), self._step, self._step.op
        for value in values:
            frame += value.tensor or UNSET
        frame += UNSET * len(self.writes)

        for output, slot in op.updates.items():
            span = self.input_spans.get(slot, slice(0))
            for place, value in zip(self.places[span], values[span]):
                in_place = any(value is target for target in out.get(output, ()))
                if in_place and (tensor := value.tensor) and tensor.cache is not None:
                    # Before the data changes, so that an interrupt leaves no stale cache behind.
                    value.tensor = tuple.__new__(Tensor, (tensor.data, tensor.spec, {}))
                elif value.tensor:
                    frame[place] = frame[place].copy()
        with np.errstate(all="ignore"):
            profiling.observe(step.run, frame) if profiling.observers else step.run(frame)
        if op.views:
            self._unshare(frame, values, out)
        return [tensor_at(frame, place) for place in self.output_places]

    def _unshare(self, frame: Frame, values: list[Eager], out: Slots) -> None:
        """Copy each output that is a view of an array that may change."""
        into_stored = any(_is_stored(target) for targets in out.values() for target in targets)
        for value in values:
            changes = into_stored or value.borrowed is not None
            if value.tensor and (changes or value.tensor.cache is not None):
                for place in self.output_places:
                    data = frame[place]
                    if type(data) is np.ndarray and np.may_share_memory(data, value.tensor.data):
                        frame[place] = data.copy()


class Entry:
    """One recorded operator. It refers to its outputs weakly, so the tape has no cycles."""

    _clock = itertools.count()

    def __init__(self, op: Op, call: Call, values: list[Eager], made: list[Tensor | None]) -> None:
        kept = call.kept
        self.op, self.call, self.time = op, call, next(self._clock)
        self.inputs = [
            (
                _saved(v.tensor, s in kept)
                if v.borrowed is None or s not in kept
                else v.snapshot(),
                v.mark,
            )
            for s, v in zip(call.reads, values)
        ]
        self.outputs = [_saved(tensor, slot in kept) for slot, tensor in zip(call.writes, made)]
        self.sources = [values[index].mark for index in call.sources]
        self.marks: list[Callable[[], Mark | None]] = [NoneType] * len(made)

    @property
    def results(self) -> list[Mark]:
        return [mark for index in self.call.results if (mark := self.marks[index]())]

    def values(self) -> tuple[Slots, Slots]:
        """The inputs and the outputs by slot, as a gradient rule takes them."""
        inputs, outputs = [_restored(*saved) for saved in self.inputs], []
        for index, tensor in enumerate(self.outputs):
            if (mark := self.marks[index]()) is None:
                mark = Mark(self, stop_gradient=index not in self.call.results)
                self.marks[index] = weakref.ref(mark)
            outputs.append(Eager(tensor, mark))
        return (
            {slot: inputs[span] for slot, span in self.call.input_spans.items()},
            {slot: outputs[span] for slot, span in self.call.spans.items()},
        )

    def release(self) -> None:
        self.inputs, self.outputs, self.sources, self.marks = [], [], [], []


_calls: dict[Any, Call] = {}
_CALLS_KEPT, _PARTS_HELD = 1024, 4


class EagerTracer:
    """Runs operators. `new_value` makes the object that stands for each new output."""

    call_kind = Call

    def __init__(self, new_value: Callable[[], Eager] = Eager, recording: bool = True) -> None:
        self.new_value, self.recording = new_value, recording
        self.context, self.optimize = Context(), optimizing()

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        if op.extends:
            inputs = inputs | {slot: out.get(output, []) for slot, output in op.extends.items()}
        call, values = self._call(op, inputs, out), [v for vs in inputs.values() for v in vs]
        try:
            made = call.run(values, out, self.context)
        except Exception as error:
            if not is_to_be_explained(error, op):
                raise
            raise _explained(error, op, inputs) from None

        entry = None
        if self.recording and False in [values[i].mark.stop_gradient for i in call.sources]:
            entry = Entry(op, call, values, made)
        outputs: Slots = {slot: [] for slot in call.spans}
        for index, (slot, tensor) in enumerate(zip(call.writes, made)):
            if slot in out:
                value = _emptied(out[slot][len(outputs[slot])])
                value.write(tensor)
                off_tape = value.frozen or _is_stored(value)
            else:
                value, off_tape = self.new_value(), False
                value.tensor = (
                    Tensor(*tensor[:2]) if tensor and tensor.cache is not None else tensor
                )
            outputs[slot].append(value)
            if entry and tensor and tensor.spec.dtype.kind == "f" and not off_tape:
                value.mark.entry, value.mark.stop_gradient = entry, index not in call.results
                entry.marks[index] = weakref.ref(value.mark)
        return outputs

    def _call(self, op: Op, inputs: Slots, out: Slots) -> Call:
        members = [tuple(v) if isinstance(v, list) else v for v in vars(op).values()]
        counts = *inputs, *map(len, inputs.values()), *out, *map(len, out.values())
        key = type(op), self.call_kind, self.optimize, *vars(op), *members, *counts
        if (call := _calls.get(key)) is None:
            call = self.call_kind(op, inputs, out, self.optimize)
            if all(len(member) <= 64 for member in members if type(member) is tuple):  # not data
                if len(_calls) >= _CALLS_KEPT:
                    _calls.clear()
                _calls[key] = call
        return call


def _spans(counts: dict[str, int]) -> dict[str, slice]:
    ends = itertools.accumulate(counts.values())
    return {slot: slice(end - count, end) for (slot, count), end in zip(counts.items(), ends)}


def _is_stored(value: Eager) -> bool:
    return value.tensor is not None and value.tensor.cache is not None


def _saved(tensor: Tensor | None, with_data: bool) -> Tensor | None:
    return tensor if with_data or tensor is None else Tensor(None, tensor.spec)


def _restored(tensor: Tensor | None, mark: Mark) -> Eager:
    """A saved input. If it is a parameter that was updated since, its cache is out of date."""
    if tensor and tensor.cache is not None:
        owner = mark.owner()
        if owner is None or owner.tensor is not tensor:
            tensor = Tensor(tensor.data, tensor.spec, {})
    return Eager(tensor, mark)


def _emptied(value: Eager) -> Eager:
    """A variable that is written again is another value on the tape, unless it is a parameter."""
    if not _is_stored(value):
        is_leaf = value.mark.entry is None and value.tensor and value.tensor.data is not None
        value.mark = Mark(None, value.mark.stop_gradient or not is_leaf, value)
    return value


def _explained(error: Exception, op: Op, inputs: Slots) -> EnforceNotMet:
    operands = [
        (slot, VarDesc(value.name, dtype=spec.dtype) if value.name and spec else None, spec)
        for slot, values in inputs.items()
        for value in values
        for spec in [value.tensor and value.tensor.spec]
    ]
    return explain(error, op.type, operands, calling_site())


def tape_of(marks: Iterable[Mark]) -> list[Entry]:
    """The recorded operators that some values came from, in the order in which they ran."""
    entries: set[Entry] = set()
    waiting = list(marks)
    while waiting:
        mark = waiting.pop()
        if mark.entry and mark.entry not in entries and not mark.stop_gradient:
            entries.add(mark.entry)
            waiting += mark.entry.sources
    return sorted(entries, key=lambda entry: entry.time)


class _SliceGradient(NamedTuple):
    """A gradient of `spec` that is zero outside `box`."""

    spec: Spec
    box: tuple[slice, ...]
    data: Array


class _Buffer(Eager):
    """A partial sum of gradients that nothing else reads, so it is added to in place."""

    tensor: Tensor


def _slice_gradient(entry: Entry, gradient: Eager) -> _SliceGradient | None:
    """The gradient of a slice with constant bounds, if it is a dense one on the host."""
    op: Any = entry.op
    (whole, _), *bounds = entry.inputs
    part = gradient.tensor and gradient.tensor.data
    if bounds or not whole or not whole.spec.shape or type(part) is not np.ndarray:
        return None
    return _SliceGradient(whole.spec, op.box(whole.spec.ndim), part)


def _accumulate(parts: list[Any], part: Any) -> None:
    """Sum a value's gradients as they arrive: a loop that reads it must not keep one per step."""
    if type(part) is _SliceGradient:
        if not parts or type(parts[0]) is not _Buffer:
            parts.insert(0, _Buffer(Tensor(np.zeros(part.spec.shape, part.spec.dtype), part.spec)))
        region = parts[0].tensor.data[part.box]
        with np.errstate(all="ignore"):
            region += part.data.reshape(region.shape)
        return
    parts.append(part)
    # Sparse rows are small, and summing them early would copy them again and again.
    if len(parts) > _PARTS_HELD and part.tensor.spec.kind != VarType.SELECTED_ROWS:
        parts[:] = [add_values(parts)]


def _total(parts: list[Any]) -> Any:
    """The finished sum. Rules may pass it on unchanged, so it is no longer a buffer."""
    total = add_values(parts)
    return Eager(total.tensor) if type(total) is _Buffer else total


def _seed(weight: Eager) -> Eager:
    """A seed may pass unchanged into a gradient, so it must not hold an array that changes."""
    tensor = weight.snapshot()
    if tensor and tensor.cache is not None:
        tensor = Tensor(tensor.data.copy(), tensor.spec)
    return Eager(tensor, weight.mark)


def tape_gradients(
    seeds: Sequence[tuple[Eager, Eager]],
    wanted: Iterable[Mark] | None = None,
    blocked: Iterable[Mark] = (),
    create_graph: bool = False,
    retain_graph: bool = False,
) -> dict[Mark, Eager]:
    """Differentiate along the tape, for the wanted marks or else all whose variable is alive."""
    tape = tape_of(value.mark for value, _ in seeds)
    if any(not entry.marks for entry in tape):
        raise EnforceNotMet(
            "an earlier backward pass has freed this graph; compute the value again, "
            "or pass retain_graph=True the first time"
        )
    if wanted is None:
        marks = [*(value.mark for value, _ in seeds), *(m for e in tape for m in e.sources)]
        wanted = [mark for mark in marks if mark.owner() is not None]
    barred, tracer = set(blocked), EagerTracer(recording=create_graph)
    if isinstance(forward := process_tracer(), EagerTracer):
        tracer.context, tracer.call_kind = forward.context, forward.call_kind
    final = tracer.optimize and not create_graph

    def pull(entry: Entry, arrived: dict[Mark, Any], needy: set[Mark]) -> Iterator[Any]:
        op = entry.op
        is_slice = final and op.type in ("slice", "strided_slice")
        if is_slice and (sliced := _slice_gradient(entry, *arrived.values())):
            yield entry.sources[0], sliced
            if not retain_graph:
                entry.release()
            return
        inputs, outputs = entry.values()
        given = {slot: [arrived.get(v.mark) for v in outputs[slot]] for slot in op.results}
        reads = entry.call.reads
        slots = {reads[i]: None for i in entry.call.sources if entry.inputs[i][1] in needy}
        if final and hasattr(op, "backward") and not op.backward_for:
            op = op.but(wanted=frozenset([argument_name(slot + GRAD) for slot in slots]))
        if not retain_graph:
            entry.release()
        for slot, parts in pull_back(op, outputs | inputs, given, slots, final):
            for value, part in zip(inputs[slot], parts):
                if part is not None and value.mark in needy:
                    yield value.mark, part

    with tracing(tracer):
        found: dict[Mark, Any] = walk_backward(
            tape,
            [(value.mark, _seed(seed)) for value, seed in seeds],
            set(wanted),
            pull,
            _total,
            lambda mark: mark.stop_gradient or mark in barred,
            _accumulate,
        )
    return found

"""Imperative mode: each operator runs as it is applied, and is recorded for the backward walk."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import NoneType
from typing import Any

import numpy as np

from refluid.autodiff.rules import pull_back, slots_kept
from refluid.autodiff.walk import walk_backward
from refluid.ir import EnforceNotMet, VarDesc, calling_site
from refluid.ops import Context, Op, Value, add_values
from refluid.ops.definition import argument_name
from refluid.ops.inference import explain, is_to_be_explained
from refluid.ops.tracing import Slots, tracing
from refluid.ops.tuning import optimizing
from refluid.runtime import profiling
from refluid.runtime.step import FIRST_PLACE, UNSET, WIDTH, Step, new_frame, tensor_at
from refluid.values import Tensor


class Mark:
    """A value's identity on the tape. It outlives its variable, and holds none of its data."""

    __slots__ = ("__weakref__", "entry", "owner", "stop_gradient")

    def __init__(
        self, entry: "Entry | None" = None, stop_gradient: bool = True, owner: "Eager | None" = None
    ) -> None:
        self.entry, self.stop_gradient = entry, stop_gradient
        self.owner: Callable[[], Eager | None] = NoneType if owner is None else weakref.ref(owner)


class Eager(Value):
    """A value that has been computed."""

    def __init__(self, tensor: Tensor | None = None, mark: Mark | None = None) -> None:
        self.tensor, self.name = tensor, ""
        self.mark = mark or Mark()


class Entry:
    """One recorded operator. It refers to its outputs weakly, so the tape has no cycles."""

    _clock = itertools.count()

    def __init__(self, op: Op, inputs: Slots, outputs: dict[str, list[Tensor | None]]) -> None:
        kept = slots_kept(type(op))

        def saved(slot: str, tensor: Tensor | None) -> Tensor | None:
            return tensor if slot in kept or tensor is None else Tensor(None, tensor.spec)

        self.op, self.time = op, next(self._clock)
        self.inputs = {s: [Eager(saved(s, v.tensor), v.mark) for v in inputs[s]] for s in inputs}
        self.outputs = {s: [saved(s, tensor) for tensor in outputs[s]] for s in outputs}
        self.marks: dict[str, list[Callable[[], Mark | None]]] = {
            slot: [NoneType] * len(tensors) for slot, tensors in outputs.items()
        }

    def mark(self, slot: str, index: int) -> Mark:
        """The mark of an output, made if there is none alive."""
        mark = self.marks[slot][index]()
        if mark is None:
            mark = Mark(self, stop_gradient=slot not in self.op.results)
            self.marks[slot][index] = weakref.ref(mark)
        return mark

    @property
    def sources(self) -> list[Mark]:
        return [value.mark for slot in self.op.sources for value in self.inputs.get(slot, ())]

    @property
    def results(self) -> list[Mark]:
        alive = (ref() for slot in self.op.results for ref in self.marks.get(slot, ()))
        return [mark for mark in alive if mark]

    def release(self) -> None:
        self.inputs, self.outputs, self.marks = {}, {}, {}


class EagerTracer:
    """Runs operators. `new_value` makes the object that stands for each new output."""

    def __init__(self, new_value: Callable[[], Eager] = Eager, recording: bool = True) -> None:
        self.new_value, self.recording = new_value, recording
        self.context, self.optimize = Context(), optimizing()

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        inputs = inputs | {slot: out.get(output, []) for slot, output in op.extends.items()}
        counts = {s: len(out[s]) if s in out else op.output_count(s, inputs) for s in op.outputs}
        tensors = self._compute(op, inputs, out, counts)
        tracked = self.recording and any(
            not value.mark.stop_gradient for slot in op.sources for value in inputs.get(slot, ())
        )
        entry = Entry(op, inputs, tensors) if tracked else None
        outputs = {s: out.get(s) or [self.new_value() for _ in range(counts[s])] for s in counts}
        for slot, values in outputs.items():
            for index, (value, tensor) in enumerate(zip(values, tensors[slot])):
                stored = value.tensor is not None and value.tensor.cache is not None
                value.tensor = tensor and Tensor(tensor.data, tensor.spec, {} if stored else None)
                if entry and tensor and tensor.spec.dtype.kind == "f" and not stored:
                    value.mark = entry.mark(slot, index)
                    value.mark.owner = weakref.ref(value)
        return outputs

    def _compute(
        self, op: Op, inputs: Slots, out: Slots, counts: dict[str, int]
    ) -> dict[str, list[Tensor | None]]:
        places = itertools.count(FIRST_PLACE, WIDTH)
        read = {slot: [next(places) for _ in values] for slot, values in inputs.items()}
        written = {slot: [next(places) for _ in range(count)] for slot, count in counts.items()}
        frame = new_frame(next(places), self.context)
        overwritten = {slot: out.get(output, ()) for output, slot in op.updates.items()}
        for slot, values in inputs.items():
            for place, value in zip(read[slot], values):
                frame[place : place + WIDTH] = value.tensor or UNSET
                if slot in overwritten and value.tensor:
                    in_place = any(value is target for target in overwritten[slot])
                    if not in_place or value.tensor.cache is None:
                        frame[place] = frame[place].copy()
        stored = [v.tensor for values in inputs.values() for v in values if v.tensor]
        stored = [tensor.data for tensor in stored if tensor.cache is not None] if op.views else []

        wanted = frozenset(map(argument_name, op.outputs))
        step = Step(op.but(wanted=wanted), read, written, self.optimize)
        try:
            with np.errstate(all="ignore"):
                profiling.observe(step.run, frame) if profiling.observers else step.run(frame)
        except Exception as error:
            if not is_to_be_explained(error, op):
                raise
            raise _explained(error, op, inputs) from None

        for place in itertools.chain(*written.values()):
            # A parameter is updated in place, so no other value may be a view of it.
            if isinstance(frame[place], np.ndarray) and any(
                np.may_share_memory(frame[place], data) for data in stored
            ):
                frame[place] = frame[place].copy()
        return {slot: [tensor_at(frame, place) for place in written[slot]] for slot in written}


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

    def pull(entry: Entry, arrived: dict[Mark, Any], needy: set[Mark]) -> Iterator[Any]:
        op, inputs = entry.op, entry.inputs
        outputs = {
            slot: [Eager(tensor, entry.mark(slot, i)) for i, tensor in enumerate(tensors)]
            for slot, tensors in entry.outputs.items()
        }
        given = {slot: [arrived.get(v.mark) for v in outputs[slot]] for slot in op.results}
        slots = [s for s in op.sources if any(v.mark in needy for v in inputs.get(s, ()))]
        final = tracer.optimize and not create_graph
        for slot, parts in pull_back(op, outputs | inputs, given, slots, final):
            for value, part in zip(inputs[slot], parts):
                if part is not None and value.mark in needy:
                    yield value.mark, part

    with tracing(tracer):
        found: dict[Mark, Any] = walk_backward(
            tape,
            [(value.mark, Eager(seed.tensor, seed.mark)) for value, seed in seeds],
            set(wanted),
            pull,
            add_values,
            lambda mark: mark.stop_gradient or mark in barred,
        )
    for entry in () if retain_graph else tape:
        entry.release()
    return found

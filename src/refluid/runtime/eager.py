"""Imperative mode: each operator runs as it is applied, and is recorded for the backward walk."""

import itertools
import weakref
from collections.abc import Callable
from types import NoneType
from typing import Any

import numpy as np

from refluid.autodiff.rules import slots_kept
from refluid.backends import Backend, backend_for
from refluid.backends.caching import Cell, lru_cells
from refluid.compiler.pipeline import optimizing
from refluid.ir import EnforceNotMet, VarDesc, calling_site
from refluid.ops import Context, Op, Value
from refluid.ops.composite import Composite
from refluid.ops.definition import argument_name
from refluid.ops.inference import explain, is_to_be_explained
from refluid.ops.tensor.fill import Listed
from refluid.ops.tracing import Slots
from refluid.runtime.binding import Values
from refluid.runtime.step import Step
from refluid.values import Array, CPUPlace, Place, Spec, Tensor


class AutogradMeta:
    """A value's identity on the tape. It outlives its variable, and holds none of its data."""

    __slots__ = ("__weakref__", "node", "owner", "stop_gradient")

    def __init__(
        self,
        node: "TapeNode | None" = None,
        stop_gradient: bool = True,
        owner: "Eager | None" = None,
    ) -> None:
        self.node, self.stop_gradient = node, stop_gradient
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

    def __init__(self, tensor: Tensor | None = None, autograd: AutogradMeta | None = None) -> None:
        self.tensor, self.autograd = tensor, autograd or AutogradMeta()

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

    def __init__(self, op: Op, inputs: Slots, out: Slots, backend: Backend, optimize: bool) -> None:
        counts = {s: len(out[s]) if s in out else op.output_count(s, inputs) for s in op.outputs}
        self.reads = [slot for slot, values in inputs.items() for _ in values]
        self.writes = [slot for slot, count in counts.items() for _ in range(count)]
        self.spans = _spans(counts)
        self.input_spans = _spans({slot: len(values) for slot, values in inputs.items()})
        self.sources = [i for i, slot in enumerate(self.reads) if slot in op.sources]
        self.results = [i for i, slot in enumerate(self.writes) if slot in op.results]

        kind: Any = type(op)
        kept = slots_kept(kind) if self.sources else frozenset()
        self.kept = [slot in kept for slot in self.reads + self.writes]
        self.rules: dict[Any, Any] = {}  # its gradient rule, compiled for what was asked of it

        wanted = (op.backward_for and op.wanted) or frozenset(map(argument_name, op.outputs))
        given = {slot: len(values) for slot, values in inputs.items()}
        self.step = Step(Op.replace(op, wanted=wanted), given, counts, backend, optimize)

    def run(self, values: list[Eager], out: Slots, context: Context) -> Values:
        op, backend = self.step.op, self.step.backend
        with backend.running(context.place):
            tensors = []
            for value in values:  # a variable moves to a device when it is first used there
                if (tensor := value.tensor) and type(tensor[0]) is not backend.array_type:
                    tensor = value.tensor = backend.adopt(tensor)
                tensors.append(tensor)
            if op.updates:
                self._prepare_updates(tensors, values, out)
            binding = self.step.bind(tensors)
            results = binding.tensors(binding.call(tensors, context))
            return self._unshared(results, values, out) if op.views else results

    def _prepare_updates(self, tensors: Values, values: list[Eager], out: Slots) -> None:
        """Let the operator overwrite a stored tensor that is also its output, and else a copy."""
        for output, slot in self.step.op.updates.items():
            for index in self.step.signature.inputs.get(slot, ()):
                if not (tensor := (value := values[index]).tensor):
                    continue
                if tensor.cache is not None and any(value is v for v in out.get(output, ())):
                    # Before the data changes, so that an interrupt leaves no stale cache behind.
                    value.tensor = tuple.__new__(Tensor, (tensor.data, tensor.spec, {}))
                else:
                    tensors[index] = Tensor(tensor.data.copy(), tensor.spec)

    def _unshared(self, results: Values, values: list[Eager], out: Slots) -> Values:
        """Copy each output that is a view of an array that may change."""
        backend = self.step.backend
        into_stored = out and any(map(_is_stored, itertools.chain(*out.values())))
        for value in values:
            changes = into_stored or value.borrowed is not None
            if value.tensor and (changes or value.tensor.cache is not None):
                for index, result in enumerate(results):
                    is_array = result and type(result.data) is backend.array_type
                    if result and is_array and backend.may_share_memory(result[0], value.tensor[0]):
                        results[index] = Tensor(result.data.copy(), result.spec)
        return results


class TapeNode:
    """One recorded operator. It refers to its outputs weakly, so the tape has no cycles."""

    __slots__ = ("call", "inputs", "metas", "op", "saved", "sources", "time")
    _clock = itertools.count()

    def __init__(self, op: Op, call: Call, values: list[Eager], made: Values) -> None:
        """Of a tensor whose data no gradient reads, only the spec is saved."""
        self.op, self.call, self.time = op, call, next(self._clock)
        self.inputs = inputs = [value.autograd for value in values]
        self.sources = (
            inputs if len(call.sources) == len(inputs) else [inputs[i] for i in call.sources]
        )
        self.metas: list[Callable[[], AutogradMeta | None]] = [NoneType] * len(made)
        tensors = [
            value.snapshot() if value.borrowed is not None and is_kept else value.tensor
            for value, is_kept in zip(values, call.kept)
        ]
        self.saved: list[Any] = [
            tensor if is_kept else tensor and tensor.spec
            for tensor, is_kept in zip(tensors + made, call.kept)
        ]

    @property
    def results(self) -> list[AutogradMeta]:
        return [autograd for index in self.call.results if (autograd := self.metas[index]())]

    def tensor(self, index: int) -> Tensor | None:
        """An input or, past those, an output. A parameter may have been updated since."""
        saved = self.saved[index]
        if type(saved) is Spec:
            return tuple.__new__(Tensor, (None, saved, None))
        if saved and saved.cache is not None and index < len(self.inputs):
            owner = self.inputs[index].owner()
            if owner is None or owner.tensor is not saved:  # its cache is out of date
                return Tensor(saved.data, saved.spec, {})
        return saved

    def value(self, index: int) -> Eager:
        """The same, as a gradient rule takes it."""
        if (output := index - len(self.inputs)) < 0:
            return Eager(self.tensor(index), self.inputs[index])
        if (meta := self.metas[output]()) is None:
            meta = AutogradMeta(self, stop_gradient=output not in self.call.results)
            self.metas[output] = weakref.ref(meta)
        return Eager(self.tensor(index), meta)

    def release(self) -> None:
        self.inputs, self.saved, self.sources, self.metas = [], [], [], []


_calls = lru_cells(1024)


class EagerTracer:
    """Runs operators."""

    new_value: Callable[[Tensor | None], Eager] = Eager  # what stands for each new output

    def __init__(self, recording: bool = True) -> None:
        self.recording, self.optimize = recording, optimizing()
        self.run_on(CPUPlace())

    def run_on(self, place: Place) -> None:
        self.context, self.backend = Context(place=place), backend_for(place)

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        if isinstance(op, Composite):
            return op.expand(self, inputs, out)
        if op.extends:
            inputs = inputs | {slot: out.get(output, []) for slot, output in op.extends.items()}
        key: list[Any] = [type(op), self.backend, self.optimize]
        values: list[Eager] = []
        for slot, given in inputs.items():
            key += slot, len(given)
            values += given
        for slot, given in out.items():
            key += len(given), slot
        for attribute, member in op.__dict__.items():
            key += attribute, tuple(member) if isinstance(member, list) else member
        cell = Cell() if isinstance(op, Listed) else _calls(*key)  # its attribute is a whole table
        call = cell.value = cell.value or Call(op, inputs, out, self.backend, self.optimize)
        try:
            made = call.run(values, out, self.context)
        except Exception as error:
            if not is_to_be_explained(error, op):
                raise
            raise _explained(error, op, inputs) from None

        node = None
        for index in call.sources if self.recording else ():
            if not values[index].autograd.stop_gradient:
                node = TapeNode(op, call, values, made)
                break
        outputs: Slots = {}
        results: list[Eager]
        for slot, span in call.spans.items():
            results = outputs[slot] = []
            for index in range(span.start, span.stop):
                tensor: Any = made[index]
                if slot in out:
                    value = _emptied(out[slot][len(results)])
                    value.write(tensor)
                    is_on_tape = not (value.frozen or _is_stored(value))
                else:
                    is_stored = tensor and tensor.cache is not None
                    value = self.new_value(Tensor(*tensor[:2]) if is_stored else tensor)
                    is_on_tape = True
                results.append(value)
                if node and tensor and is_on_tape and tensor.spec.dtype.kind == "f":
                    meta = value.autograd
                    meta.node, meta.stop_gradient = node, index not in call.results
                    node.metas[index] = weakref.ref(meta)
        return outputs


def _spans(counts: dict[str, int]) -> dict[str, slice]:
    ends = itertools.accumulate(counts.values())
    return {slot: slice(end - count, end) for (slot, count), end in zip(counts.items(), ends)}


def _is_stored(value: Eager) -> bool:
    return value.tensor is not None and value.tensor.cache is not None


def _emptied(value: Eager) -> Eager:
    """A variable that is written again is another value on the tape, unless it is a parameter."""
    if not _is_stored(value):
        is_leaf = value.autograd.node is None and value.tensor and value.tensor.data is not None
        value.autograd = AutogradMeta(None, value.autograd.stop_gradient or not is_leaf, value)
    return value


def _explained(error: Exception, op: Op, inputs: Slots) -> EnforceNotMet:
    operands = [
        (slot, VarDesc(value.name, dtype=spec.dtype) if value.name and spec else None, spec)
        for slot, values in inputs.items()
        for value in values
        for spec in [value.tensor and value.tensor.spec]
    ]
    return explain(error, op.type, operands, calling_site())

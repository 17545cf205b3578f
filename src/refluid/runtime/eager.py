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
from refluid.runtime.interpreter import shape_only
from refluid.runtime.step import Step
from refluid.values import Array, CPUPlace, Place, Tensor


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
        self.kept_inputs = [slot in kept for slot in self.reads]
        self.kept_outputs = [slot in kept for slot in self.writes]

        wanted = (op.backward_for and op.wanted) or frozenset(map(argument_name, op.outputs))
        given = {slot: len(values) for slot, values in inputs.items()}
        self.step = Step(Op.replace(op, wanted=wanted), given, counts, backend, optimize)

    def run(self, values: list[Eager], out: Slots, context: Context) -> Values:
        op, backend = self.step.op, self.step.backend
        with backend.running(context.place):
            tensors = []
            for value in values:  # a variable moves to a device when it is first used there
                if value.tensor and type(value.tensor[0]) is not backend.array_type:
                    value.tensor = backend.adopt(value.tensor)
                tensors.append(value.tensor)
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
        into_stored = any(_is_stored(target) for targets in out.values() for target in targets)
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

    __slots__ = ("call", "inputs", "metas", "op", "outputs", "sources", "time")
    _clock = itertools.count()

    def __init__(self, op: Op, call: Call, values: list[Eager], made: Values) -> None:
        """A tensor whose data no gradient reads is saved without it."""
        self.op, self.call, self.time = op, call, next(self._clock)
        self.inputs: list[tuple[Tensor | None, AutogradMeta]] = []
        for is_kept, value in zip(call.kept_inputs, values):
            tensor = value.snapshot() if is_kept else shape_only(value.tensor)
            self.inputs.append((tensor, value.autograd))
        self.outputs = [t if kept else shape_only(t) for kept, t in zip(call.kept_outputs, made)]
        self.sources = [values[index].autograd for index in call.sources]
        self.metas: list[Callable[[], AutogradMeta | None]] = [NoneType] * len(made)

    @property
    def results(self) -> list[AutogradMeta]:
        return [autograd for index in self.call.results if (autograd := self.metas[index]())]

    def values(self) -> list[Eager]:
        """The inputs and then the outputs, as a gradient rule takes them."""
        values = [Eager(restored(tensor, meta), meta) for tensor, meta in self.inputs]
        for index, tensor in enumerate(self.outputs):
            if (meta := self.metas[index]()) is None:
                meta = AutogradMeta(self, stop_gradient=index not in self.call.results)
                self.metas[index] = weakref.ref(meta)
            values.append(Eager(tensor, meta))
        return values

    def release(self) -> None:
        self.inputs, self.outputs, self.sources, self.metas = [], [], [], []


_calls = lru_cells(1024)


class EagerTracer:
    """Runs operators. `new_value` makes the object that stands for each new output."""

    def __init__(self, new_value: Callable[[], Eager] = Eager, recording: bool = True) -> None:
        self.new_value, self.recording = new_value, recording
        self.optimize = optimizing()
        self.run_on(CPUPlace())

    def run_on(self, place: Place) -> None:
        self.context, self.backend = Context(place=place), backend_for(place)

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        if isinstance(op, Composite):
            return op.expand(self, inputs, out)
        if op.extends:
            inputs = inputs | {slot: out.get(output, []) for slot, output in op.extends.items()}
        call, values = self._call(op, inputs, out), [*itertools.chain(*inputs.values())]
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
            if node and tensor and tensor.spec.dtype.kind == "f" and not off_tape:
                value.autograd.node, value.autograd.stop_gradient = node, index not in call.results
                node.metas[index] = weakref.ref(value.autograd)
        return outputs

    def _call(self, op: Op, inputs: Slots, out: Slots) -> Call:
        key = type(op), self.backend, self.optimize, *inputs, *map(len, inputs.values())
        if out:
            key += *out, *map(len, out.values())
        for name, member in vars(op).items():
            key += name, tuple(member) if isinstance(member, list) else member
        cell = Cell() if isinstance(op, Listed) else _calls(key)  # its attribute is a whole table
        if cell.value is None:
            cell.value = Call(op, inputs, out, self.backend, self.optimize)
        return cell.value


def _spans(counts: dict[str, int]) -> dict[str, slice]:
    ends = itertools.accumulate(counts.values())
    return {slot: slice(end - count, end) for (slot, count), end in zip(counts.items(), ends)}


def _is_stored(value: Eager) -> bool:
    return value.tensor is not None and value.tensor.cache is not None


def restored(tensor: Tensor | None, meta: AutogradMeta) -> Tensor | None:
    """A saved input. If it is a parameter that was updated since, its cache is out of date."""
    if tensor and tensor.cache is not None:
        owner = meta.owner()
        if owner is None or owner.tensor is not tensor:
            return Tensor(tensor.data, tensor.spec, {})
    return tensor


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

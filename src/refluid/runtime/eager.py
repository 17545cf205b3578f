"""Imperative mode: each operator runs as it is applied, and is recorded for the backward walk."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from refluid.autodiff.rules import apply_vjp, slots_kept
from refluid.autodiff.walk import walk_backward
from refluid.backends import Backend, backend_for
from refluid.backends.caching import Cell, lru_cells
from refluid.compiler.pipeline import optimizing
from refluid.ir import EnforceNotMet, VarDesc, VarType, calling_site
from refluid.ops import GRAD, Context, Op, Value, add_values
from refluid.ops.definition import argument_name
from refluid.ops.inference import explain, is_to_be_explained
from refluid.ops.tensor.fill import Listed
from refluid.ops.tracing import Slots, process_tracer, tracing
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
        self.kept = slots_kept(kind) if self.sources else frozenset()

        wanted = (op.backward_for and op.wanted) or frozenset(map(argument_name, op.outputs))
        given = {slot: len(values) for slot, values in inputs.items()}
        self.step = Step(Op.replace(op, wanted=wanted), given, counts, backend, optimize)

    def run(self, values: list[Eager], out: Slots, context: Context) -> Values:
        op, backend = self.step.op, self.step.backend
        with backend.running(context.place):
            for value in values:  # a variable moves to a device when it is first used there
                if value.tensor and type(value.tensor[0]) is not backend.array_type:
                    value.tensor = backend.adopt(value.tensor)
            tensors = [value.tensor for value in values]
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

    _clock = itertools.count()

    def __init__(self, op: Op, call: Call, values: list[Eager], made: list[Tensor | None]) -> None:
        kept = call.kept
        self.op, self.call, self.time = op, call, next(self._clock)
        self.inputs = [
            (
                _saved(v.tensor, s in kept)
                if v.borrowed is None or s not in kept
                else v.snapshot(),
                v.autograd,
            )
            for s, v in zip(call.reads, values)
        ]
        self.outputs = [_saved(tensor, slot in kept) for slot, tensor in zip(call.writes, made)]
        self.sources = [values[index].autograd for index in call.sources]
        self.metas: list[Callable[[], AutogradMeta | None]] = [NoneType] * len(made)

    @property
    def results(self) -> list[AutogradMeta]:
        return [autograd for index in self.call.results if (autograd := self.metas[index]())]

    def values(self) -> tuple[Slots, Slots]:
        """The inputs and the outputs by slot, as a gradient rule takes them."""
        inputs, outputs = [_restored(*saved) for saved in self.inputs], []
        for index, tensor in enumerate(self.outputs):
            if (autograd := self.metas[index]()) is None:
                autograd = AutogradMeta(self, stop_gradient=index not in self.call.results)
                self.metas[index] = weakref.ref(autograd)
            outputs.append(Eager(tensor, autograd))
        return (
            {slot: inputs[span] for slot, span in self.call.input_spans.items()},
            {slot: outputs[span] for slot, span in self.call.spans.items()},
        )

    def release(self) -> None:
        self.inputs, self.outputs, self.sources, self.metas = [], [], [], []


_calls = lru_cells(1024)
_PARTS_HELD = 4


class EagerTracer:
    """Runs operators. `new_value` makes the object that stands for each new output."""

    def __init__(self, new_value: Callable[[], Eager] = Eager, recording: bool = True) -> None:
        self.new_value, self.recording = new_value, recording
        self.optimize = optimizing()
        self.run_on(CPUPlace())

    def run_on(self, place: Place) -> None:
        self.context, self.backend = Context(place=place), backend_for(place)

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

        node = None
        if self.recording and False in [values[i].autograd.stop_gradient for i in call.sources]:
            node = TapeNode(op, call, values, made)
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
        members = [tuple(v) if isinstance(v, list) else v for v in vars(op).values()]
        counts = *inputs, *map(len, inputs.values()), *out, *map(len, out.values())
        key = type(op), self.backend, self.optimize, *vars(op), *members, *counts
        cell = Cell() if isinstance(op, Listed) else _calls(key)  # its attribute is a whole table
        if cell.value is None:
            cell.value = Call(op, inputs, out, self.backend, self.optimize)
        return cell.value


def _spans(counts: dict[str, int]) -> dict[str, slice]:
    ends = itertools.accumulate(counts.values())
    return {slot: slice(end - count, end) for (slot, count), end in zip(counts.items(), ends)}


def _is_stored(value: Eager) -> bool:
    return value.tensor is not None and value.tensor.cache is not None


def _saved(tensor: Tensor | None, with_data: bool) -> Tensor | None:
    return tensor if with_data or tensor is None else Tensor(None, tensor.spec)


def _restored(tensor: Tensor | None, autograd: AutogradMeta) -> Eager:
    """A saved input. If it is a parameter that was updated since, its cache is out of date."""
    if tensor and tensor.cache is not None:
        owner = autograd.owner()
        if owner is None or owner.tensor is not tensor:
            tensor = Tensor(tensor.data, tensor.spec, {})
    return Eager(tensor, autograd)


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


def tape_of(metas: Iterable[AutogradMeta]) -> list[TapeNode]:
    """The recorded operators that some values came from, in the order in which they ran."""
    nodes: set[TapeNode] = set()
    waiting = list(metas)
    while waiting:
        autograd = waiting.pop()
        if autograd.node and autograd.node not in nodes and not autograd.stop_gradient:
            nodes.add(autograd.node)
            waiting += autograd.node.sources
    return sorted(nodes, key=lambda node: node.time)


class _SliceGradient(NamedTuple):
    """A gradient of `spec` that is zero outside `box`."""

    spec: Spec
    box: tuple[slice, ...]
    data: Array


class _Buffer(Eager):
    """A partial sum of gradients that nothing else reads, so it is added to in place."""

    tensor: Tensor


def _slice_gradient(node: TapeNode, gradient: Eager) -> _SliceGradient | None:
    """The gradient of a slice with constant bounds, if it is a dense one on the host."""
    op: Any = node.op
    (whole, _), *bounds = node.inputs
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
    return Eager(tensor, weight.autograd)


def tape_gradients(
    seeds: Sequence[tuple[Eager, Eager]],
    wanted: Iterable[AutogradMeta] | None = None,
    blocked: Iterable[AutogradMeta] = (),
    create_graph: bool = False,
    retain_graph: bool = False,
) -> dict[AutogradMeta, Eager]:
    """Differentiate along the tape, for the wanted marks or else all whose variable is alive."""
    tape = tape_of(value.autograd for value, _ in seeds)
    if any(not node.metas for node in tape):
        raise EnforceNotMet(
            "an earlier backward pass has freed this graph; compute the value again, "
            "or pass retain_graph=True the first time"
        )
    if wanted is None:
        metas = [*(value.autograd for value, _ in seeds), *(m for e in tape for m in e.sources)]
        wanted = [autograd for autograd in metas if autograd.owner() is not None]
    barred, tracer = set(blocked), EagerTracer(recording=create_graph)
    if isinstance(forward := process_tracer(), EagerTracer):
        tracer.context, tracer.backend = forward.context, forward.backend
    final = tracer.optimize and not create_graph

    def vjp(
        node: TapeNode, grad_outputs: dict[AutogradMeta, Any], needs_grad: set[AutogradMeta]
    ) -> Iterator[Any]:
        op = node.op
        is_slice = final and op.type in ("slice", "strided_slice")
        if is_slice and (sliced := _slice_gradient(node, *grad_outputs.values())):
            yield node.sources[0], sliced
            if not retain_graph:
                node.release()
            return
        inputs, outputs = node.values()
        given = {slot: [grad_outputs.get(v.autograd) for v in outputs[slot]] for slot in op.results}
        reads = node.call.reads
        slots = {reads[i]: None for i in node.call.sources if node.inputs[i][1] in needs_grad}
        if final and hasattr(op, "backward") and not op.backward_for:
            op = Op.replace(op, wanted=frozenset([argument_name(slot + GRAD) for slot in slots]))
        if not retain_graph:
            node.release()
        for slot, parts in apply_vjp(op, outputs | inputs, given, slots, final):
            for value, part in zip(inputs[slot], parts):
                if part is not None and value.autograd in needs_grad:
                    yield value.autograd, part

    with tracing(tracer):
        found: dict[AutogradMeta, Any] = walk_backward(
            tape,
            [(value.autograd, _seed(seed)) for value, seed in seeds],
            set(wanted),
            vjp,
            _total,
            lambda autograd: autograd.stop_gradient or autograd in barred,
            _accumulate,
        )
    return found

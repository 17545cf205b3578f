"""An operator together with a kernel for inputs of certain specs."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import itemgetter
from types import CodeType, MethodType
from typing import Any

import numpy as np

from refluid.backends.derived import derived_jointly
from refluid.backends.interface import Kernel
from refluid.ops import Context, Op
from refluid.ops.definition import CONTEXT, Argument, arguments, decode_argument
from refluid.runtime import profiling
from refluid.values import Spec, Tensor, dense

Values = list[Tensor | None]
Picker = Callable[[list[Any]], Sequence[Any]]


class Signature:
    """How many values each slot of an operator has. Values are passed as flat lists in this order.

    A function's arguments are picked from one pool, which lists the inputs' data, the inputs as
    tensors, the inputs' specs, the outputs' specs, None, and the context.
    """

    def __init__(self, op: type[Op], inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        self.op: Any = op
        self.inputs, self.outputs = _spans(inputs), _spans(outputs)
        self.input_count, self.output_count = sum(inputs.values()), sum(outputs.values())
        # Where each part of what a kernel returns goes. That of a `many` slot is a list.
        self.returned = [
            (self.outputs.get(name, range(0)), s.many) for name, s in op.outputs.items()
        ]
        self._pickers: dict[Any, Picker] = {}

    def flattened(self, returned: Any) -> list[Any]:
        """What `infer` or a kernel returned, with one item for each output."""
        flat: list[Any] = [None] * self.output_count
        parts = returned if type(returned) is tuple else (returned,)
        for (span, is_list), part in zip(self.returned, parts):
            if is_list:
                for index, each in zip(span, part or ()):
                    flat[index] = each
            elif span:
                flat[span.start] = part
        return flat

    def picker(self, function: Callable[..., Any], default_part: str = "data") -> Picker:
        """From the pool to the arguments that a bound method or a closure asks for."""
        source = function.__func__ if type(function) is MethodType else function.__code__
        if (picker := self._pickers.get(source)) is None:
            places = [self._locate(a, default_part) for a in _arguments_of(self.op, source)]
            picker = self._pickers[source] = _picking(places)
        return picker

    def constants_of(self, kernel: Kernel) -> list[int]:
        """The inputs whose values `prepare` takes."""
        asked = arguments(self.op, kernel.prepare)
        return [i for a in asked if a.part == "tensor" for i in self.inputs.get(a.slot, ())]

    def _locate(self, argument: Argument, default_part: str) -> int | slice:
        name, count = argument.slot, self.input_count
        nothing = 3 * count + self.output_count
        if name == CONTEXT:
            return nothing + 1
        if name in self.op.inputs:
            part = default_part if argument.part == "data" else argument.part
            start = count * ("data", "tensor", "spec").index(part)
            slot, span = self.op.inputs[name], self.inputs.get(name, range(0))
        else:
            start, slot, span = 3 * count, self.op.outputs[name], self.outputs.get(name, range(0))
        if slot.many:
            return slice(start + span.start, start + span.stop)
        return start + span.start if span else nothing


class Binding:
    """All that follows from the inputs' specs. It holds no value, so runs and threads share it."""

    def __init__(self, op: Op, signature: Signature) -> None:
        self.op, self.signature = op, signature
        self.key: Any = None  # what the step that made it compares
        self.kernel: Kernel | None = None
        self.refusals: list[str] = []  # of the kernels that were tried before this one
        self.constants: Sequence[int] = ()
        self.function: Any = None  # unless it depends on constants
        self.pick: Any = None
        self.densified: Sequence[int] = ()  # sparse inputs that are taken as dense
        self.runs_parts = False  # of a group that no kernel takes

    def infer(self, inputs: Sequence[Spec | None]) -> None:
        """Run the operator's shape rule."""
        signature, rule = self.signature, self.op.infer
        pool = [*inputs, *inputs, *inputs, *[None] * (signature.output_count + 1)]
        self.outputs = signature.flattened(rule(*signature.picker(rule, "spec")(pool)))
        self.specs = [*inputs, *self.outputs, None]
        self.known = all(spec is None or spec.known for spec in self.outputs)

    def choose(self, kernel: Kernel, tensors: Values) -> None:
        """Raises Unsupported if the kernel declines."""
        if constants := self.signature.constants_of(kernel):
            values: list[Any] = [tensors[index] for index in constants]
            function = derived_jointly(self, values, self._prepare, kernel, constants, values)
            self.constants, self.pick = constants, self.signature.picker(function)
        else:
            self.use(self._prepare(kernel, (), ()))
        self.kernel = kernel

    def use(self, function: Callable[..., Any]) -> None:
        self.function, self.pick = function, self.signature.picker(function)

    def prepared(self, *constants: Any) -> Callable[..., Any]:
        """The kernel's function for the constants as they now are."""
        given = self.kernel, self.constants, constants
        return derived_jointly(self, constants, self._prepare, *given)

    def call(self, tensors: Values, context: Context) -> Any:
        """What the kernel returns."""
        if self.densified:
            tensors = densify(tensors, self.densified)
        function = self.function or self.prepared(*[tensors[i] for i in self.constants])
        data = [tensor and tensor[0] for tensor in tensors]
        given = self.pick([*data, *tensors, *self.specs, context])
        if not profiling.observers:
            return function(*given)
        start, returned, end = time.perf_counter(), function(*given), time.perf_counter()
        for observer in profiling.observers:
            observer(self, returned, start, end)
        return returned

    def tensors(self, returned: Any) -> Values:
        """The outputs, from what the kernel returned."""
        is_single = self.known and type(returned) is np.ndarray and len(self.outputs) == 1
        if is_single and self.signature.returned[0][0] and self.outputs[0]:
            return [tuple.__new__(Tensor, (returned, self.outputs[0], None))]
        return [*map(_as_tensor, self.signature.flattened(returned), self.outputs)]

    def _prepare(self, kernel: Kernel, indices: Sequence[int], constants: Sequence[Any]) -> Any:
        tensors: list[Any] = [None] * self.signature.input_count
        for index, tensor in zip(indices, constants):
            tensors[index] = tensor
        prepare = MethodType(kernel.prepare, self.op)
        return prepare(*self.signature.picker(prepare, "spec")([*tensors, *tensors, *self.specs]))


def densify(tensors: Values, indices: Sequence[int]) -> Values:
    """The tensors, with those at these indices turned from sparse rows into dense arrays."""
    result: list[Any] = tensors.copy()
    for index in indices:
        rows, spec, _ = result[index]
        result[index] = Tensor(rows and rows.to_dense(), spec.replace())
    return result


def _as_tensor(value: Any, spec: Any) -> Tensor | None:
    if type(value) is Tensor:
        return value if value.spec else None
    if value is None or (value.ndim and spec.known):
        return spec and tuple.__new__(Tensor, (value, spec, None))
    return dense(np.atleast_1d(value), spec.lod)  # the shape depended on the data


def _spans(counts: Mapping[str, int]) -> dict[str, range]:
    ends = accumulate(counts.values())
    return {slot: range(end - count, end) for (slot, count), end in zip(counts.items(), ends)}


@lru_cache(4096)
def _arguments_of(op: Any, source: Any) -> Sequence[Argument]:
    """Those of a method, or of a closure by its code, since each `prepare` makes a new one."""
    if type(source) is not CodeType:
        return arguments(op, source)
    if source.co_flags & inspect.CO_VARARGS:
        return [Argument(slot, "data") for slot in op.inputs]
    return [decode_argument(op, name) for name in source.co_varnames[: source.co_argcount]]


def _picking(places: list[int | slice]) -> Picker:
    if len(places) > 1:
        return itemgetter(*places)
    if places and type(place := places[0]) is slice:
        return lambda pool: (pool[place],)
    first: Any = places[0] if places else 0
    return itemgetter(slice(first, first + len(places)))

"""One operator bound to numbered places in a frame.

A frame is a flat list. A value at place p has its data at p, its spec at p + 1 and its cache at
p + 2, so its buffer can be freed while its spec stays.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from refluid.ir import VarType, need
from refluid.ops import Context, Op
from refluid.ops.definition import Argument, arguments
from refluid.ops.inference import by_slot, infer
from refluid.ops.tuning import choose_kernel
from refluid.values import Spec, Tensor

Frame = list[Any]
Places = dict[str, list[int]]
Reader = Callable[[Frame], Any]

SPEC, WIDTH = 1, 3
_NOTHING, _CONTEXT, FIRST_PLACE = 0, WIDTH, WIDTH + 1
UNSET = (None, None, None)


def new_frame(size: int, context: Context) -> Frame:
    frame: Frame = [None] * size
    frame[_CONTEXT] = context
    return frame


def tensor_at(frame: Frame, place: int) -> Tensor | None:
    return Tensor(*frame[place : place + WIDTH]) if frame[place + SPEC] else None


class _Bound(NamedTuple):
    """All that follows from the inputs' specs alone."""

    key: Any
    specs: list[tuple[int, Spec | None]]  # of the outputs, by where they go
    kernel: Callable[..., Any]
    read_arguments: Reader
    exact_output: int  # the place of the one output, if `infer` knew all about it; else 0


class Step:
    """Checks and shape rules run only when the inputs' specs differ from the last call's."""

    __slots__ = ("_bound", "_read_key", "_readers", "frees", "inputs", "op", "optimize", "outputs")

    def __init__(
        self, op: Op, inputs: Places, outputs: Places, optimize: bool, frees: Sequence[int] = ()
    ) -> None:
        self.op, self.inputs, self.outputs = op, inputs, outputs
        self.optimize, self.frees = optimize, frees
        self._readers: dict[Callable[..., Any], Reader] = {}
        self._bound = _Bound(None, [], print, print, 0)
        read_specs = _gather([place + SPEC for places in inputs.values() for place in places])
        self._read_key = read_specs
        if any(op.inputs[slot].attribute for slot in inputs):
            self._read_key = lambda frame: (read_specs(frame), self._given_attributes(frame))

    def run(self, frame: Frame) -> None:
        key, bound = self._read_key(frame), self._bound
        if key != bound[0]:
            bound = self._bound = self._bind(key, frame)
        _, specs, kernel, read_arguments, exact_output = bound
        for place, spec in specs:
            frame[place] = spec
        returned = kernel(*read_arguments(frame))
        if exact_output and type(returned) is np.ndarray:
            frame[exact_output] = returned
        else:
            self._store(returned, frame)
        for place in self.frees:
            frame[place] = None

    def _bind(self, key: Any, frame: Frame) -> _Bound:
        op = self.op
        given = {slot: [frame[p + SPEC] for p in places] for slot, places in self.inputs.items()}
        if type(key) is tuple and len(key) == 2 and type(key[1]) is dict:
            op = op.but(**key[1])
        inferred = infer(op, given)
        specs = [
            (place + SPEC, spec)
            for slot, places in self.outputs.items()
            for place, spec in zip(places, inferred[slot])
        ]
        sparse = [
            place
            for slot, places in self.inputs.items()
            for place in places
            if frame[place + SPEC]
            and frame[place + SPEC].kind == VarType.SELECTED_ROWS
            and VarType.SELECTED_ROWS not in op.inputs[slot].kinds
        ]
        kernel = choose_kernel(op, given, self.optimize)
        if kernel not in self._readers:
            self._readers[kernel] = self._reader(arguments(type(op), kernel))
        reader = _densifying(self._readers[kernel], sparse) if sparse else self._readers[kernel]
        first = next(iter(self.outputs.values()), None)
        exact = first and specs and specs[0][0] == first[0] + SPEC and specs[0][1]
        place = first[0] if first and exact and exact.known else 0
        return _Bound(key, specs, MethodType(kernel, op), reader, place)

    def _given_attributes(self, frame: Frame) -> dict[str, Any]:
        """The attributes that input tensors stand for."""
        attrs = {}
        for name, slot in reversed(self.op.inputs.items()):
            parts = [frame[place] for place in self.inputs.get(name, ())]
            if slot.attribute and parts and all(part is not None for part in parts):
                numbers = [number for part in parts for number in part.ravel().tolist()]
                if isinstance(getattr(self.op, slot.attribute), list):
                    attrs[slot.attribute] = self.op.converters[slot.attribute](numbers)
                else:
                    need(len(numbers) == 1, f"{name} must hold one number, not {len(numbers)}")
                    attrs[slot.attribute] = numbers[0]
        return attrs

    def _reader(self, asked: Sequence[Argument]) -> Reader:
        """A function from a frame to a kernel's arguments."""
        parts = [self._locate(argument) for argument in asked]
        if all(isinstance(part, int) for part in parts):
            return _gather(parts)
        readers = [itemgetter(part) if isinstance(part, int) else part for part in parts]
        return lambda frame: [read(frame) for read in readers]

    def _locate(self, argument: Argument) -> Any:
        """Where in a frame an argument is, or a function that puts it together."""
        if not argument.slot:
            return _CONTEXT
        is_input = argument.slot in self.op.inputs
        places = (self.inputs if is_input else self.outputs).get(argument.slot, [])
        many = (self.op.inputs if is_input else self.op.outputs)[argument.slot].many
        if not many and not places:
            return _NOTHING
        if argument.part == "tensor":
            if many:
                return lambda frame: [tensor_at(frame, place) for place in places]
            return lambda frame: tensor_at(frame, places[0])
        lanes = [place + (SPEC if argument.part == "spec" else 0) for place in places]
        return (lambda frame: [frame[lane] for lane in lanes]) if many else lanes[0]

    def _store(self, returned: Any, frame: Frame) -> None:
        for slot, values in by_slot(self.op, returned).items():
            for place, value in zip(self.outputs.get(slot, ()), values):
                if type(value) is Tensor:
                    frame[place : place + WIDTH] = value
                    continue
                spec = frame[place + SPEC]
                if value is not None and not (value.ndim and spec.known):
                    # The shape depended on the data.
                    value = np.atleast_1d(value)
                    spec = Spec(value.shape, value.dtype, spec.lod)
                frame[place : place + WIDTH] = value, spec, None


def _gather(indices: Sequence[int]) -> Reader:
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def _densifying(read: Reader, places: list[int]) -> Reader:
    def read_dense(frame: Frame) -> Any:
        frame = frame.copy()
        for place in places:
            rows, spec = frame[place : place + 2]
            frame[place : place + 2] = rows and rows.to_dense(), spec.but()
        return read(frame)

    return read_dense

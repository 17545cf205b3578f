"""One operator bound to numbered places in a frame.

A frame is a flat list. A value at place p has its data at p, its spec at p + 1 and its cache at
p + 2, so its buffer can be freed while its spec stays.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from refluid.ir import VarType, need
from refluid.ops import Context, Op
from refluid.ops.definition import Argument, arguments
from refluid.ops.inference import check_inputs
from refluid.ops.tuning import Tuned, tuned_for
from refluid.runtime.reading import Location, Reader, reader
from refluid.values import Spec, Tensor, dense

Frame = list[Any]
Places = dict[str, list[int]]

SPEC, WIDTH = 1, 3
_NOTHING, _CONTEXT, FIRST_PLACE = 0, WIDTH, WIDTH + 1
UNSET = (None, None, None)
_BINDINGS_KEPT, _LONGEST_KEPT = 256, (512,)


def new_frame(size: int, context: Context) -> Frame:
    frame: Frame = [None] * size
    frame[_CONTEXT] = context
    return frame


def tensor_at(frame: Frame, place: int) -> Tensor | None:
    return frame[place + SPEC] and tuple.__new__(Tensor, frame[place : place + WIDTH])


def recur(specs: Iterable[Spec | None]) -> bool:
    """Dense shapes and lone sequences come again, unlike batches, so their bindings are kept."""
    for spec in specs:
        if spec and spec.lod and (spec.lod[-1].count > 1 or spec.shape[:1] > _LONGEST_KEPT):
            return False
    return True


class _Typed(NamedTuple):
    """What follows from the inputs' dtypes and kinds, which seldom change."""

    key: Any
    read_specs: Reader  # the arguments of `infer`
    kernels: list[tuple[Any, Any, Callable[..., Any], Reader]]  # `when`, kernel, and their readers


class Step:
    """Checks and shape rules run only when the inputs' specs are not among those seen lately."""

    def __init__(
        self, op: Op, inputs: Places, outputs: Places, optimize: bool, frees: Sequence[int] = ()
    ) -> None:
        self.op, self.inputs, self.outputs = op, inputs, outputs
        self.optimize, self.frees = optimize, frees
        self._read_specs = reader([place + SPEC for places in inputs.values() for place in places])
        self._read_key = self._read_specs
        self.reads_attributes = any(op.inputs[slot].attribute for slot in inputs if inputs[slot])
        if self.reads_attributes:
            self._read_key = lambda frame: (self._read_specs(frame), self._given_attributes(frame))
        # Each output's places, unless it has just one.
        self._targets: list[Any] = [
            (outputs.get(name, ()) if slot.many else next(iter(outputs.get(name, ())), 0))
            for name, slot in op.outputs.items()
        ]
        self._typed = _Typed(None, reader([]), [])
        self._bound: tuple[Any, ...] = (None,)
        self._earlier: dict[Any, tuple[Any, ...]] = {}

    def run(self, frame: Frame) -> Any:
        """Fill in the outputs. Returns what the kernel did."""
        key, bound = self._read_key(frame), self._bound
        if key != bound[0]:
            bound = self._bound = self._rebind(key, frame)
        _, op, specs, kernel, read_arguments, known_output, all_known = bound
        for place, spec in specs:
            frame[place + SPEC] = spec
        returned = kernel(op, *read_arguments(frame))
        if known_output and type(returned) is np.ndarray:
            frame[known_output] = returned
        else:
            for place, value in self._placed(returned):
                if all_known and type(value) is np.ndarray:
                    frame[place] = value
                else:
                    _store(value, place, frame)
        for place in self.frees:
            frame[place] = None
        return returned

    def binding(self, frame: Frame) -> tuple[Any, ...]:
        """What `run` would unpack for this frame."""
        return self._rebind(self._read_key(frame), frame)

    def _rebind(self, key: Any, frame: Frame) -> tuple[Any, ...]:
        if self.reads_attributes:
            return self._bind(key, frame)
        # Most specs come from the bindings of earlier steps, so they are the very same objects.
        if bound := self._earlier.get(identities := tuple(map(id, key))):
            return bound
        if not recur(key):
            return self._bind(key, frame)
        if (bound := self._earlier.get(tuple(key))) is None:
            if len(self._earlier) >= 2 * _BINDINGS_KEPT:
                self._earlier.clear()
            bound = self._earlier[tuple(key)] = self._earlier[identities] = self._bind(key, frame)
        return bound

    def _bind(self, key: Any, frame: Frame) -> tuple[Any, ...]:
        """Find the outputs' specs and choose a kernel."""
        op, given, typed = self.op, key, self._typed
        if self.reads_attributes:
            op, given = op.but(**key[1]), key[0]
        types = [spec and spec[1::2] for spec in given]
        if types != typed.key:
            typed = self._typed = self._check_types(types, frame)
        specs = self._placed(op.infer(*typed.read_specs(frame)))
        for when, read_specs, kernel, read_arguments in typed.kernels:  # noqa: B007
            if when is None or when(op, *read_specs(frame)):
                break
        place, spec = specs[0] if specs else (0, None)
        is_known = place == self._targets[0] and spec and spec.known if place else False
        all_known = is_known and all(spec and spec.known for _, spec in specs[1:])
        return key, op, specs, kernel, read_arguments, place if is_known else 0, all_known

    def _check_types(self, types: Any, frame: Frame) -> _Typed:
        op = self.op
        check_inputs(op, {s: [frame[p + SPEC] for p in self.inputs[s]] for s in self.inputs})
        sparse = [
            place
            for slot, places in self.inputs.items()
            for place in places
            if frame[place + SPEC]
            and frame[place + SPEC].kind == VarType.SELECTED_ROWS
            and VarType.SELECTED_ROWS not in op.inputs[slot].kinds
        ]

        def reader_for(method: Any, specs: bool = False) -> Reader:
            read = self._reader(arguments(type(op), method), specs)
            return _densifying(read, sparse, specs) if sparse else read

        tuned = self.tuned([each[0] for each in types if each]) if self.optimize else []
        kernels = [
            (t.when, t.when and reader_for(t.when, True), t.kernel, reader_for(t.kernel))
            for t in tuned
        ]
        specification = None, None, self.plain(), reader_for(type(op).run)
        return _Typed(types, reader_for(type(op).infer, True), [*kernels, specification])

    def tuned(self, dtypes: list[np.dtype]) -> list[Tuned]:
        """The kernels to try first. A step on a GPU has others."""
        return tuned_for(self.op, dtypes)

    def plain(self) -> Callable[..., Any]:
        """The kernel for whatever those do not cover."""
        return type(self.op).run

    def _placed(self, returned: Any) -> list[tuple[int, Any]]:
        """Pair what `infer` or a kernel returned with the outputs' places."""
        placed: list[tuple[int, Any]] = []
        for target, part in zip(self._targets, returned if type(returned) is tuple else [returned]):
            if type(target) is not int:
                placed += zip(target, part or ())
            elif target:
                placed.append((target, part))
        return placed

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

    def _reader(self, asked: Sequence[Argument], specs: bool) -> Reader:
        """A function from a frame to a method's arguments."""
        return reader([self._locate(a.slot, "spec" if specs else a.part) for a in asked])

    def _locate(self, name: str, part: str) -> Location:
        if not name:
            return _CONTEXT
        is_input = name in self.op.inputs
        places = (self.inputs if is_input else self.outputs).get(name, [])
        found: list[Location] = [
            slice(place, place + WIDTH) if part == "tensor" else place + SPEC * (part == "spec")
            for place in places
        ]
        if (self.op.inputs if is_input else self.op.outputs)[name].many:
            return found
        return found[0] if found else _NOTHING


def _store(value: Any, place: int, frame: Frame) -> None:
    if type(value) is Tensor:
        frame[place : place + WIDTH] = value
    elif value is None or (value.ndim and frame[place + SPEC].known):
        frame[place] = value
    else:  # the shape depended on the data
        frame[place : place + WIDTH] = dense(np.atleast_1d(value), frame[place + SPEC].lod)


def _densifying(read: Reader, places: list[int], specs_only: bool) -> Reader:
    def read_dense(frame: Frame) -> Any:
        frame = frame.copy()
        for place in places:
            rows, spec = frame[place : place + 2]
            frame[place : place + 2] = None if specs_only else rows and rows.to_dense(), spec.but()
        return read(frame)

    return read_dense

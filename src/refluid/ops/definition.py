"""The base class of every operator, and the registry that subclassing it fills."""

import builtins
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sized
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

import numpy as np

from refluid.ir import DtypeError, EnforceNotMet
from refluid.ops.attributes import (
    CONVERTERS,
    annotations_of,
    stored_form,
    unknown_type,
    untyped_members,
)
from refluid.ops.registry import BUILT_IN_TYPES, UNREGISTERED, register
from refluid.ops.slots import Slot, floats, tensors

GRAD = "@GRAD"
Function = TypeVar("Function", bound=Callable[..., Any])
_FREE_NAMES = "pointwise", "inner_nodes", "replace"  # for attributes too: see custom.py


class Op:
    """An operator. A subclass whose name starts in lower case is registered under that name.

    Annotated members are its attributes, required unless they have a default. Its methods ask
    for what they need by the names of their parameters, which are the slots' names in snake
    case, with `d_out` for `Out@GRAD`:

    - `infer` takes input Specs, checks them, and returns the outputs' Specs.
    - `run` takes input arrays and returns the outputs. `x_spec` asks for only the Spec of an
      input or output, `x_tensor` for the whole Tensor, and `ctx` for the run's Context.
    - `grad`, or one `grad_x` for each input, builds the inputs' gradients from other operators.
    - `backward` is a kernel like `run` that computes them directly.

    A user's class says `class relu(Op, replace=True)` to take a built-in's place, and
    `class bent(Op, pointwise=True)` to fuse. CONTRIBUTING.md has the details.
    """

    type: ClassVar[str]
    inputs: ClassVar[dict[str, Slot]] = {"X": floats}
    outputs: ClassVar[dict[str, Slot]] = {"Out": tensors}

    infer: ClassVar[Callable[..., Any]]
    run: ClassVar[Callable[..., Any]]

    differentiable = True
    linear: ClassVar[str] = ""  # "jointly" like a sum, or "separately" like a product
    views: ClassVar[bool] = False  # may return an input, or a view of one
    updates: ClassVar[dict[str, str]] = {}  # output -> the input that `run` overwrites to make it
    extends: ClassVar[dict[str, str]] = {}  # input -> the output whose earlier value it is
    effects: ClassVar[bool] = False  # does more than compute its outputs, so is never dropped
    random: ClassVar[bool] = False
    pointwise: ClassVar[bool] = False  # `run` is a formula of ufuncs and sums, so it can fuse
    backward_for: ClassVar["builtins.type[Op] | None"] = None  # set in a `<type>_backward`

    wanted: frozenset[str] = frozenset()  # in a kernel: the outputs that something reads
    deferred: frozenset[str] = frozenset()  # in `infer`: attributes known only at run time
    inner_nodes: Any = ()  # of a group that a pass made: the nodes that it stands for

    converters: ClassVar[dict[str, Callable[[Any], Any]]] = {}

    _built_in: ClassVar[bool] = True
    _asked_to_fuse: ClassVar[bool] = False
    _untyped: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls, replace: bool = False, pointwise: bool | None = None) -> None:
        cls._built_in = (cls.backward_for or cls).__module__.startswith("refluid.")
        if pointwise is not None:
            cls._asked_to_fuse = pointwise
        members = {
            name: annotation
            for name, annotation in annotations_of(cls).items()
            if not hasattr(Op, name)
            or (name in _FREE_NAMES and any(name in inspect.get_annotations(b) for b in _own(cls)))
        }
        cls.converters = {n: CONVERTERS[a] for n, a in members.items() if a in CONVERTERS}
        if not cls._built_in:
            others = {n: a for n, a in members.items() if n not in cls.converters}
            cls._untyped = untyped_members(cls, others)
        if cls.__name__[0].islower():
            cls.type = cls.__name__.rstrip("_")
            for name in cls._untyped:
                if not hasattr(cls, name):
                    raise TypeError(unknown_type(cls.type, name))
            register(cls, replace)
        elif not cls._built_in:
            UNREGISTERED[argument_name(cls.__name__)] = cls.__name__
        if cls._built_in and hasattr(cls, "type"):
            BUILT_IN_TYPES.add(cls.type)

    def __init__(self, attrs: Mapping[str, Any] | None = None) -> None:
        """Attributes that the operator does not declare are ignored: files carry many."""
        attrs = self.respell({**attrs} if attrs else {})
        for name in self._untyped:
            if name in attrs and not np.array_equal(attrs[name], getattr(self, name, ())):
                raise DtypeError(unknown_type(self.type, name))
        for name, convert in self.converters.items():
            if (value := attrs.get(name)) is not None:
                try:
                    setattr(self, name, convert(value))
                except (TypeError, ValueError):
                    raise DtypeError(f"{self.type}: {name} cannot be {value!r:.80}") from None
            elif not hasattr(self, name) or (
                name in _FREE_NAMES and not any(name in vars(base) for base in _own(type(self)))
            ):
                raise EnforceNotMet(f"{self.type}: the attribute {name} is not given")

    @classmethod
    def variant(cls, name: str, **members: Any) -> builtins.type[Self]:
        """Define one operator of a family. Members that are numbers become its attributes."""
        declared = {key: type(v) for key, v in members.items() if isinstance(v, int | float)}
        module = sys._getframe(1).f_globals.get("__name__", "__main__")
        return type(name, (cls,), {"__annotations__": declared, "__module__": module, **members})

    def upgrade_attrs(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """Translate the attribute spellings of other versions of Fluid."""
        return attrs

    def respell(self, attrs: dict[str, Any]) -> dict[str, Any]:
        """`upgrade_attrs` under its name in the first release. A subclass may override either."""
        return self.upgrade_attrs(attrs)

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        """How many values an output has. Operators with a `many` output override this."""
        return 1

    @property
    def attrs(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.converters}

    @property
    def stored_attrs(self) -> dict[str, Any]:
        """The attributes as a program holds them."""
        return {
            name: stored_form(convert(value) if isinstance(value, list) else value)
            for name, convert in self.converters.items()
            for value in [getattr(self, name)]
        }

    def replace(self, **members: Any) -> Self:
        """A copy with some members replaced."""
        return self.but(**members)

    def but(self, **members: Any) -> Self:
        """`replace` under its name in the first release, which a subclass may override."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **members)
        return copy

    @property
    def sources(self) -> list[str]:
        """The inputs that receive a gradient."""
        return [s for s, slot in self.inputs.items() if slot.differentiable and self.differentiable]

    @property
    def results(self) -> list[str]:
        """The outputs that pass a gradient back."""
        return [name for name, slot in self.outputs.items() if slot.differentiable]


def _own(op: type[Op]) -> list[type]:
    return [base for base in op.__mro__ if base is not Op]


def per_operator(function: Function) -> Function:
    """Remember what is worked out from an operator's class."""
    return cast(Function, cache(function))


@cache
def argument_name(slot: str) -> str:
    """`InitialState` is asked for as `initial_state`, and its gradient as `d_initial_state`."""
    if slot.endswith(GRAD):
        return "d_" + argument_name(slot.removesuffix(GRAD))
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|-", "_", slot)
    return words.lower()


class Argument(NamedTuple):
    """What one parameter of an operator's method asks for."""

    slot: str  # or CONTEXT
    part: str  # "data", "spec" or "tensor"
    has_default: bool = False


CONTEXT = ""


@per_operator
def _slots_by_argument(op: type[Op]) -> dict[str, str]:
    gradients = [slot + GRAD for slot in op.outputs]
    slots = {argument_name(slot): slot for slot in (*gradients, *op.outputs, *op.inputs)}
    slots |= {name.replace("ro_i", "roi"): slot for name, slot in slots.items()}  # ROIs is `rois`
    return slots | {"ctx": CONTEXT}


def decode_argument(op: type[Op], parameter: str, has_default: bool = False) -> Argument:
    """What a parameter of this name asks for."""
    slots, (name, _, part) = _slots_by_argument(op), parameter.rpartition("_")
    if parameter.rstrip("_") in slots:  # `in_`, for a keyword
        name, part = parameter.rstrip("_"), "data"
    elif name not in slots or part not in ("spec", "tensor"):
        raise TypeError(f"{op.type} has no slot for the parameter {parameter!r}")
    return Argument(slots[name], part, has_default)


@per_operator
def arguments(op: type[Op], method: Callable[..., Any]) -> tuple[Argument, ...]:
    """Decode the parameters of a method, after `self`. `*inputs` asks for every input slot."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return tuple(Argument(slot, "data") for slot in op.inputs)
    return tuple(decode_argument(op, p.name, p.default is not p.empty) for p in parameters)


@per_operator
def data_inputs(op: type[Op]) -> frozenset[str]:
    """The inputs whose buffers are alive when the operator runs: those that `run` reads."""
    read = {argument.slot for argument in arguments(op, op.run) if argument.part != "spec"}
    return frozenset(s for s, slot in op.inputs.items() if s in read or slot.attribute)

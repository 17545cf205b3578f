"""Building the static program of an imperative function."""

import ast
import inspect
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from refluid.fluid import unique_name
from refluid.fluid.data import declare_input
from refluid.fluid.dygraph.base import to_variable, using
from refluid.fluid.dygraph.dygraph_to_static.calls import converted
from refluid.fluid.dygraph.dygraph_to_static.rewriting import rewritten_tree
from refluid.fluid.dygraph.dygraph_to_static.stand_ins import (
    NUMBERS,
    as_tensor,
    dtype_of,
    leaves,
    mapped,
)
from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.dygraph.traced_layer import TracedLayer
from refluid.fluid.executor import Executor
from refluid.fluid.framework import (
    BlockTracer,
    Parameter,
    Program,
    VarBase,
    Variable,
    default_main_program,
    in_dygraph_mode,
    program_guard,
)
from refluid.fluid.initializer import NumpyArrayInitializer
from refluid.formats.folder import StrPath
from refluid.ir import VarType
from refluid.ops import Op, apply
from refluid.ops.tracing import Slots

Function = Callable[..., Any]
_inside = ContextVar("inside a declarative function", default=False)


@dataclass(frozen=True)
class _Input:
    """What is remembered of an argument that was a tensor."""

    shape: tuple[int, ...]
    dtype: Any
    lod_level: int


class _Capture(BlockTracer):
    """Builds a program, in which the variables of imperative mode that it meets are persistable."""

    lines_up_batches = False  # operators broadcast as in the imperative call, whatever is -1 here

    def __init__(self) -> None:
        self.captured: dict[int, tuple[VarBase, VarBase]] = {}  # each with its saved form

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        inputs = self.declared(inputs)
        for slot, values in inputs.items():
            if op.inputs[slot].attribute not in ("", "value"):  # Fluid reads sizes as int32 only
                inputs[slot] = [
                    x.astype("int32") if x.dtype == VarType.INT64 else x for x in values
                ]
        return super().trace(op, inputs, self.declared(out), name)

    def declared(self, nested: Any) -> Any:
        return mapped(lambda x: self._declare(x) if isinstance(x, VarBase) else x, nested)

    def _declare(self, value: VarBase) -> Variable:
        block = default_main_program().global_block()
        if id(value) not in self.captured:
            kept, name = value, unique_name.generate("captured")
            if not value.persistable:
                kept = VarBase(value.numpy(), persistable=True, name=name)
            self.captured[id(value)] = value, kept
            kind: Any = Parameter if isinstance(value, Parameter) else Variable
            declared = {"persistable": True, "stop_gradient": value.stop_gradient}
            kind(block, name=kept.name, shape=kept.shape, dtype=kept.dtype, **declared)
        return block.var(self.captured[id(value)][1].name)


class ConcreteProgram:
    """The programs of one call. `open_axes` says which sizes of an input may vary."""

    def __init__(self, function: Function, arguments: Any, open_axes: slice) -> None:
        self.main_program, self.startup_program, tracer = Program(), Program(), _Capture()
        self.main_program.random_seed = default_main_program().random_seed
        self.inputs: list[Variable] = []

        def feed(value: Any) -> Any:
            if not isinstance(value, _Input):
                return value
            axes = range(len(value.shape))[open_axes] if value.shape != (1,) else ()
            shape = [-1 if axis in axes else size for axis, size in enumerate(value.shape)]
            name = f"feed_{len(self.inputs)}"
            self.inputs.append(
                declare_input(name, shape, dtype=value.dtype, lod_level=value.lod_level)
            )
            return apply("assign", X=self.inputs[-1])  # saving drops what writes to an input

        with program_guard(self.main_program, self.startup_program), using(tracer):
            args, kwargs = mapped(feed, arguments)
            for owner in (getattr(function, "__self__", function), *args):
                if isinstance(owner, Layer):  # `append_op` finds variables by name alone
                    tracer.declared(owner.parameters())
            results = leaves(tracer.declared(converted(function)(*args, **kwargs)))
            self.outputs = [as_tensor(x) for x in results if isinstance(x, (Variable, *NUMBERS))]
        self.parameters = [kept for _, kept in tracer.captured.values()]

    @classmethod
    def most_general(cls, function: Function, arguments: Any) -> Self:
        """With every size but the last left open if the code allows, or else the first, or none."""
        for open_axes in (slice(-1), slice(1)):
            with suppress(Exception):
                return cls(function, arguments, open_axes)
        return cls(function, arguments, slice(0))


class ProgramTranslator:
    """There is one, which every call of this class gives."""

    _instance: ClassVar[Any] = None
    enable_declarative: bool
    _last_call: tuple[Function, Any] | None
    _programs: list[ConcreteProgram]

    def __new__(cls) -> Self:
        if cls._instance is None:
            cls._instance = super().__new__(cls)
            cls.reset()
        return cls._instance

    @classmethod
    def get_instance(cls) -> Self:
        """The translator."""
        return cls()

    @classmethod
    def reset(cls) -> None:
        """Forget all calls, and enable translation."""
        vars(cls()).update(enable_declarative=True, _last_call=None, _programs=[])

    def enable(self, enable_declarative: bool) -> None:
        """Switch translation on or off."""
        if not isinstance(enable_declarative, bool):
            raise TypeError(f"enable takes True or False, not {enable_declarative!r}")
        self.enable_declarative = enable_declarative

    def get_output(self, dygraph_func: Function, *args: Any, **kwargs: Any) -> Any:
        """Call a function on variables or arrays, and remember how for `save_inference_model`.

        It runs imperatively, which gives the results and gradients that its program would.
        """
        if not self.enable_declarative:
            return dygraph_func(*args, **kwargs)
        if not in_dygraph_mode():
            return converted(dygraph_func)(*args, **kwargs)
        args = tuple(map(_fed, args))
        kwargs = {name: _fed(value) for name, value in kwargs.items()}
        if _inside.get():
            return dygraph_func(*args, **kwargs)
        described = _described(args, kwargs)
        outer = _inside.set(True)
        try:
            outputs = dygraph_func(*args, **kwargs)
        finally:
            _inside.reset(outer)
        self._last_call = dygraph_func, described
        # What a program's run would return: only variables, and no list of one.
        outputs = mapped(_as_variable, outputs)
        return outputs[0] if type(outputs) in (list, tuple) and len(outputs) == 1 else outputs

    def get_func(self, dygraph_func: Function) -> Function:
        """The function rewritten so that, in static mode, it adds its operators to the program."""
        return converted(dygraph_func) if self.enable_declarative else dygraph_func

    def get_code(self, dygraph_func: Function) -> str:
        """The source of the rewritten function."""
        return ast.unparse(rewritten_tree(inspect.unwrap(dygraph_func).__code__))

    def get_program(self, dygraph_func: Function, *args: Any, **kwargs: Any) -> Any:
        """A call's main and startup programs, and its input and output variables."""
        if not self.enable_declarative:
            return dygraph_func(*args, **kwargs)
        self._last_call = dygraph_func, _described(args, kwargs)
        built = ConcreteProgram.most_general(*self._last_call)
        self._programs.append(built)
        block = built.startup_program.global_block()
        with program_guard(built.startup_program), using(BlockTracer()):
            for value in built.parameters:
                declared = {"name": value.name, "shape": value.shape, "dtype": value.dtype}
                initializer = NumpyArrayInitializer(value.numpy())
                block.create_var(**declared, persistable=True, initializer=initializer)
        return built.main_program, built.startup_program, built.inputs, built.outputs

    def get_program_cache(self) -> list[ConcreteProgram]:
        """What `get_program` has built."""
        return self._programs

    def save_inference_model(
        self, dirname: StrPath, feed: list[int] | None = None, fetch: list[int] | None = None
    ) -> None:
        """Save the last call's program, with the inputs and outputs at these positions, or all."""
        assert self._last_call, "there is nothing to save; call a declarative function first"
        built = ConcreteProgram.most_general(*self._last_call)
        names = ([variable.name for variable in side] for side in (built.inputs, built.outputs))
        traced = TracedLayer(built.main_program, built.parameters, *names)
        Executor().run(built.startup_program, scope=traced._scope)
        traced.save_inference_model(dirname, feed, fetch)


def _fed(argument: Any) -> Any:
    return to_variable(argument) if isinstance(argument, np.ndarray) else argument


def _as_variable(value: Any) -> Any:
    return to_variable(np.array([value], dtype_of(value))) if isinstance(value, NUMBERS) else value


def _described(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def describe(value: Any) -> Any:
        if isinstance(value, np.ndarray | Variable) and not isinstance(value, Parameter):
            return _Input(tuple(value.shape) or (1,), value.dtype, getattr(value, "lod_level", 0))
        return value

    return mapped(describe, [list(args), kwargs])

"""A static program made by watching a layer run once."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from refluid.fluid.dygraph.base import using
from refluid.fluid.dygraph.layers import Layer
from refluid.fluid.dygraph.tracer import Tracer
from refluid.fluid.executor import Executor, scope_guard
from refluid.fluid.framework import Program, VarBase, as_list, in_dygraph_mode
from refluid.fluid.io.inference_model import save_inference_model
from refluid.fluid.layers.utils import flatten
from refluid.formats.folder import StrPath
from refluid.ir import OpDesc, VarDesc, need
from refluid.ops import Op
from refluid.ops.tracing import Slots, process_tracer
from refluid.values import Scope


class TracedLayer:
    """A program with the parameters that it reads. It sees their later values too."""

    def __init__(
        self,
        program: Program,
        parameters: Sequence[VarBase],
        feed_names: Sequence[str],
        fetch_names: Sequence[str],
    ) -> None:
        self._program, self._params, self._scope = program, parameters, Scope()
        self._feed_names, self._fetch_names = list(feed_names), list(fetch_names)

    @property
    def program(self) -> Program:
        """The static program."""
        return self._program

    @staticmethod
    def trace(layer: Layer, inputs: Any) -> tuple[Any, "TracedLayer"]:
        """Call a layer, and return its outputs and the program of that call.

        Python's branches and loops are fixed as they went; `declarative` keeps them.
        """
        assert in_dygraph_mode(), "TracedLayer.trace works only inside fluid.dygraph.guard()"
        assert isinstance(layer, Layer), f"trace takes a Layer, not a {type(layer).__name__}"
        recorder = _Recorder()
        with using(recorder):
            outputs = layer(*as_list(inputs))
        return outputs, recorder.traced(_variables(inputs), _variables(outputs))

    def set_strategy(self, build_strategy: Any = None, exec_strategy: Any = None) -> None:
        """Has no effect."""

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Run the program on a list of variables or arrays, and return arrays."""
        assert isinstance(inputs, list | tuple) and len(inputs) == len(self._feed_names), (
            f"this traced layer takes a list of {len(self._feed_names)} inputs"
        )
        values = [x.value().get_tensor() if isinstance(x, VarBase) else x for x in inputs]
        feed = dict(zip(self._feed_names, values))
        scope = self._current_scope()
        outputs = Executor().run(self._program, feed, self._fetch_names, scope=scope)
        for parameter in self._written_parameters():
            parameter.write(scope.var(parameter.name).read())
        return outputs

    def _written_parameters(self) -> list[VarBase]:
        """Those that a run changes, as batch norm does its statistics. They are the layer's own."""
        ops = [op for block in self._program.ir.blocks for op in block.ops]
        written = {name for op in ops for names in op.outputs.values() for name in names}
        return [parameter for parameter in self._params if parameter.name in written]

    def _switch(self, is_test: bool = True) -> None:
        """Have dropout, batch norm and the like run as in testing, or as in training."""
        for block in self._program.blocks:
            for op in block.ops:
                if op.has_attr("is_test"):
                    op._set_attr("is_test", is_test)

    def save_inference_model(
        self,
        dirname: StrPath,
        feed: Sequence[int] | None = None,
        fetch: Sequence[int] | None = None,
    ) -> None:
        """Save a model with the inputs and outputs at these positions; by default, all."""
        feeds = [self._feed_names[index] for index in feed or ()] or self._feed_names
        fetches = [self._fetch_names[index] for index in fetch or ()] or self._fetch_names
        program = self._program.clone()  # saving adds operators
        targets = [program.global_block().var(name) for name in fetches]
        with scope_guard(self._current_scope()):
            save_inference_model(dirname, feeds, targets, None, program)

    def _current_scope(self) -> Scope:
        for parameter in self._params:
            self._scope.var(parameter.name).write(parameter.tensor)
        return self._scope


class _Recorder(Tracer):
    """Runs operators, and keeps each with its values."""

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(vars(process_tracer()))
        self._steps: list[tuple[Op, Slots, Slots]] = []

    def trace(self, op: Op, inputs: Slots, out: Slots, name: str | None) -> Slots:
        outputs = super().trace(op, inputs, out, name)
        initializes = not inputs and any(x.persistable for xs in out.values() for x in xs)
        if not initializes:
            self._steps.append((op, inputs, outputs))
        return outputs

    def traced(self, feeds: list[VarBase], fetches: list[VarBase]) -> TracedLayer:
        program, parameters = Program(), []
        block, names = program.ir.blocks[0], dict[int, str]()
        numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
        roles = {id(x): role for role, xs in (("fetch", fetches), ("feed", feeds)) for x in xs}
        need(
            len(set(map(id, feeds))) == len(feeds),
            "one variable is given as two inputs, which the program could not tell apart; "
            "pass a copy of it",
        )

        def name(value: VarBase, is_read: bool) -> str:
            if id(value) not in names:
                role = roles.get(id(value), "t")
                stored = role != "feed" and (is_read or value.persistable)
                is_free = role == "t" and value.name not in block.vars
                label = value.name if stored and (value.persistable or is_free) else None
                names[id(value)] = label = label or f"{role}_{next(numbers[role])}"
                block.vars[label] = _declaration(label, value, stored)
                if stored:  # what was made before the call is a constant
                    parameters.append(value if value.persistable else _renamed(value, label))
            return names[id(value)]

        def named(slots: Slots, is_read: bool) -> dict[str, list[str]]:
            return {slot: [name(x, is_read) for x in values] for slot, values in slots.items()}

        feed_names = [name(value, True) for value in feeds]
        for op, inputs, outputs in self._steps:
            slots = named(inputs, True), named(outputs, False)
            block.ops.append(OpDesc(op.type, *slots, op.stored_attrs | {"op_role": 0}))
        return TracedLayer(program, parameters, feed_names, [name(x, True) for x in fetches])


def _declaration(name: str, value: VarBase, persistable: bool) -> VarDesc:
    if value.tensor is None:
        return VarDesc(name)
    shape, dtype, lod, kind = value.tensor.spec
    return VarDesc(
        name, kind, shape=shape, dtype=dtype, lod_level=len(lod), persistable=persistable
    )


def _renamed(value: VarBase, name: str) -> VarBase:
    return VarBase(value.value().get_tensor(), persistable=True, name=name)


def _variables(nested: Any) -> list[VarBase]:
    return [each for each in flatten(nested) if isinstance(each, VarBase)]

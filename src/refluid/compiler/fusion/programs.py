"""The loops of a pointwise operator or group, for inputs of given shapes.

A trace serves every batch size. It is made with a prime in place of each distinct size, so every
size and stride in it is a product of primes, from which the real one follows.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from refluid.compiler.fusion.evaluation import POINTWISE_RULES, Values, evaluate, leaves
from refluid.compiler.fusion.groups import Group
from refluid.compiler.fusion.schedule import Loop, schedule
from refluid.compiler.fusion.statements import Buffer, Shape, Trace, View
from refluid.compiler.fusion.tensors import SymbolicTensor
from refluid.compiler.graph import Node, Symbol
from refluid.compiler.unsupported import Unsupported, require
from refluid.ir import VarType
from refluid.ops import Op
from refluid.ops.definition import argument_name, data_inputs
from refluid.values import Spec, Tensor

_PRIMES = 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53
Layout = tuple[tuple[tuple[Shape, np.dtype], ...], ...]  # of each value in each input slot


class LoopProgram(NamedTuple):
    """Its buffers are whole arrays: the inputs first, then those that the loops write."""

    loops: list[Loop]
    inputs: list[tuple[int, int]]  # of each input buffer: its slot's number, and its index there
    buffers: list[Buffer]
    operands: list[list[int]]  # of each loop, as indices into `buffers`
    results: list[list[tuple[int, Shape] | None]]  # by output slot: a buffer, seen in a shape

    @property
    def returns_an_input(self) -> bool:
        return any(r and r[0] < len(self.inputs) for slot in self.results for r in slot)


class Sizes(dict[int, int]):
    """From a number in a program to the real one."""

    def __init__(self, primes: dict[int, int]) -> None:
        super().__init__({0: 0, 1: 1} | {prime: size for size, prime in primes.items()})

    def __missing__(self, number: int) -> int:
        prime = next(prime for prime in _PRIMES if number % prime == 0)
        self[number] = size = self[prime] * self[number // prime]
        return size

    def of(self, numbers: Sequence[int]) -> Shape:
        return tuple([self[number] for number in numbers])


_programs: WeakKeyDictionary[Op, dict[Any, LoopProgram | str]] = WeakKeyDictionary()


def by_slot(op: Op, inputs: Sequence[Any]) -> list[list[Any]]:
    """The arguments that `*inputs` gets, each as a list."""
    return [
        given if slot.many else [] if given is None else [given]
        for slot, given in zip(op.inputs.values(), inputs)
    ]


def loop_program(
    op: Op, inputs: list[list[Spec | None]], dtype: np.dtype, boundaries: tuple[int, ...] = ()
) -> tuple[LoopProgram, Sizes]:
    """Raises Unsupported if the pointwise IR cannot say what the operator does to these."""
    primes = {1: 1}

    def abstract(spec: Spec | None) -> tuple[Shape, np.dtype]:
        require(spec and spec.kind == VarType.LOD_TENSOR, "an input is absent or not dense")
        assert spec is not None
        for size in spec.shape:
            if size not in primes:
                require(size > 0 and len(primes) <= len(_PRIMES), "an input is empty")
                primes[size] = _PRIMES[len(primes) - 1]
        return tuple([primes[size] for size in spec.shape]), spec.dtype

    layout = tuple([tuple(map(abstract, specs)) for specs in inputs])
    known, key = _programs.setdefault(op, {}), (layout, dtype, boundaries)
    if key not in known:
        try:
            known[key] = _trace(op, *key)
        except Unsupported as reason:
            known[key] = str(reason)
    if isinstance(program := known[key], str):
        raise Unsupported(program)
    return program, Sizes(primes)


def _trace(op: Op, layout: Layout, dtype: np.dtype, boundaries: Collection[int]) -> LoopProgram:
    nodes, symbols = _nodes_of(op, layout)
    trace, sources = Trace(dtype), {}
    values: Values = {}
    for number, (slot, given) in enumerate(zip(op.inputs, layout)):
        for index, (symbol, (shape, own_dtype)) in enumerate(zip(symbols[slot], given)):
            view = Buffer(shape, own_dtype).view() if slot in data_inputs(type(op)) else None
            if view:
                sources[view.buffer] = number, index
            tensor = SymbolicTensor(trace, shape, own_dtype, view=view)
            values[symbol] = Tensor(tensor, Spec(shape, own_dtype))
    for node in nodes:
        evaluate(node, values, POINTWISE_RULES)

    results = [
        [_result(values[s]) if argument_name(slot) in op.wanted else None for s in symbols[slot]]
        for slot in op.outputs
    ]
    wanted = [view.buffer for views in results for view in views if view]
    loops: list[Any] = schedule(trace, wanted, boundaries)
    used = dict.fromkeys([view.buffer for loop in loops for view in loop.operands] + wanted)
    buffers = sorted(used, key=lambda buffer: buffer not in sources)
    return LoopProgram(
        loops,
        [sources[buffer] for buffer in buffers if buffer in sources],
        buffers,
        [[buffers.index(view.buffer) for view in loop.operands] for loop in loops],
        [[v and (buffers.index(v.buffer), v.shape) for v in views] for views in results],
    )


def _nodes_of(op: Op, layout: Layout) -> tuple[list[Node], dict[str, list[Symbol]]]:
    if isinstance(op, Group):
        return [*leaves(op.inner_nodes)], op.symbols
    inputs = {slot: [Symbol() for _ in given] for slot, given in zip(op.inputs, layout)}
    outputs = {s: [Symbol() for _ in range(op.output_count(s, inputs))] for s in op.outputs}
    return [Node(op, inputs, outputs)], outputs | inputs


def _result(tensor: Tensor | None) -> View | None:
    if tensor is None or tensor.data is None:
        return None
    return tensor.data.view if tensor.data.view.is_contiguous() else tensor.data.stored()

"""Running a graph: each symbol has a slot in a list, and each node is an instruction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from refluid.backends import Backend
from refluid.compiler.graph import Node, Symbol
from refluid.ir import EnforceNotMet
from refluid.ops import Context
from refluid.ops.inference import explain, is_to_be_explained
from refluid.runtime.binding import Binding, Values
from refluid.runtime.step import Step
from refluid.values import Spec, Tensor


@dataclass(slots=True, eq=False)
class Instruction:
    node: Node
    step: Step
    inputs: list[int]
    outputs: list[int]
    frees: list[int]
    parts: list["Instruction"]  # of a group: they run if no kernel takes it whole


Recorder = Callable[[Instruction, Binding, Any], None]
"""Told of each instruction, with what its kernel returned."""


def assemble(
    nodes: Sequence[Node], slots: dict[Symbol, int], backend: Backend, optimize: bool
) -> list[Instruction]:
    """`slots` has the parameters' slots, and gains one for each symbol that is written."""
    instructions = []
    for node in nodes:
        inputs, outputs = (
            {slot: len(symbols) for slot, symbols in side.items()}
            for side in (node.inputs, node.outputs)
        )
        parts = assemble(node.parts, slots, backend, optimize)
        instructions.append(
            Instruction(
                node,
                Step(node.op, inputs, outputs, backend, optimize),
                [slots[symbol] for symbol in node.reads],
                [slots.setdefault(symbol, len(slots)) for symbol in node.writes],
                [slots[symbol] for symbol in node.frees],
                parts,
            )
        )
    return instructions


def interpret(
    instructions: list[Instruction],
    values: Values,
    context: Context,
    record: Recorder | None = None,
) -> None:
    """Fill in `values`, which starts with the parameters."""
    for instruction in instructions:
        results = execute(instruction, [values[i] for i in instruction.inputs], context, record)
        if results is None:
            interpret(instruction.parts, values, context, record)
            continue
        for slot, tensor in zip(instruction.outputs, results):
            values[slot] = tensor
        for slot in instruction.frees:
            values[slot] = shape_only(values[slot])
        results = tensor = None  # or they would keep buffers that have just been freed


def execute(
    instruction: Instruction, inputs: Values, context: Context, record: Recorder | None = None
) -> Values | None:
    """One instruction's outputs, or None for a group that has to run part by part."""
    try:
        if (binding := instruction.step.bind(inputs)).runs_parts:
            return None
        returned = binding.call(inputs, context)
    except Exception as error:
        if not is_to_be_explained(error, instruction.node.op):
            raise
        specs = [tensor and tensor.spec for tensor in inputs]
        raise explained(error, instruction.node, specs) from None
    if record:
        record(instruction, binding, returned)
    return binding.tensors(returned)


def shape_only(tensor: Tensor | None) -> Tensor | None:
    """The tensor without its buffer. Gradients often need no more than the spec."""
    return tensor and tuple.__new__(Tensor, (None, tensor[1], None))


def explained(error: Exception, node: Node, specs: Sequence[Spec | None]) -> EnforceNotMet:
    """The error, with the user's variables and the line that built the operator."""
    inputs = [(slot, symbol.var) for slot, symbols in node.inputs.items() for symbol in symbols]
    origin, name = node.origin, node.op.type
    if origin and origin.type != name:
        name = f"{name} (for {origin.type})"
    operands = [(slot, var, spec) for (slot, var), spec in zip(inputs, specs)]
    return explain(error, name, operands, origin.site if origin else "")

"""Turning one interpreted run into a straight line of kernel calls, for inputs of the same specs.

A value is *static* if the parameters' specs decide its spec. Its array is then a local variable
`v3`, and an instruction on such values is a bare call. Any other value is a Tensor `t3`, and an
instruction that reads one goes through the interpreter.
"""

from collections.abc import Callable, Sized
from typing import Any

from refluid.backends import Backend
from refluid.backends.derived import derived_jointly
from refluid.ir import VarType
from refluid.ops import Context
from refluid.ops.inference import is_to_be_explained
from refluid.runtime.binding import Binding, Values
from refluid.runtime.interpreter import Instruction, execute, explained, interpret, shape_only
from refluid.values import Spec, Tensor

Specialized = Callable[[Values, Context], Values]
_OUTLINE = """\
def specialized(parameters, context):
    try:
        {}
    except Exception as error:
        {}(error)
        raise"""
_FIRST_LINE = 5  # of the calls, in the function's text


class Specializer:
    """Its text holds only names that are made here, and none of the user's."""

    def __init__(self, parameters: Values, backend: Backend, is_read_only: bool) -> None:
        """If no parameter is overwritten, all that is prepared from them is checked at once."""
        self._backend, self._parameter_count = backend, len(parameters)
        self._stored = {
            slot for slot, t in enumerate(parameters) if is_read_only and t and t.cache is not None
        }
        self._hoisted: list[tuple[Binding, list[int]]] = []  # with the slots of its constants
        self._static: dict[int, Spec | None] = {
            slot: tensor.spec
            for slot, tensor in enumerate(parameters)
            if tensor and (type(tensor.data) is backend.array_type or _is_shape_only(tensor))
        }
        self._freed: set[int] = set()
        self._lines: list[str] = []
        self._calls: dict[int, tuple[Instruction, Binding]] = {}  # by line, to explain errors
        self._constants: dict[str, Any] = {"new": tuple.__new__, "Tensor": Tensor}

    def run(self, instructions: list[Instruction], values: Values, context: Context) -> None:
        """As `interpret`, and meanwhile write down each instruction."""
        for instruction in instructions:
            if self._is_static(instruction):  # so a group runs whole every time, or never
                interpret([instruction], values, context, self._write)
            else:
                interpret([instruction], values, context)
                self._write_interpreted(instruction)

    def finish(self, results: list[int]) -> Specialized:
        parameters = "".join(f"t{slot}, " for slot in range(self._parameter_count))
        calls = self._calls

        def explain(error: Any) -> None:
            line = error.__traceback__.tb_lineno
            if line in calls and is_to_be_explained(error, calls[line][0].node.op):
                raise explained(error, calls[line][0].node, calls[line][1].specs) from None

        body = [
            f"[{parameters}] = parameters",
            self._hoisted_line(),
            *self._lines,
            f"return [{', '.join(map(self._tensor, results))}]",
        ]
        source = _OUTLINE.format("\n        ".join(body), self._constant(explain))
        return self._backend.specialize(source, self._constants)

    def _is_static(self, instruction: Instruction) -> bool:
        step, static = instruction.step, self._static
        return not (step.reads_attributes or step.op.effects) and static.keys() >= {
            *instruction.inputs
        }

    def _write(self, instruction: Instruction, binding: Binding, returned: Any) -> None:
        """A bare call, if its inputs are static and it gave plain arrays of the inferred specs."""
        inputs, outputs = instruction.inputs, instruction.outputs
        arrays = binding.signature.flattened(returned)
        kind: Any = self._backend.array_type
        is_plain = all(a is None or (type(a) is kind and a.ndim) for a in arrays)
        if not (is_plain and binding.known and self._is_static(instruction)):
            return self._write_interpreted(instruction)

        function = self._function(binding, [inputs[index] for index in binding.constants])
        data, tensors = map(self._data, inputs), map(self._tensor, inputs)
        pool = [*data, *tensors, *map(self._constant, binding.specs), "context"]
        arguments = [a if type(a) is str else f"[{', '.join(a)}]" for a in binding.pick(pool)]
        self._calls[_FIRST_LINE + len(self._lines)] = instruction, binding
        targets = _targets(binding, returned, [f"v{slot}" for slot in outputs])
        self._lines.append(f"{targets} = {function}({', '.join(arguments)})")
        if "_" in targets:  # an output that the program gives no name
            self._lines.append("del _")
        self._static.update(zip(outputs, binding.outputs))
        self._freed.update(slot for slot, array in zip(outputs, arrays) if array is None)
        self._write_frees(instruction)

    def _function(self, binding: Binding, constants: list[int]) -> str:
        if binding.function:
            return self._constant(binding.function)
        if self._stored.issuperset(constants):
            self._hoisted.append((binding, constants))
            return f"prepared[{len(self._hoisted) - 1}]"
        return f"{self._constant(binding.prepared)}({', '.join(map(self._tensor, constants))})"

    def _hoisted_line(self) -> str:
        hoisted = self._hoisted
        if not (slots := sorted({slot for _, constants in hoisted for slot in constants})):
            return ""

        def prepare(parameters: Values) -> list[Callable[..., Any]]:
            return [b.prepared(*[parameters[slot] for slot in each]) for b, each in hoisted]

        get, make = self._constant(derived_jointly), self._constant(prepare)
        tensors = ", ".join(map(self._tensor, slots))
        return f"prepared = {get}({make}, [{tensors}], {make}, parameters)"

    def _write_interpreted(self, instruction: Instruction) -> None:
        run = self._constant(_execute_group if instruction.parts else execute)
        inputs = ", ".join(map(self._tensor, instruction.inputs))
        outputs = "".join(f"t{slot}, " for slot in instruction.outputs)
        self._lines.append(
            f"[{outputs}] = {run}({self._constant(instruction)}, [{inputs}], context)"
        )
        self._write_frees(instruction)

    def _write_frees(self, instruction: Instruction) -> None:
        for slot in instruction.frees:
            if slot not in self._static:
                self._lines.append(f"t{slot} = {self._constant(shape_only)}(t{slot})")
            elif slot not in self._freed:
                self._lines.append(f"del v{slot}")
                self._freed.add(slot)

    def _data(self, slot: int) -> str:
        if slot < self._parameter_count:
            return f"t{slot}[0]"
        return "None" if slot in self._freed else f"v{slot}"

    def _tensor(self, slot: int) -> str:
        if slot < self._parameter_count or slot not in self._static:
            return f"t{slot}"
        if (spec := self._static[slot]) is None:
            return "None"
        return f"new(Tensor, ({self._data(slot)}, {self._constant(spec)}, None))"

    def _constant(self, value: Any) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name


def _is_shape_only(tensor: Tensor) -> bool:
    return tensor.data is None and tensor.spec.kind == VarType.LOD_TENSOR


def _targets(binding: Binding, returned: Any, names: list[str]) -> str:
    """The left side of an assignment that takes apart what a kernel returned."""
    parts, targets = returned if type(returned) is tuple else (returned,), []
    for (span, is_list), part in zip(binding.signature.returned, parts):
        if is_list and part:
            targets.append(_unpacking([names[index] for index in span], part))
        else:
            targets.append(names[span.start] if span and not is_list else "_")
    return _unpacking(targets, parts) if parts is returned else targets[0]


def _unpacking(targets: list[str], values: Sized) -> str:
    return f"[{', '.join((targets + ['_'] * len(values))[: len(values)])}]"


def _execute_group(instruction: Instruction, inputs: Values, context: Context) -> Values:
    """`execute`, which here has to run the parts itself if no kernel takes the group."""
    if (results := execute(instruction, inputs, context)) is not None:
        return results
    values: Any = dict(zip(instruction.inputs, inputs))
    interpret(instruction.parts, values, context)
    return [values[slot] for slot in instruction.outputs]

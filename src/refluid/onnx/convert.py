"""From a saved model to an ONNX model, one node of the lowered graph at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from refluid.autodiff.dataflow import Dataflow, Symbol
from refluid.compiler.graph import UseDef
from refluid.compiler.graph import nodes as lowered
from refluid.compiler.graph.loops import loop
from refluid.compiler.lowering.blocks import lower
from refluid.compiler.passes.dead_code import drop_dead_code
from refluid.ir import EnforceNotMet, need
from refluid.onnx import exporters  # noqa: F401  (importing registers them)
from refluid.onnx.graph import OPSET, Graph, Term, concat, constant, declaration, scan
from refluid.onnx.lod import OpenLevel, Sequences, levels
from refluid.onnx.table import EXPORTERS, NotExportable, Regrouped
from refluid.ops import REGISTRY, Op, size
from refluid.ops.composite import Composite
from refluid.ops.custom import is_built_in
from refluid.ops.definition import argument_name, arguments
from refluid.ops.inference import infer
from refluid.runtime.model import SavedModel
from refluid.values import Spec

MAX_BYTES = 2**31 - 1  # of one protobuf message
_IR_VERSION = 8  # the one that came with the opset, so that old runtimes read the file
_LENGTHS = Spec((-1,), np.dtype("int64"))
_STRUCTURAL = {"feed", "fetch", "recurrent"}


def length_names(name: str, lod_level: int) -> list[str]:
    """Outermost first. `x.lengths` groups the rows of x, and `x.lengths.lengths` groups those."""
    return [name + ".lengths" * depth for depth in range(lod_level, 0, -1)]


def convert(model: SavedModel) -> ModelProto:
    """Raises NotExportable, with every operator that stands in the way."""
    taken = sum(tensor.data.nbytes for tensor in model.parameters.values())
    need(taken < MAX_BYTES, f"the parameters take {taken} bytes; an ONNX file holds {MAX_BYTES}")
    program, block = model.program, model.program.blocks[0]
    types = {op.type for each in program.blocks for op in each.ops}
    composites = {name for name, op in REGISTRY.items() if issubclass(op, Composite)}
    refused = dict.fromkeys(sorted(types - EXPORTERS.keys() - _STRUCTURAL - composites), "")
    if not types - _STRUCTURAL <= REGISTRY.keys():  # it cannot even be lowered
        raise _refusal(refused)

    flow = Dataflow(program, block)
    nodes = lower(flow, optimize=False)
    nodes.results = [flow.read(name) for name in model.fetches]
    drop_dead_code(nodes)
    for node in nodes.nodes:  # an output has an earlier value only if it is stored
        for slot in node.op.extends.keys() & node.inputs.keys():
            node.inputs[slot] = [s for s in node.inputs[slot] if s.name in model.parameters]
    names = model.feeds + model.fetches
    clashes = [name for name in names if f"{name}.lengths" in names and block.vars[name].lod_level]
    need(not clashes, f"the lengths of {clashes} need names that are taken; rename a variable")
    graph = Graph(reserved=names)
    with graph.current():
        fed = {name: _input(name, Spec.declared(block.vars[name])) for name in model.feeds}
        walk = _Walk(refused)
        for symbol in nodes.parameters:
            if symbol.name in fed:
                walk.terms[symbol] = fed[symbol.name]
            else:
                need(symbol.name in model.parameters, f"nothing gives {symbol.name!r} a value")
                walk.terms[symbol] = constant(model.parameters[symbol.name].data, name=symbol.name)
        walk.through(nodes)
        if refused:
            raise _refusal(refused)
        inputs = dict(part for name, term in fed.items() for part in _parts(name, term))
        outputs: dict[str, Term] = {}
        for name, symbol in zip(model.fetches, nodes.results):
            is_rewritten = name in fed and walk.terms[symbol] is not fed[name]
            outputs.update(_parts(name + ".out" * is_rewritten, walk.terms[symbol]))
    return helper.make_model(
        graph.finish([declaration(name, term.spec) for name, term in inputs.items()], outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="refluid",
    )


def _refusal(refused: dict[str, str]) -> NotExportable:
    names = ", ".join(map(repr, refused))
    reasons = [f"\n  {name}: {reason}" for name, reason in refused.items() if reason]
    return NotExportable(
        f"these operators cannot be exported to ONNX: {names}{''.join(reasons[:8])}\n"
        "Save the model with targets that come before them, or run it with refluid.load."
    )


def _input(name: str, spec: Spec) -> Term:
    need(spec.shape, f"the input {name!r} is declared without a shape")
    lengths = [Term(each, _LENGTHS) for each in length_names(name, len(spec.lod))]
    lod = tuple(OpenLevel(Sequences(each)) for each in lengths)
    return Term(name, spec.replace([-1, *spec.shape[1:]] if lod else None, lod=lod))


def _parts(name: str, term: Term) -> Iterator[tuple[str, Term]]:
    """A variable's rows, then its lengths, by their names in the file."""
    yield name, term
    for each, level in zip(length_names(name, len(term.spec.lod)), levels(term)):
        yield each, level.lengths.known_as(_LENGTHS)


class _Walk:
    """Finds the term of each symbol. What depends on a refused operator has none."""

    def __init__(self, refused: dict[str, str]) -> None:
        self.terms: dict[Symbol, Term] = {}
        self.refused = refused

    def through(self, graph: lowered.Graph) -> None:
        uses = UseDef(graph)
        for node in graph.nodes:
            assert node.origin
            if node.origin.type in self.refused or not all(s in self.terms for s in node.reads):
                continue
            inputs = {slot: [self.terms[s] for s in given] for slot, given in node.inputs.items()}
            wanted = [slot for slot, given in node.outputs.items() if uses.readers(*given)]
            try:
                if node.origin.type == "recurrent":
                    outputs = self._recurrent(node.op, inputs)
                else:
                    outputs = _export(node.op, inputs, wanted)
            except NotExportable:  # from a loop's body, whose obstacles are on record
                continue
            except EnforceNotMet as error:
                self.refused[node.origin.type] = str(error)
            else:
                for slot, terms in outputs.items():
                    self.terms.update(zip(node.outputs[slot], terms))

    def _recurrent(self, op: Op, inputs: dict[str, list[Term]]) -> dict[str, list[Term]]:
        """It is lowered to a loop, between nodes that turn tensors into arrays of steps and back.

        Here an array stays the tensor that it came from, so those have nothing to do.
        """
        if not isinstance(op, loop):
            return {"Out": inputs["X"][:1]}
        body, scanned = op.body, inputs["Scanned"] or inputs["Steps"]
        self.terms.update(zip(body.captured, inputs["Captured"]))

        def step(states: list[Term], entries: list[Term]) -> tuple[list[Term], list[Term]]:
            self.terms.update(zip(body.carried, states))
            for symbol, entry, whole in zip(body.scanned, entries, scanned):
                entry = entry if whole.ndim > 1 else entry.reshape(1)
                self.terms[symbol] = entry.known_as(Spec(whole.shape[1:] or (1,), whole.dtype))
            self.through(body.graph)
            if not all(symbol in self.terms for symbol in body.graph.results):
                raise _refusal(self.refused)
            following, stacked, _ = body.split([self.terms[s] for s in body.graph.results])
            return following, stacked

        finals, stacked = scan(step, inputs["Carried"], scanned, op.reverse)
        steps = [self.terms[symbol] for symbol in body.results[1]]
        return {
            "Final": [
                final.known_as(first.spec) for final, first in zip(finals, inputs["Carried"])
            ],
            "Stacked": [
                whole.known_as(Spec((scanned[0].shape[0], *each.shape), each.dtype))
                for whole, each in zip(stacked, steps)
            ],
        }


def _export(op: Op, inputs: dict[str, list[Term]], wanted: list[str]) -> dict[str, list[Term]]:
    need(op.type in EXPORTERS or is_built_in(op), "a custom operator has replaced it")
    need(op.type in EXPORTERS, f"its part {op.type} has no exporter")
    function, may_be_computed = EXPORTERS[op.type]
    op, computed = _with_given_attributes(op, inputs)
    for name in computed:
        need(name in may_be_computed, f"its {name} must be a constant, but is computed")
    specs: dict[str, Any] = infer(op, {s: [t.spec for t in given] for s, given in inputs.items()})

    def argument(slot: str) -> Any:
        values = inputs.get(slot, []) if slot in op.inputs else specs[slot]
        return values if (op.outputs | op.inputs)[slot].many else next(iter(values), None)

    returned = function(
        op.replace(**computed, wanted=frozenset(map(argument_name, wanted))),
        *[argument(asked.slot) for asked in arguments(type(op), function)],
    )
    if not isinstance(returned, dict):
        main = [name for name, slot in op.outputs.items() if not slot.scratch]
        returned = dict(zip(main, returned if isinstance(returned, tuple) else [returned]))
    for slot in wanted:
        need(returned.get(slot), f"its output {slot} is used, but cannot be exported")
    return {slot: list(map(_described, _stacked(returned[slot]), specs[slot])) for slot in wanted}


def _stacked(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list) else [value]


def _described(value: Term | Regrouped, spec: Spec) -> Term:
    if isinstance(value, Regrouped):
        return value.rows.known_as(spec.replace(lod=tuple(map(OpenLevel, value.levels))))
    need(all(isinstance(level, OpenLevel) for level in spec.lod), "its LoD cannot be followed")
    return value.known_as(spec)


def _with_given_attributes(op: Op, inputs: dict[str, list[Term]]) -> tuple[Op, dict[str, Term]]:
    """Inputs that stand for attributes: constants are set in the operator, the rest returned."""
    given = {
        slot.attribute: parts
        for name, slot in reversed(op.inputs.items())
        if slot.attribute and (parts := inputs.get(name))
    }
    computed = {}
    for name, parts in given.items():
        numbers = [number for part in parts for number in _numbers(part)]
        if any(part.constant is None for part in parts):
            computed[name] = concat([part.cast(parts[0].dtype).reshape(-1) for part in parts])
        if isinstance(getattr(op, name), list):
            op = op.replace(**{name: op.converters[name](numbers or getattr(op, name))})
        elif name not in computed:
            op = op.replace(**{name: numbers[0]})
    return op.replace(deferred=frozenset(computed)), computed


def _numbers(part: Term) -> list[Any]:
    """With -1 for each that is computed, as shape rules expect."""
    return [-1] * size(part.shape) if part.constant is None else part.constant.ravel().tolist()

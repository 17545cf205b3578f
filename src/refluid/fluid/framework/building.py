"""Checking an operator as it enters a block, and declaring its outputs."""

import itertools
from typing import Any

import numpy as np

from refluid.autodiff.dataflow import primal_name
from refluid.ir import (
    BlockDesc,
    BlockRef,
    BlockRefs,
    Bools,
    EnforceNotMet,
    Floats,
    Long,
    Longs,
    OpDesc,
    ProgramDesc,
    Strings,
    dtype_code,
)
from refluid.ops import Op
from refluid.ops.declarations import infer_declared
from refluid.ops.inference import explain
from refluid.values import Spec

_STORED = (bool, int, float, str, Long, Longs, BlockRef, BlockRefs, Floats, Strings, Bools)
_LISTS = {bool: Bools, float: Floats, str: Strings, BlockRef: BlockRefs, Long: Longs}


def attribute_value(value: Any) -> Any:
    """What a program holds for an attribute that no operator's declaration gives a type."""
    if type(value) in _STORED:
        return value
    if isinstance(getattr(value, "ir", None), BlockDesc):
        return BlockRef(value.ir.idx)
    if isinstance(value, list | tuple | np.ndarray):
        items = list(map(attribute_value, value))
        kinds = set(map(type, items))
        return next((_LISTS[kind](items) for kind in _LISTS if kind in kinds), items)
    if isinstance(value, np.dtype):
        return int(dtype_code(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, int):
        return int(value)
    raise TypeError(f"an attribute is a number, string, block or list, not {value!r:.60}")


def _placeholders(op: Op, specs: dict[str, list[Any]]) -> dict[str, list[int]]:
    """For each list attribute that was left empty, a -1 for every number that tensors will give."""
    return {
        slot.attribute: [-1] * (len(given) if slot.many else max(given[0].shape, default=0))
        for name, slot in reversed(op.inputs.items())
        if slot.attribute and (given := specs[name]) and getattr(op, slot.attribute) == []
    }


def declare_gradients(program: ProgramDesc, block: BlockDesc, desc: OpDesc) -> None:
    """Declare each output of a gradient operator like the variable whose gradient it is."""
    for name in desc.output_names:
        var, like = program.find_var(block, name), program.find_var(block, primal_name(name))
        if var and like:
            var.shape, var.dtype, var.lod_level = like.shape, like.dtype, like.lod_level
    program.revision += 1


def infer_outputs(program: ProgramDesc, block: BlockDesc, desc: OpDesc, op: Op) -> None:
    """Run an operator's checks on its inputs' declarations, and update its outputs'."""
    names = desc.inputs | {slot: desc.outputs.get(out, []) for slot, out in op.extends.items()}
    inputs = {
        slot: [program.find_var(block, name) for name in names.get(slot, ())] for slot in op.inputs
    }
    specs = {s: [Spec.declared(var) if var else None for var in inputs[s]] for s in inputs}
    deferred = frozenset(op.inputs[slot].attribute for slot in inputs if inputs[slot]) - {""}
    try:
        for slot, given in inputs.items():
            if None in given and not op.inputs[slot].may_be_unset:
                missing = names[slot][given.index(None)]
                raise EnforceNotMet(f"{slot} = {missing!r} is not a variable of this program")
        inferred = infer_declared(
            Op.replace(op, deferred=deferred, **_placeholders(op, specs)), inputs, program
        )
    except (EnforceNotMet, IndexError, ValueError) as error:
        operands = [(s, var, Spec.declared(var)) for s in inputs for var in inputs[s] if var]
        shapeless = [spec for _, _, spec in operands if not spec.shape]
        if not shapeless or isinstance(error, TypeError) or len(operands) < len(desc.input_names):
            raise explain(error, desc.type, operands, desc.site) from None
        # With an input of unknown shape, the checks must wait for the run.
        inferred = {slot: [] for slot in op.outputs}

    for slot, declared in op.outputs.items():
        given_names = desc.outputs.get(slot, [])
        if len(given_names) > 1 and not declared.many:
            raise EnforceNotMet(f"{desc.type}: {slot} takes one variable, not {len(given_names)}")
        for name, spec in zip(given_names, itertools.cycle(inferred[slot])):
            var = program.find_var(block, name)
            if var is None:
                raise EnforceNotMet(f"{desc.type}: {slot} = {name!r} is not in this program")
            if spec is not None:
                var.shape = tuple(map(int, spec.shape)) or var.shape
                var.dtype, var.lod_level, var.kind = spec.dtype, len(spec.lod), spec.kind
    program.revision += 1

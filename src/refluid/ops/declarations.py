"""Inference at build time, when a declaration may differ from what will be fed.

`layers.data` declares float32 by default, and nothing checks a feed against it. Fluid looks at most
dtypes, and at the sizes of labels, only when it runs, so programs declare those carelessly.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from refluid.ir import EnforceNotMet, ProgramDesc, VarDesc, VarType
from refluid.ops.definition import Op
from refluid.ops.inference import Specs, infer
from refluid.ops.slots import Slot
from refluid.values import Spec

Inputs = Mapping[str, Sequence[VarDesc | None]]


def infer_declared(op: Op, inputs: Inputs, program: ProgramDesc) -> dict[str, list[Spec | None]]:
    """The outputs' specs. An error that another feed could cure is left for the run to raise."""
    specs = {
        slot: [Spec.declared(var) if var else None for var in given]
        for slot, given in inputs.items()
    }
    try:
        return infer(op, specs)
    except EnforceNotMet:
        for assumed in _possible_specs(op, inputs, _unchecked_names(program)):
            try:
                return infer(op, assumed)
            except EnforceNotMet:
                continue
        raise


def _unchecked_names(program: ProgramDesc) -> set[str]:
    """The inputs that take any feed, what `py_func` returns, and all computed from those."""
    ops = [op for block in program.blocks for op in block.ops]
    names = {
        var.name
        for block in program.blocks
        for var in block.vars.values()
        if not (var.persistable or var.need_check_feed)
    }.difference(name for op in ops if op.type != "py_func" for name in op.output_names)
    for op in ops:
        if not names.isdisjoint(op.input_names):
            names.update(op.output_names)
    return names


def _possible_specs(op: Op, inputs: Inputs, unchecked: set[str]) -> Iterator[Specs]:
    """What the unchecked inputs may turn out to be, from the nearest to their declarations on."""
    operands = [var for given in inputs.values() for var in given if var]
    dtypes = list(dict.fromkeys(var.dtype for var in operands))
    if np.dtype("int16") in dtypes:  # no layer of Fluid's takes it
        return

    def assume(var: VarDesc, slot: Slot, dtype: np.dtype | None, any_size: bool) -> Spec:
        spec, is_first = Spec.declared(var), var is operands[0]
        if var.name not in unchecked or var.persistable or var.kind != VarType.LOD_TENSOR:
            return spec
        if "f" not in slot.dtypes:
            if var.dtype.kind == "f":
                spec = spec.replace(dtype="int64" if "i" in slot.dtypes else "bool")
        # Fluid's layers do check their first input at once, but not against the others.
        elif not is_first or (var.dtype.kind in slot.dtypes and dtype and dtype in dtypes):
            spec = spec.replace(dtype=dtype)
        if any_size and not (is_first or slot.differentiable) and -1 in var.shape:
            spec = spec.replace([-1] * spec.ndim)
        return spec

    for any_size, dtype in product((False, True), (None, *dtypes, np.dtype("int64"))):
        yield {
            name: [assume(var, op.inputs[name], dtype, any_size) if var else None for var in given]
            for name, given in inputs.items()
        }

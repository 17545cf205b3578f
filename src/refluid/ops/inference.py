"""Checking an operator's inputs and finding its outputs' specs, at build time and at run time."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from refluid.ir import DtypeError, EnforceNotMet, VarDesc, VarType
from refluid.ops.definition import Op, arguments
from refluid.ops.slots import Slot
from refluid.values import Spec

Specs = Mapping[str, Sequence[Spec | None]]
_DTYPE_WORDS = {"b": "booleans", "i": "integers", "f": "floats"}


def infer(op: Op, inputs: Specs) -> dict[str, list[Spec | None]]:
    """The specs of every output, by slot."""
    checked = check_inputs(op, inputs)
    rule = type(op).infer
    returned = rule(op, *[checked[argument.slot] for argument in arguments(type(op), rule)])
    return by_slot(op, returned)


def by_slot(op: Op, returned: Any) -> dict[str, list[Any]]:
    """What `infer` or a kernel returned, as a list for each output."""
    parts = returned if type(returned) is tuple else (returned,)
    return {
        name: list(part or ()) if slot.many else [part]
        for (name, slot), part in zip_longest(op.outputs.items(), parts[: len(op.outputs)])
    }


def check_inputs(op: Op, inputs: Specs) -> dict[str, Any]:
    """Refuse inputs that their slots do not admit. Returns them as `infer` takes them."""
    return {name: _checked(name, slot, inputs.get(name, ())) for name, slot in op.inputs.items()}


def _checked(name: str, slot: Slot, specs: Sequence[Spec | None]) -> Any:
    if not specs and not slot.optional:
        raise EnforceNotMet(f"the input {name} is not given")
    if slot.many:
        return [_checked_spec(name, slot, spec) for spec in specs]
    if len(specs) > 1:
        raise EnforceNotMet(f"{name} takes one variable, not {len(specs)}")
    return _checked_spec(name, slot, specs[0]) if specs else None


def _checked_spec(name: str, slot: Slot, spec: Spec | None) -> Spec | None:
    if spec is None:
        if slot.may_be_unset:
            return None
        raise EnforceNotMet(f"{name} has no value")
    if spec.kind not in slot.kinds:
        if spec.kind != VarType.SELECTED_ROWS or VarType.LOD_TENSOR not in slot.kinds:
            kinds = " or ".join(sorted(kind.name for kind in slot.kinds))
            raise DtypeError(f"{name} must be a {kinds}, not a {spec.kind.name}")
        spec = spec.replace()
    if spec.dtype.kind not in slot.dtypes:
        words = " or ".join(_DTYPE_WORDS[kind] for kind in slot.dtypes if kind in _DTYPE_WORDS)
        raise DtypeError(f"{name} must hold {words}, not {spec.dtype}")
    return spec


def is_to_be_explained(error: Exception, op: Op) -> bool:
    """An error from inside a loop has been already, and one from a user's own code stays as is."""
    if isinstance(error, EnforceNotMet):
        return not error.explained
    kinds = ValueError, IndexError, ArithmeticError, MemoryError
    return not op.effects and isinstance(error, kinds)


def explain(
    error: Exception,
    op_type: str,
    inputs: Iterable[tuple[str, VarDesc | None, Spec | None]],
    site: str,
) -> EnforceNotMet:
    """An operator's error, with the user's variables and the line that built it."""
    lines = [_describe(*operand) for operand in inputs]
    if len(lines) > 6:
        lines = sorted(lines, key=lambda line: "no value" not in line)[:6]
    cause = str(error) if isinstance(error, EnforceNotMet) else f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError):
        cause = f"out of memory ({error}); check its sizes, or use a smaller batch"
    text = "\n  ".join([f"{op_type}: {cause}", *lines, *([f"built at {site}"] if site else [])])
    kind = type(error) if isinstance(error, EnforceNotMet) else EnforceNotMet
    explained = kind(text)
    explained.explained = True
    return explained


def _describe(slot: str, var: VarDesc | None, spec: Spec | None) -> str:
    if var is None:
        return f"{slot} = {spec}" if spec else f"{slot} has no value: it is not in this program"
    if spec is None:
        remedy = "run the startup program, or load it" if var.persistable else "feed it"
        return f"{slot} = {var.name!r} has no value: {remedy}"
    remark = ""
    if spec.kind == VarType.LOD_TENSOR and spec.dtype != var.dtype:
        remark = f"  (declared as {var.dtype})"
    elif spec.kind == VarType.LOD_TENSOR and len(spec.lod) < var.lod_level:
        remark = f"  (declared with lod_level={var.lod_level}: feed a LoDTensor)"
    return f"{slot} = {var.name!r}  {spec}{remark}"

"""Checks a program that came from a file, so that damage shows when it is loaded."""

from refluid.autodiff.dataflow import EMPTY, is_structural
from refluid.formats.damage import DamagedFile
from refluid.ir import BlockDesc, BlockRef, EnforceNotMet, OpDesc, ProgramDesc, need
from refluid.ops import REGISTRY
from refluid.ops.registry import UnknownOperator

# A model is data. These would let it touch the user's files, or call the user's functions.
_FORBIDDEN = {"save", "save_combine", "load", "load_combine", "py_func"}
_STRUCTURE: dict[str, dict[str, type]] = {  # the slots and attributes that the planner relies on
    "feed": {"Out": list, "col": int},
    "fetch": {"X": list, "col": int},
    "while": {"Condition": list, "sub_block": BlockRef},
    "conditional_block": {"Cond": list, "sub_block": BlockRef},
    "recurrent": dict.fromkeys(["inputs", "initial_states", "ex_states", "states"], list)
    | {"sub_block": BlockRef},
}
_ATTRIBUTES = {"col", "sub_block", "ex_states", "states"}


def unsupported_types(program: ProgramDesc) -> list[str]:
    """The operators that refluid lacks, or refuses in a model."""
    types = {op.type for block in program.blocks for op in block.ops}
    return sorted(t for t in types if t in _FORBIDDEN or not (t in REGISTRY or is_structural(t)))


def verify_model(program: ProgramDesc, source: str) -> None:
    """Raise unless every operator is a harmless one of ours, with its slots and variables."""
    unknown = unsupported_types(program)
    if forbidden := sorted(_FORBIDDEN.intersection(unknown)):
        raise DamagedFile(
            f"{source} is refused: it has the operators {forbidden}, and an inference model may "
            "neither touch files nor call Python. Save it again without them"
        )
    if unknown:
        raise UnknownOperator(
            f"{source} has operators that are not registered: {unknown!r:.600}.\n"
            "refluid does not have them yet: run the model with Paddle, or define them "
            "(docs/custom-operators.md). If they are your own, import their module first."
        )
    for block in program.blocks:
        for op in block.ops:
            try:
                _verify_slots(op)
                _verify_variables(program, block, op)
            except EnforceNotMet as error:
                raise DamagedFile(
                    f"{source}: in the operator {op.type!r} of block {block.idx}, {error}.\n"
                    "refluid does not have this form of the operator. If a later Paddle saved the "
                    "file, run it with that; if the file was altered, copy or save it again."
                ) from None


def _verify_slots(op: OpDesc) -> None:
    need(isinstance(op.attrs.get("op_role", 0), int), "op_role is not a number")
    need(op.type != "loop", "only the planner can give it a body")
    owns_block = "sub_block" in _STRUCTURE.get(op.type.removesuffix("_grad"), ())
    need(owns_block or op.sub_block is None, "there cannot be a sub_block")
    if op.type not in REGISTRY:
        for name, kind in _STRUCTURE.get(op.type, {}).items():
            given = op.attrs if name in _ATTRIBUTES else op.outputs if name == "Out" else op.inputs
            need(isinstance(given.get(name), kind), f"{name} is not given")
        if op.type in ("feed", "fetch"):
            slots = op.inputs.get("X"), op.outputs.get("Out")
            need(all(len(names or ()) == 1 for names in slots), "X and Out take one variable each")
            need(EMPTY not in op.input_names + op.output_names, "X and Out must name variables")
        elif op.type in _STRUCTURE:
            _verify_loop(op)
        return
    declared = REGISTRY[op.type](op.attrs)
    for name, variables in op.inputs.items():
        need(name in declared.inputs or not variables, f"there is no input {name!r}")
    for name, slot in declared.inputs.items():
        count = len(op.inputs.get(name, ()))
        need(count or slot.optional or name in declared.extends, f"the input {name} is not given")
        need(count < 2 or slot.many, f"{name} takes one variable, not {count}")
    for name, slot in declared.outputs.items():
        count = len(op.outputs.get(name, ()))
        need(count < 2 or slot.many, f"{name} takes one variable, not {count}")


def _verify_loop(op: OpDesc) -> None:
    for name in _STRUCTURE[op.type]:
        need(EMPTY not in op.inputs.get(name, ()), f"{name} must name variables")
    stacked = op.outputs.get("outputs", [])
    need(len(set(stacked) - {EMPTY}) == len(stacked), "its outputs are not distinct variables")
    need(op.type != "while" or len(op.inputs["Condition"]) == 1, "Condition takes one variable")
    if op.type == "recurrent":
        states = op.attrs["ex_states"], op.attrs["states"], op.inputs["initial_states"]
        need(len(set(map(len, states))) == 1, "its lists of states differ in length")
        need(all(isinstance(n, str) for each in states for n in each), "its states are not names")


def _verify_variables(program: ProgramDesc, block: BlockDesc, op: OpDesc) -> None:
    if op.sub_block is None:  # Fluid's loops may list variables that pruning has removed
        for name in op.input_names + op.output_names:
            declared = name == EMPTY or program.find_var(block, name)
            need(declared, f"the variable {name!r} is not declared")

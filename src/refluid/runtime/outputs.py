"""Giving a saved model other outputs than its own, such as a hidden layer."""

from difflib import get_close_matches

from refluid.ir import EnforceNotMet, OpDesc, ProgramDesc, need


def set_outputs(program: ProgramDesc, names: list[str], source: str) -> None:
    """Operators that they do not need are dropped, so those need not be ones that refluid has."""
    block = program.blocks[0]
    known = {name for op in block.ops if op.type != "fetch" for name in op.output_names}
    known |= {name for name, var in block.vars.items() if var.persistable}
    need(names and len(set(names)) == len(names), "outputs must name variables, each once")
    for name in (name for name in names if name not in known):
        nearest = get_close_matches(str(name), known, cutoff=0)
        raise EnforceNotMet(
            f"{source} has no variable {name!r}; the nearest are {nearest}. "
            "`refluid inspect --variables` lists them all"
        )
    holder = next(op.outputs for op in block.ops if op.type == "fetch")
    needed, kept = set(names), []
    for op in reversed(block.ops):
        if op.type == "feed" or not needed.isdisjoint(op.output_names):
            needed.update(op.input_names)
            kept.append(op)
    fetches = [OpDesc("fetch", {"X": [n]}, dict(holder), {"col": i}) for i, n in enumerate(names)]
    block.ops = kept[::-1] + fetches

    bodies = {0}
    for each in program.blocks:  # a body comes after the block that uses it
        each.ops = each.ops if each.idx in bodies else []
        bodies.update(op.sub_block for op in each.ops if op.sub_block)

"""Cutting a program's description down: to its forward pass, or to what some targets need."""

from collections.abc import Collection, Hashable

from refluid.autodiff.dataflow import outer_names
from refluid.ir import BlockDesc, BlockRef, OpDesc, ProgramDesc, Role
from refluid.ops import GRAD

_TRAINING = Role.Backward | Role.Optimize | Role.LRSched


def drop_training(program: ProgramDesc) -> None:
    """Remove the backward pass, the optimizer, the schedule, and the variables only they used.

    As in Fluid, a program that does not train yet keeps its schedule and its `fluid.gradients`.
    """
    ops = (op for block in program.blocks for op in block.ops)
    if not any(op.attrs.get("op_role") == Role.Loss or is_optimizing(op) for op in ops):
        return
    used_before = _used_names(program)
    for block in program.blocks:
        block.ops = [op for op in block.ops if not op.attrs.get("op_role", 0) & _TRAINING]
    _drop_unreached_blocks(program)
    _drop_variables(program, used_before - _used_names(program))


def switch_to_test(program: ProgramDesc) -> None:
    """Make the operators behave as they do after training."""
    for block in program.blocks:
        for op in block.ops:
            if "is_test" in op.attrs:
                op.attrs["is_test"] = True


def keep_needed(
    program: ProgramDesc, feeds: Collection[str], names: Collection[str], ops: Collection[OpDesc]
) -> None:
    """Keep what it takes to compute some variables and operators from the feeds.

    The operators may be those of another copy of the program. Updates that are not among them go.
    """
    chosen = set(map(_signature, ops))
    for block in program.blocks:
        block.ops = [
            op for op in block.ops if _signature(op) in chosen or not _is_update(program, block, op)
        ]

    def is_target(op: OpDesc) -> bool:
        body = () if op.sub_block is None else program.blocks[op.sub_block].ops
        return _signature(op) in chosen or any(map(is_target, body))

    block, needed, kept = program.blocks[0], set(names), []
    for op in reversed(block.ops):
        reads, writes = _touched(program, op)
        if is_target(op) or any(name in needed and name not in feeds for name in writes):
            needed.update(reads)
            kept.append(op)
    block.ops = kept[::-1]
    _drop_unreached_blocks(program)
    declared = {name for block in program.blocks for name in block.vars}
    _drop_variables(program, declared - _used_names(program) - {*feeds, *names})


def is_optimizing(op: OpDesc) -> bool:
    """Whether an operator belongs to an optimizer, or to its clipping or weight decay."""
    return bool(op.attrs.get("op_role", 0) & Role.Optimize)


def _is_update(program: ProgramDesc, block: BlockDesc, op: OpDesc) -> bool:
    """Whether it changes parameters or an optimizer's state. Clipping and decay do not."""
    written = (program.find_var(block, name) for name in op.output_names if GRAD not in name)
    return is_optimizing(op) and any(var and var.persistable for var in written)


def _signature(op: OpDesc) -> Hashable:
    """What identifies an operator in every clone of its program, saved and loaded ones too."""
    return op.type, frozenset(op.input_names), frozenset(op.output_names)


def _touched(program: ProgramDesc, op: OpDesc) -> tuple[list[str], list[str]]:
    return (op.input_names, op.output_names) if op.sub_block is None else outer_names(program, op)


def _used_names(program: ProgramDesc) -> set[str]:
    used: set[str] = set()
    for block in program.blocks:
        for op in block.ops:
            used.update(op.input_names, op.output_names, op.attrs.get("ex_states", ()))
    return used


def _drop_variables(program: ProgramDesc, names: Collection[str]) -> None:
    for block in program.blocks:
        block.vars = {name: var for name, var in block.vars.items() if name not in names}


def _drop_unreached_blocks(program: ProgramDesc) -> None:
    reached = {0}
    for block in program.blocks:  # a body comes after the block of its operator
        if block.idx in reached:
            reached.update(op.sub_block for op in block.ops if op.sub_block is not None)
    renumbered = {old: new for new, old in enumerate(sorted(reached))}
    program.blocks = [program.blocks[old] for old in renumbered]
    for block in program.blocks:
        block.idx, block.parent_idx = renumbered[block.idx], renumbered.get(block.parent_idx, -1)
        block.forward_block_idx = renumbered.get(block.forward_block_idx, -1)
        for op in block.ops:
            if op.sub_block is not None:
                op.attrs["sub_block"] = BlockRef(renumbered[op.sub_block])

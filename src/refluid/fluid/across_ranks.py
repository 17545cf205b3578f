"""Making a static program train on every rank of a job: an equal start, and shared gradients."""

from collections.abc import Container, Iterable, Sequence
from itertools import groupby

import numpy as np

from refluid.autodiff.dataflow import primal_name
from refluid.fluid.framework import Program
from refluid.ir import Role, VarType
from refluid.ops.collective import exchange
from refluid.values import Scope, dense

_EXCHANGE = "c_allreduce_gradients"
MEAN = "c_mean_gradients"


def is_worker_program(program: Program) -> bool:
    """Whether a transpiler has made the program exchange its gradients as workers do."""
    return any(op.type == MEAN for op in program.ir.blocks[0].ops)


def start_equal(startup: Program, but: Container[str] = ()) -> None:
    """End a startup program by giving every rank the state that rank 0 has drawn."""
    block = startup.global_block()
    for name in dict.fromkeys(name for op in block.ir.ops for name in op.output_names):
        var = block.vars.get(name)
        if (
            var is not None
            and var.persistable
            and var.type == VarType.LOD_TENSOR
            and name not in but
        ):
            block.append_op("c_broadcast", {"X": var}, {"Out": var})


def copy_from_first_rank(program: Program, scope: Scope) -> None:
    """Give every rank the values that rank 0 has for a program's dense, persistable variables."""
    holders = {var.name: scope.find_var(var.name) for var in program.list_vars() if var.persistable}
    tensors = {name: holder and holder.read() for name, holder in sorted(holders.items())}
    arrays = {
        name: tensor.data
        for name, tensor in tensors.items()
        if tensor and isinstance(tensor.data, np.ndarray) and not tensor.spec.lod
    }
    for name, array in exchange.broadcast_named(arrays):
        (holders.get(name) or scope.var(name)).write(dense(array))


def share_gradients(program: Program, count: int, average: bool, start: int = 0) -> bool:
    """After each backward pass from operator `start` on, add up the ranks' gradients.

    That is before clipping and weight decay, which so act as on the joined batch. Returns whether
    there was any such pass.
    """
    block = program.global_block()
    stored = {name for name, var in block.ir.vars.items() if var.persistable}
    end, passes = start, []
    for is_backward, run in groupby(
        block.ir.ops[start:], lambda op: bool(op.attrs.get("op_role", 0) & Role.Backward)
    ):
        ops = list(run)
        end += len(ops)
        written = dict.fromkeys(name for op in ops for name in op.output_names)
        names = [n for n in written if primal_name(n) in stored and "@RENAME" not in n]
        if is_backward and names:
            passes.append((end, names))
    for end, names in reversed(passes):
        _insert_exchange(program, end, names, count, 1 / count if average else 1.0)
    return bool(passes)


def share_parameters(program: Program, count: int, names: Iterable[str]) -> None:
    """End a program by averaging the parameters that each rank has updated for itself."""
    _insert_exchange(program, len(program.global_block().ops), list(names), count, 1 / count)


def prepared(program: Program, scope: Scope, count: int, average: bool) -> Program:
    """What each rank is to run in a program's place. If it trains, rank 0's state is copied."""
    if is_worker_program(program):
        return program
    if all(op.type != _EXCHANGE for op in program.ir.blocks[0].ops):
        program = program.clone()
        if not share_gradients(program, count, average):
            return program
    exchange.need_ranks(count)
    copy_from_first_rank(program, scope)
    return program


def _insert_exchange(
    program: Program, index: int, names: Sequence[str], count: int, scale: float
) -> None:
    block = program.global_block()
    variables = [block.var(name) for name in names]
    attrs = {"nranks": count, "scale": scale}
    # As part of the update, it runs once however many places this rank has.
    with program._role_guard(Role.Optimize):
        block._insert_op(index, _EXCHANGE, {"X": variables}, {"Out": variables}, attrs)

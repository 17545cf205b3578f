"""Rewriting a training program for a rank that is both a worker and its own parameter server.

    forward, backward, set_gradient_clip -> mean over the ranks -> grad_clip, decay, optimizer

The last part is what Fluid's servers ran. A rank that has no batch runs it alone.
"""

from collections.abc import Sequence
from functools import partial

from refluid.fluid import across_ranks
from refluid.fluid.clip import LOCAL_CLIP
from refluid.fluid.framework import Program
from refluid.fluid.framework.pruning import is_optimizing, keep_needed
from refluid.fluid.transpiler.sharding import shard_tables
from refluid.ir import OpDesc, ProgramDesc, Role, VarType
from refluid.ops import Context
from refluid.ops.collective.workers import Training, trainings
from refluid.runtime.plan import plan_for
from refluid.values import Scope, Tensor


def make_worker(main: Program, startup: Program) -> None:
    """Rewrite both programs in place, for a job of several ranks."""
    block = main.ir.blocks[0]
    if across_ranks.is_worker_program(main):
        raise ValueError("this program has been transpiled already")
    end = max((index + 1 for index, op in enumerate(block.ops) if _is_update(op)), default=0)
    local = [op for op in block.ops[:end] if not _is_update(op)]
    updates, rest = [op for op in block.ops[:end] if _is_update(op)], block.ops[end:]

    gradients = _crossing(local, updates)
    training = Training(gradients)
    shard_tables(main.ir, startup.ir, updates, training)
    block.ops = local + updates
    alone = main._edited(lambda desc: keep_needed(desc, gradients, (), updates))
    training.update = partial(_update, alone.ir)
    written = {name for op in alone.ir.blocks[0].ops for name in op.output_names}
    training.shared = [
        name
        for name, var in block.vars.items()
        if var.persistable and var.kind == VarType.LOD_TENSOR
        if name in written and name not in training.sharded
    ]

    attrs = {"training": len(trainings), "op_role": int(Role.Optimize)}
    trainings.append(training)
    mean = [OpDesc(across_ranks.MEAN, {"X": gradients}, {"Out": gradients}, attrs)]
    block.ops = local + (mean if gradients else []) + updates + rest
    startup.ir.blocks[0].ops.insert(0, OpDesc("c_start_worker", attrs=attrs | {"op_role": 0}))
    for program in (main, startup):
        program._sync_with_cpp()
        program.ir.revision += 1
    across_ranks.start_equal(startup, but=training.sharded)


def _is_update(op: OpDesc) -> bool:
    return is_optimizing(op) and LOCAL_CLIP not in op.attrs.get("op_namescope", "")


def _crossing(local: Sequence[OpDesc], updates: Sequence[OpDesc]) -> list[str]:
    """What the updates read of the backward pass, or of what was computed from it."""
    gradients: set[str] = set()
    for op in local:
        if op.attrs.get("op_role", 0) & Role.Backward or not gradients.isdisjoint(op.input_names):
            gradients.update(op.output_names)
    return list(dict.fromkeys(n for op in updates for n in op.input_names if n in gradients))


def _update(program: ProgramDesc, gradients: dict[str, Tensor], scope: Scope) -> None:
    plan_for(program, tuple(gradients), ()).run(gradients, Context(scope))

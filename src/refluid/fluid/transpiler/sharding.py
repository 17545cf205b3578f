"""Dealing out the rows of each `is_distributed` table, and of its optimizer state, among the ranks.

Lookups stay as they are: they notice a shard when they run. So does any clone of the program.
"""

import warnings
from collections.abc import Collection, Sequence

from refluid.distributed import ranks
from refluid.ir import BlockDesc, Longs, OpDesc, ProgramDesc, Role, VarType
from refluid.ops import GRAD
from refluid.ops.collective.shards import own_rows
from refluid.ops.collective.workers import Training
from refluid.values import Spec

LOOKUPS = ("lookup_table", "lookup_table_v2")
_LOOKUP_GRADIENTS = [f"{name}_grad" for name in LOOKUPS]
_RANDOM_FILLS = ("uniform_random", "gaussian_random", "truncated_gaussian_random")
_NORMS = ("squared_l2_norm", "clip_by_norm")
_UNPACK = "get_tensor_from_selected_rows"
# What treats each row by itself, and so gives the same on a shard.
_ROW_WISE = f"""adadelta adagrad adam adamax decayed_adagrad ftrl momentum rmsprop sgd assign clip
    elementwise_mul elementwise_sub merge_selected_rows scale sign sum {_UNPACK}""".split()


def shard_tables(
    main: ProgramDesc, startup: ProgramDesc, updates: list[OpDesc], training: Training
) -> None:
    """Edit the operators in place, and tell `training` what is sharded."""
    block = main.blocks[0]
    lookups = [op for each in main.blocks for op in each.ops if op.type in LOOKUPS]
    tables = (op.inputs["W"][0] for op in lookups if op.attrs.get("is_distributed"))
    for table in dict.fromkeys(tables):
        by_rows = _sharded_with(table, block, updates)
        if obstacle := _obstacle(table, by_rows, main, updates):
            if ranks.rank() == 0:
                message = f"{table!r} is not sharded, since {obstacle}; every rank holds it whole"
                warnings.warn(message, stacklevel=2)
            continue
        stored = [var for name, var in block.vars.items() if name in by_rows and var.persistable]
        training.sharded |= {var.name: Spec.declared(var) for var in stored}
        for gradient in by_rows.intersection(training.gradients):
            training.tables[gradient] = table
            if block.vars[gradient].kind == VarType.LOD_TENSOR:
                training.dense.add(table)
        _keep_gradients_sparse(table, block)
        _share_norms(by_rows, updates)
    _fill_own_rows(startup.blocks[0], training.sharded)


def _sharded_with(table: str, block: BlockDesc, updates: Sequence[OpDesc]) -> set[str]:
    """The table, and the variables of its shape that the updates combine with it."""
    found, shape, before = {table}, tuple(block.vars[table].shape), 0
    while len(found) > before:
        before = len(found)
        for op in updates:
            if not found.isdisjoint(names := op.input_names + op.output_names):
                found.update(
                    n for n in names if op.type == _UNPACK or tuple(block.vars[n].shape) == shape
                )
    return found


def _obstacle(table: str, by_rows: set[str], main: ProgramDesc, updates: list[OpDesc]) -> str:
    for block in main.blocks:
        for op in block.ops:
            if op in updates:
                fits = op.type in (*_ROW_WISE, *_NORMS) or by_rows.isdisjoint(op.input_names)
            else:
                is_lookup = op.type in (*LOOKUPS, *_LOOKUP_GRADIENTS) and block.idx == 0
                fits = is_lookup or table not in op.input_names
            if not fits:
                return f"{op.type} uses it{' in a loop or branch' * (block.idx > 0)}"
    return ""


def _keep_gradients_sparse(table: str, block: BlockDesc) -> None:
    """The lookups' own gradients would take their height from the shard."""
    for op in block.ops:
        if op.type in _LOOKUP_GRADIENTS and op.inputs["W"] == [table]:
            kept = {name: op.attrs[name] for name in ("is_sparse", "padding_idx", "op_role")}
            op.type, op.attrs = "c_lookup_gradient", kept | {"height": block.vars[table].shape[0]}
            op.inputs = {"W": [table], "Ids": op.inputs["Ids"], "X": op.inputs["Out" + GRAD]}
            op.outputs = {"Out": op.outputs["W" + GRAD]}


def _share_norms(by_rows: set[str], updates: list[OpDesc]) -> None:
    """Clipping goes by the norm of the whole gradient, of which a rank has one shard."""
    for index, op in reversed(list(enumerate(updates))):
        if op.type == "clip_by_norm" and op.inputs["X"][0] in by_rows:
            op.type = "c_clip_by_norm"
        elif op.type == "squared_l2_norm" and op.inputs["X"][0] in by_rows:
            square, role = op.outputs["Out"], {"op_role": int(Role.Optimize)}
            updates.insert(
                index + 1, OpDesc("c_allreduce_sum", {"X": square}, {"Out": square}, role)
            )


def _fill_own_rows(startup: BlockDesc, sharded: Collection[str]) -> None:
    """After any other initializer, the scope keeps its rows of the whole."""
    for op in startup.ops:
        is_fill = op.type in ("fill_constant", *_RANDOM_FILLS) and not op.attrs.get("diag_num")
        if is_fill and op.output_names[0] in sharded:
            if op.attrs.get("seed"):
                op.type += "_shard"
            else:
                height, *width = op.attrs["shape"]
                op.attrs["shape"] = Longs([len(own_rows(height)), *width])

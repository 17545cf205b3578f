"""Recoding ids, and selecting the features of ranking and matching models."""

from collections.abc import Sequence

from refluid.fluid.data_feeder import check_variable_and_dtype
from refluid.fluid.framework import Variable
from refluid.fluid.layers.creation import frozen
from refluid.ops import apply

__all__ = [
    "continuous_value_model",
    "filter_by_instag",
    "hash",
    "one_hot",
    "shard_index",
    "similarity_focus",
]


def one_hot(input: Variable, depth: int | Variable, allow_out_of_range: bool = False) -> Variable:
    """Ids of shape [..., 1] as float32 [..., depth]. If allowed, one out of range gives zeros."""
    return frozen(apply("one_hot", X=input, depth=depth, allow_out_of_range=allow_out_of_range))


def hash(input: Variable, hash_size: int, num_hash: int = 1, name: str | None = None) -> Variable:
    """`num_hash` hashes below `hash_size` of each row of ids, in the shape [rows, num_hash, 1]."""
    check_variable_and_dtype(input, "input", ["int32", "int64"], "hash")
    return apply("hash", name, X=input, mod_by=hash_size, num_hash=num_hash)


def shard_index(
    input: Variable, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Variable:
    """Each id's place in one of `nshards` equal ranges of ids, or `ignore_value` outside it."""
    if not 0 <= shard_id < nshards:
        raise ValueError(f"shard_index: shard_id is {shard_id}, not from 0 to {nshards - 1}")
    shards = {"index_num": index_num, "nshards": nshards, "shard_id": shard_id}
    return apply("shard_index", None, X=input, ignore_value=ignore_value, **shards)


def similarity_focus(
    input: Variable, axis: int, indexes: Sequence[int], name: str | None = None
) -> Variable:
    """A mask of the largest elements that share no row or column, in the matrices at `indexes`."""
    if axis not in (1, 2, 3) or not indexes:
        raise ValueError(
            f"similarity_focus needs axis 1, 2 or 3 and indexes, not {axis}, {indexes}"
        )
    return apply("similarity_focus", name, X=input, axis=axis, indexes=indexes)


def filter_by_instag(
    ins: Variable, ins_tag: Variable, filter_tag: Variable, is_lod: bool, out_val_if_empty: int = 0
) -> list[Variable]:
    """The instances that have a tag in `filter_tag`, and a loss weight for each.

    If there is none, the result is one row of `out_val_if_empty` with the weight 0.
    """
    tags = {"Ins_tag": ins_tag, "Filter_tag": filter_tag}
    options = {"is_lod": is_lod, "out_val_if_empty": out_val_if_empty}
    return list(apply("filter_by_instag", None, Ins=ins, **tags, **options))


def continuous_value_model(input: Variable, cvm: Variable, use_cvm: bool = True) -> Variable:
    """Turn the leading show and click counts into logarithms, or drop those two columns."""
    return apply("cvm", X=input, CVM=cvm, use_cvm=use_cvm)

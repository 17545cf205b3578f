"""Loops, branches and tensor arrays."""

from refluid.fluid.layers.control_flow.arrays import (
    array_length,
    array_read,
    array_to_lod_tensor,
    array_write,
    create_array,
    lod_rank_table,
    lod_tensor_to_array,
    max_sequence_len,
    reorder_lod_tensor_by_rank,
    shrink_memory,
    tensor_array_to_tensor,
)
from refluid.fluid.layers.control_flow.blocks import ConditionalBlock, While
from refluid.fluid.layers.control_flow.branches import (
    IfElse,
    Switch,
    merge_lod_tensor,
    split_lod_tensor,
)
from refluid.fluid.layers.control_flow.callbacks import Print, py_func
from refluid.fluid.layers.control_flow.dynamic_rnn import DynamicRNN
from refluid.fluid.layers.control_flow.functional import (
    case,
    cond,
    select_input,
    select_output,
    switch_case,
    while_loop,
)
from refluid.fluid.layers.control_flow.static_rnn import StaticRNN

__all__ = [
    "DynamicRNN",
    "IfElse",
    "Print",
    "StaticRNN",
    "Switch",
    "While",
    "array_length",
    "array_read",
    "array_write",
    "case",
    "cond",
    "create_array",
    "py_func",
    "reorder_lod_tensor_by_rank",
    "switch_case",
    "tensor_array_to_tensor",
    "while_loop",
]

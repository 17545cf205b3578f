"""Layers for matching texts, on sequences, images of their own sizes, and trees."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.utils import convert_to_list
from refluid.ops import apply, lookup

__all__ = [
    "fused_embedding_seq_pool",
    "match_matrix_tensor",
    "rank_attention",
    "search_pyramid_hash",
    "sequence_topk_avg_pooling",
    "tree_conv",
    "var_conv_2d",
]


def fused_embedding_seq_pool(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    padding_idx: int | None = None,
    combiner: str = "sum",
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """The sum of each sequence's embeddings, in which `padding_idx` counts as zeros."""
    layer = LayerHelper("fused_embedding_seq_pool", **locals())
    if padding_idx is not None and padding_idx < 0:
        padding_idx += size[0]
    return layer.apply(
        "fused_embedding_seq_pool",
        Ids=input,
        W=layer.create_parameter(layer.param_attr, size, dtype),
        is_sparse=is_sparse,
        combiner=combiner,
        padding_idx=padding_idx,
    )


def match_matrix_tensor(
    x: Variable,
    y: Variable,
    channel_num: int,
    act: str | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """For each pair of sequences, the flat image `[channels, x's steps, y's steps]` of `x W y^T`.

    Also returns `x W`, as one column.
    """
    layer = LayerHelper("match_matrix_tensor", **locals())
    shape = [x.shape[-1], channel_num, y.shape[-1]]
    weight = layer.create_parameter(layer.param_attr, shape, dtype)
    out, projected = layer.apply("match_matrix_tensor", X=x, Y=y, W=weight, dim_t=channel_num)
    return layer.append_activation(out), projected


def rank_attention(
    input: Variable,
    rank_offset: Variable,
    rank_param_shape: Sequence[int],
    rank_param_attr: Any,
    max_rank: int = 3,
) -> Variable:
    """For each row, the sum of its neighbours, each times the matrix for their pair of ranks.

    A row of `rank_offset` is its own rank from 1, then `max_rank` pairs of a rank and a row.
    """
    layer, rows = LayerHelper("rank_attention", **locals()), input.shape[1] * max_rank**2
    assert rank_param_shape[0] == rows, f"rank_param_shape must have {rows} rows"
    weight = layer.create_parameter(rank_param_attr, rank_param_shape, input.dtype)
    return layer.apply(
        "rank_attention", X=input, RankOffset=rank_offset, RankParam=weight, MaxRank=max_rank
    )


def search_pyramid_hash(
    input: Variable,
    num_emb: int,
    space_len: int,
    pyramid_layer: int,
    rand_len: int,
    drop_out_percent: float,
    is_training: int,
    use_filter: bool,
    white_list_len: int,
    black_list_len: int,
    seed: int,
    lr: float,
    param_attr: Any = None,
    param_attr_wl: Any = None,
    param_attr_bl: Any = None,
    name: str | None = None,
    distribute_update_vars: list[str] | None = None,
    dtype: Any = "float32",
) -> Variable:
    """Hashed embeddings of each sequence's n-grams, from a table that is frozen at first."""
    given, layer = locals(), LayerHelper("search_pyramid_hash", **locals())
    if lr and is_training and not input.stop_gradient:
        raise NotImplementedError(
            "search_pyramid_hash cannot train its table by a rate of its own; pass lr=0, and set "
            "stop_gradient = False on the table, so that the optimizer trains it"
        )
    tables = [
        ("W", param_attr, space_len + rand_len),
        ("WhiteList", param_attr_wl, white_list_len),
        ("BlackList", param_attr_bl, black_list_len),
    ]
    inputs = {
        slot: layer.create_parameter(attr, [n, 1], dtype) for slot, attr, n in tables if n > 0
    }
    for table in inputs.values():
        table.stop_gradient = True
    attrs = {name: given[name] for name in lookup("pyramid_hash").converters}
    return layer.apply("pyramid_hash", X=input, **inputs, **attrs)


def var_conv_2d(
    input: Variable,
    row: Variable,
    col: Variable,
    input_channel: int,
    output_channel: int,
    filter_size: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    param_attr: Any = None,
    act: str | None = None,
    dtype: Any = "float32",
    name: str | None = None,
) -> Variable:
    """Convolve flat images, as high and wide as the sequences of row and col are long."""
    layer = LayerHelper("var_conv_2d", **locals())
    height, width = convert_to_list(filter_size, 2, "filter_size")
    down, across = convert_to_list(stride, 2, "stride")
    shape = [output_channel, input_channel * height * width]
    out = layer.apply(
        "var_conv_2d",
        X=input,
        ROW=row,
        COLUMN=col,
        W=layer.create_parameter(layer.param_attr, shape, dtype),
        InputChannel=input_channel,
        OutputChannel=output_channel,
        StrideH=down,
        StrideW=across,
        KernelH=height,
        KernelW=width,
    )
    return layer.append_activation(out)


def sequence_topk_avg_pooling(
    input: Variable, row: Variable, col: Variable, topks: Sequence[int], channel_num: int
) -> Variable:
    """For each line of such images, each channel and each k, the mean of its k largest numbers."""
    return apply(
        "sequence_topk_avg_pooling",
        X=input,
        ROW=row,
        COLUMN=col,
        topks=topks,
        channel_num=channel_num,
    )


def tree_conv(
    nodes_vector: Variable,
    edge_set: Variable,
    output_size: int,
    num_filters: int = 1,
    max_depth: int = 2,
    act: str | None = "tanh",
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Variable:
    """Convolve `[trees, nodes, features]` along `[trees, edges, 2]`: (parent, child), from 1."""
    layer = LayerHelper("tree_conv", **locals())
    shape = [layer.input("nodes_vector").shape[2], 3, output_size, num_filters]
    weight = layer.create_parameter(param_attr, shape, nodes_vector.dtype)
    out = layer.apply(
        "tree_conv", NodesVector=nodes_vector, EdgeSet=edge_set, Filter=weight, max_depth=max_depth
    )
    return layer.append_activation(layer.append_bias_op(out))

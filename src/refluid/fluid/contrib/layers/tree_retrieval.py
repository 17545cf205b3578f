"""Retrieving items by descending a tree, whose tables are integer parameters. Node 0 is padding."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from refluid.fluid import layers
from refluid.fluid.framework import Variable
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.creation import frozen

__all__ = ["tdm_child", "tdm_sampler"]


def tdm_child(
    x: Variable, node_nums: int, child_nums: int, param_attr: Any = None, dtype: Any = "int32"
) -> tuple[Variable, Variable]:
    """Each node's children along an added axis, and 1 where a child stands for an item.

    The parameter has a row for each node: its item, its layer, its parent and its children.
    """
    layer = LayerHelper("tdm_child")
    tree = frozen(layer.create_parameter(param_attr, [node_nums, 3 + child_nums], dtype))
    return layer.apply("tdm_child", X=x, TreeInfo=tree, child_nums=child_nums, dtype=dtype)


def tdm_sampler(
    x: Variable,
    neg_samples_num_list: Sequence[int],
    layer_node_num_list: Sequence[int],
    leaf_node_num: int,
    tree_travel_attr: Any = None,
    tree_layer_attr: Any = None,
    output_positive: bool = True,
    output_list: bool = True,
    seed: int = 0,
    tree_dtype: Any = "int32",
    dtype: Any = "int32",
) -> tuple[Any, ...]:
    """For each leaf and each layer, its ancestor and some other nodes: (nodes, labels, mask).

    One parameter lists each leaf's ancestors, and the other the nodes of each layer in turn.
    With `output_list`, each result is a list with a `[batch, samples, 1]` for every layer.
    """
    counts, sizes = list(neg_samples_num_list), list(layer_node_num_list)
    if len(counts) != len(sizes) or any(count >= size for count, size in zip(counts, sizes)):
        raise ValueError(
            f"tdm_sampler: neg_samples_num_list {counts} needs a number below each of {sizes}"
        )
    assert leaf_node_num is not None and leaf_node_num < sum(sizes), (
        f"tdm_sampler: leaf_node_num is {leaf_node_num}, but must be below the {sum(sizes)} nodes"
    )
    layer = LayerHelper("tdm_sampler")
    results = layer.apply(
        "tdm_sampler",
        X=x,
        Travel=layer.create_parameter(tree_travel_attr, [leaf_node_num, len(sizes)], tree_dtype),
        Layer=layer.create_parameter(tree_layer_attr, [sum(sizes), 1], tree_dtype),
        neg_samples_num_list=counts,
        layer_offset_lod=[0, *accumulate(sizes)],
        output_positive=output_positive,
        seed=seed,
        dtype=dtype,
    )
    if not output_list:
        return results
    by_layer = []
    for start, end in pairwise([0, *accumulate(n + bool(output_positive) for n in counts)]):
        parts = [layers.slice(result, [1], [start], [end]) for result in results]
        by_layer.append([frozen(layers.reshape(part, [-1, end - start, 1])) for part in parts])
    return tuple(map(list, zip(*by_layer)))

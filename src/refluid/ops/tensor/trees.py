"""Descending a retrieval tree."""

import numpy as np

from refluid.ops import Op, ints, need
from refluid.ops.tensor.gather import in_range
from refluid.values import Array, Spec

ITEM, FIRST_CHILD = 0, 3


class tdm_child(Op):
    """The children of each node in X, and which of them stand for an item.

    A row of TreeInfo holds a node's item, layer, parent and children. 0 is no node, and no item.
    """

    inputs, outputs = {"X": ints, "TreeInfo": ints}, {"Child": ints, "LeafMask": ints}
    child_nums: int = 1
    dtype: np.dtype = np.dtype("int32")

    def infer(self, x: Spec, tree_info: Spec) -> tuple[Spec, Spec]:
        need(self.child_nums > 0, f"child_nums is {self.child_nums}, but must be positive")
        columns = FIRST_CHILD + self.child_nums
        need(
            tree_info.ndim == 2 and not 0 <= tree_info.shape[1] < columns,
            f"TreeInfo must be a matrix of {columns} columns",
        )
        out = x.replace([*x.shape, self.child_nums], self.dtype)
        return out, out

    def run(self, x: Array, tree_info: Array) -> tuple[Array, Array]:
        rows = tree_info[in_range(x, len(tree_info), "X")]
        children = rows[..., FIRST_CHILD : FIRST_CHILD + self.child_nums]
        is_parent = (x[..., None] != 0) & (children[..., :1] != 0)
        children = in_range(children * is_parent, len(tree_info), "TreeInfo")
        is_item = is_parent & (tree_info[:, ITEM][children] != 0)
        return children.astype(self.dtype), is_item.astype(self.dtype)

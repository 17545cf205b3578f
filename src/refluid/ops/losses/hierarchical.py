"""The hierarchical sigmoid: a class is a path of yes-or-no choices down a binary tree."""

from typing import Any

import numpy as np

from refluid.ops import (
    Op,
    fits,
    floats,
    ints,
    need,
    optional,
    same_dtype,
    scratch,
    shapes_fit,
    size,
)
from refluid.ops.losses.labels import need_classes, need_one_per_row
from refluid.ops.math.special import softplus
from refluid.values import Array, SparseRows, Spec

LARGEST_SCORE = 40


class hierarchical_sigmoid(Op):
    """The sum, over the nodes n on a row's path, of the cross entropy of `X W[n] + Bias[n]`.

    The tree is complete, unless PathTable lists each row's nodes, up to a negative one, and
    PathCode its choices. As in Fluid, a path adds log(2) for each step that it is too short.
    """

    inputs = {
        "X": floats,
        "W": floats,
        "Label": ints,
        "PathTable": optional(ints),
        "PathCode": optional(ints),
        "Bias": optional(floats),
    }
    outputs = {"Out": floats, "PreOut": scratch}
    num_classes: int = 2
    is_sparse: bool = False

    @property
    def depth(self) -> int:
        return (self.num_classes - 1).bit_length()

    def infer(
        self,
        x: Spec,
        w: Spec,
        label: Spec,
        path_table: Spec | None,
        path_code: Spec | None,
        bias: Spec | None,
    ) -> tuple[Spec, Spec]:
        same_dtype(x, w, bias)
        need(x.ndim == w.ndim == 2, "X and W must be matrices")
        rows, nodes = x.shape[0], w.shape[0]
        need(fits(x.shape[1], w.shape[1]), f"X has {x.shape[1]} columns but W has {w.shape[1]}")
        need(not bias or fits(size(bias.shape), nodes), f"Bias must have {nodes} elements")
        need_one_per_row(rows, Label=label)
        if path_table and path_code:
            fitting = shapes_fit(path_table.shape, (rows, -1))
            fitting &= shapes_fit(path_table.shape, path_code.shape)
            need(fitting, f"PathTable and PathCode must both have {rows} rows of one length")
        else:
            need(not path_table and not path_code, "PathTable and PathCode must be given together")
            need(self.num_classes > 1, f"num_classes is {self.num_classes}, but must be 2 or more")
            enough = not 0 <= nodes < self.num_classes - 1
            need(enough, f"W has {nodes} rows, but the tree has {self.num_classes - 1} inner nodes")
        depth = path_table.shape[1] if path_table else self.depth
        return x.replace([rows, 1]), x.replace([rows, depth], lod=())

    def paths(self, label: Array, table: Array | None, code: Array | None) -> tuple[Array, ...]:
        """For each row and step: the node, the choice there, and whether the path is that long."""
        if table is None or code is None:
            need_classes(label, self.num_classes)
            # The binary digits of a leaf's number in a heap spell its path.
            leaves = label.reshape(-1, 1).astype(np.int64) + self.num_classes
            ancestors = leaves >> np.arange(self.depth)
            table, code = (ancestors >> 1) - 1, ancestors & 1
        live = np.logical_and.accumulate(table >= 0, axis=1)
        return table * live, (code != 0) & live, live

    def run(
        self,
        x: Array,
        w: Array,
        label: Array,
        path_table: Array | None,
        path_code: Array | None,
        bias: Array | None,
    ) -> tuple[Array, Array]:
        nodes, choices, live = self.paths(label, path_table, path_code)
        last = nodes.max(initial=0)
        need(last < len(w), f"PathTable holds {last}, but W has {len(w)} rows")
        scores = (w[nodes] @ x[:, :, None])[:, :, 0]
        if bias is not None:
            scores += bias.take(nodes)
        scores = (scores * live).clip(-LARGEST_SCORE, LARGEST_SCORE)
        soft = softplus(scores)
        return (soft - scores * choices).sum(1, keepdims=True), soft

    def backward(
        self,
        x: Array,
        w: Array,
        label: Array,
        path_table: Array | None,
        path_code: Array | None,
        bias_spec: Spec | None,
        pre_out: Array,
        d_out: Array,
    ) -> tuple[Any, ...]:
        nodes, choices, live = self.paths(label, path_table, path_code)
        d_scores = (-np.expm1(-pre_out) - choices) * live * d_out
        d_x = (d_scores[:, None] @ w[nodes])[:, 0]
        nodes, steps = nodes[live].astype(np.int64), d_scores[live][:, None]
        d_w = SparseRows(nodes, steps * x[live.nonzero()[0]], len(w)).merged()
        d_bias = bias_spec and SparseRows(nodes, steps, len(w)).to_dense().reshape(bias_spec.shape)
        return d_x, d_w.tensor() if self.is_sparse else d_w.to_dense(), d_bias

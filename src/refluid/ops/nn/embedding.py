"""Looking up rows of a table by their ids."""

import numpy as np

from refluid.ir import Long, VarType
from refluid.ops import Op, anything, ints, need, numbers
from refluid.ops.collective.shards import shard_holding
from refluid.ops.gradients import ABSENT
from refluid.values import Array, SparseRows, Spec, Tensor


class lookup_table_v2(Op):
    """Row `Ids[...]` of W for every id, with the ids' LoD. `padding_idx` gives zeros.

    If W is this rank's shard of a table, the rows come from the ranks that hold them.
    """

    inputs = {"W": numbers, "Ids": ints}
    outputs = {"Out": numbers}
    linear = "jointly"
    is_sparse: bool = False
    is_distributed: bool = False
    padding_idx: Long = Long(-1)

    def leading(self, ids: Spec) -> tuple[int, ...]:
        """The axes of Ids that Out keeps."""
        return ids.shape

    def infer(self, w: Spec, ids: Spec) -> Spec:
        need(w.ndim == 2, f"W must be a matrix, but has rank {w.ndim}")
        return w.replace((*self.leading(ids), w.shape[1]), lod=ids.lod)

    def is_padding(self, rows: Array) -> Array | None:
        return None if self.padding_idx == -1 else rows == self.padding_idx

    def run(self, w: Array, ids: Array, out_spec: Spec) -> Array:
        rows = ids.reshape(-1)
        padding = self.is_padding(rows)
        shard = shard_holding(w)
        height = shard.height if shard else len(w)
        if len(rows) and not 0 <= rows.min() <= rows.max() < height:
            outside = (rows < 0) | (rows >= height)
            wrong = rows[outside if padding is None else outside & ~padding]
            need(
                not len(wrong),
                f"Ids holds {wrong[:1].sum()}, but the table has {height} rows; "
                f"ids must be from 0 to {height - 1}",
            )
        out = shard.take(rows.clip(0, height - 1)) if shard else w.take(rows, 0, mode="clip")
        if padding is not None:
            out[padding] = 0
        return out.reshape(out_spec.shape)

    def backward(self, w_spec: Spec, ids: Array, d_out: Array) -> Array | Tensor:
        gradient = self.gradient_rows(w_spec, ids, d_out)
        return gradient.tensor() if self.is_sparse else gradient.to_dense()

    def gradient_rows(self, w_spec: Spec, ids: Array, d_out: Array) -> SparseRows:
        rows, values = ids.astype(np.int64).reshape(-1), d_out.reshape(ids.size, w_spec.shape[1])
        if (padding := self.is_padding(rows)) is not None:
            # Fluid trains the padding row of a sparse table, and counts it in a global norm.
            padding &= not (self.is_sparse and 0 <= self.padding_idx < w_spec.shape[0])
            rows, values = rows[~padding], values[~padding]
        return SparseRows(rows, values, w_spec.shape[0])


class lookup_table(lookup_table_v2):
    """The older form, whose ids end in an axis of size one that Out drops."""

    def leading(self, ids: Spec) -> tuple[int, ...]:
        need(
            ids.shape[-1] in (1, -1),
            f"the last axis of Ids has size {ids.shape[-1]}, but must have size 1; "
            "fluid.embedding takes ids of any shape",
        )
        return ids.shape[:-1]


class c_lookup_gradient(Op):
    """From X, the gradient of a lookup's Out, that of a table of `height` rows. W is a shard."""

    inputs, outputs = {"W": numbers, "Ids": ints, "X": anything}, {"Out": anything}
    differentiable = False
    height: Long
    is_sparse: bool = False  # as the lookup was: it decides whether the padding row is trained
    padding_idx: Long = Long(-1)

    def infer(self, w: Spec) -> Spec:
        return Spec((self.height, w.shape[1]), w.dtype, (), VarType.SELECTED_ROWS)

    def run(self, ids: Array, x: Array | None, out_spec: Spec) -> Tensor:
        lookup = lookup_table_v2({"is_sparse": self.is_sparse, "padding_idx": self.padding_idx})
        return ABSENT if x is None else lookup.gradient_rows(out_spec, ids, x).tensor()

"""Selecting and recoding the features of ranking and matching models."""

import numpy as np

from refluid.ir import Long
from refluid.ops import Op, constant, floats, ints, need, numbers, scratch, sequences, tensors
from refluid.values import UNKNOWN, Array, Level, Spec, Tensor, dense
from refluid.values.device import on_host


class cvm(Op):
    """The first two columns count shows and clicks. They become logarithms, or are dropped.

    Their "gradient" is CVM, one row for each instance, by which an optimizer updates the counts.
    """

    inputs, outputs = {"X": floats, "CVM": constant(numbers)}, {"Y": floats}
    use_cvm: bool = True

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 2 and x.shape[1] not in (0, 1), "X must be a matrix of two columns or more")
        return x if self.use_cvm else x.replace([x.shape[0], max(x.shape[1] - 2, -1)])

    def run(self, x: Array) -> Array:
        if not self.use_cvm:
            return x[:, 2:].copy()
        shows, clicks = np.log1p(x[:, :2]).T
        return np.column_stack([shows, clicks - shows, x[:, 2:]])

    def backward(self, x_spec: Spec, cvm: Array, d_y: Array) -> Array:
        instances = x_spec.lod[-1].count if x_spec.lod else len(d_y)
        need(cvm.shape == (instances, 2), f"CVM must have the shape [{instances}, 2]")
        counts = cvm[x_spec.lod[-1].owners] if x_spec.lod else cvm
        return np.concatenate([counts, d_y[:, 2 * self.use_cvm :]], 1, dtype=d_y.dtype)


class filter_by_instag(Op):
    """The instances, rows or sequences of Ins, that have one of the tags in Filter_tag.

    If none has, Out is one row of `out_val_if_empty` and LossWeight is 0. A row of IndexMap is
    an instance's start in Out, its start in Ins, and its length.
    """

    inputs = {"Ins": numbers, "Ins_tag": ints, "Filter_tag": ints}
    outputs = {"Out": numbers, "LossWeight": constant(floats), "IndexMap": scratch}
    is_lod: bool
    out_val_if_empty: Long = Long(0)

    def infer(self, ins: Spec) -> tuple[Spec, ...]:
        need(ins.ndim == 2, "Ins must be a matrix")
        columns = (ins.shape[1], ins.dtype), (1, "float32"), (3, "int64")
        return tuple(ins.replace([-1, width], dtype, (UNKNOWN,)) for width, dtype in columns)

    def run(self, ins_tensor: Tensor, ins_tag_tensor: Tensor, filter_tag: Array) -> tuple:
        ins, tags = ins_tensor.data, sequences(ins_tag_tensor.spec, "Ins_tag")
        level = sequences(ins_tensor.spec, "Ins") if self.is_lod else Level(np.arange(len(ins) + 1))
        need(tags.count == level.count, f"{level.count} instances have {tags.count} lists of tags")
        kept = np.unique(tags.owners[on_host(np.isin(ins_tag_tensor.data.ravel(), filter_tag))])
        if len(kept):
            chosen, rows = level.select(kept)
            out, places = (
                ins[rows],
                np.stack([chosen.starts, level.starts[kept], chosen.lengths], 1),
            )
        else:
            chosen, places = Level([0, 1]), np.array([[0, 1, 1]])
            out = np.full_like(ins, self.out_val_if_empty, shape=(1, ins.shape[1]))
        weights = np.full((chosen.count, 1), len(kept) > 0, np.float32)
        singles = (Level(np.arange(chosen.count + 1)),)
        return dense(out, (chosen,)), dense(weights, singles), dense(places, singles)

    def backward(self, ins_spec: Spec, loss_weight: Array, index_map: Array, d_out: Array) -> Array:
        d_ins = np.zeros_like(d_out, shape=ins_spec.shape)
        if loss_weight.any():
            starts, sources, lengths = index_map.T
            d_ins[np.arange(len(d_out)) + (sources - starts).repeat(lengths)] = d_out
        return d_ins


class similarity_focus(Op):
    """Marks the largest elements that share no row or column, in the matrices at `indexes`.

    Each instance gets one mask, which is the same all along `axis`.
    """

    inputs, outputs = {"X": constant(floats)}, {"Out": tensors}
    axis: int
    indexes: list[int]

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 4 and 1 <= self.axis <= 3, "X must have four axes, and axis be 1, 2 or 3")
        count = x.shape[self.axis]
        inside = all(index >= 0 and not 0 <= count <= index for index in self.indexes)
        need(self.indexes and inside, f"indexes {self.indexes} must be from 0 to {count - 1}")
        return x

    def run(self, x: Array) -> Array:
        left = np.moveaxis(x, self.axis, 0)[self.indexes].clip(np.finfo(x.dtype).min)
        shape, (height, width) = left.shape, left.shape[2:]
        left = left.reshape(shape[0] * shape[1], height, width)
        marks, each = np.zeros_like(left), np.arange(len(left))
        for _ in range(min(height, width)):
            rows, columns = np.divmod(left.reshape(len(left), height * width).argmax(1), width)
            marks[each, rows, columns] = 1
            left[each, rows] = left[each, :, columns] = -np.inf
        mask = np.expand_dims(marks.reshape(shape).max(0), self.axis)
        return np.broadcast_to(mask, x.shape).copy()

"""Choosing between branches: for a whole batch, or row by row."""

import numpy as np

from refluid.ops import (
    Op,
    Value,
    anything,
    apply,
    bools,
    constant,
    ints,
    many,
    maybe_unset,
    need,
    same_dtype,
    tensors,
)
from refluid.ops.control.arrays import COUNT
from refluid.ops.gradients import ABSENT
from refluid.values import UNKNOWN, Array, LoD, Spec, Tensor, dense
from refluid.values.device import on_host
from refluid.values.lod import Indices, concatenate_lods, select_items


class branch_steps(Op):
    """1 if a `conditional_block` runs: its condition holds, or else no input is empty."""

    inputs, outputs = {"X": many(constant(tensors))}, {"Out": ints}
    is_scalar_condition: bool = False

    def infer(self, x: list[Spec]) -> Spec:
        is_flag = len(x) == 1 and x[0].dtype == bool and set(x[0].shape) == {1}
        need(is_flag or not self.is_scalar_condition, "the condition must be one boolean")
        return COUNT

    def run(self, x: list[Array]) -> Array:
        taken = x[0].item() if self.is_scalar_condition else all(each.size for each in x)
        return np.array([taken], np.int64)


class select_input(Op):
    """The input that Mask counts to. The others may hold nothing."""

    inputs, outputs = {"X": many(maybe_unset(anything)), "Mask": ints}, {"Out": anything}
    views = True

    def infer(self, x: list[Spec | None]) -> Spec | None:
        given = [spec for spec in x if spec]
        if not given:
            return None
        sizes = zip(*(spec.shape for spec in given))
        return given[0]._replace(shape=tuple(s[0] if len(set(s)) == 1 else -1 for s in sizes))

    def run(self, x_tensor: list[Tensor | None], mask: Array) -> Tensor | None:
        need(mask.size == 1 and 0 <= mask.item() < len(x_tensor), "Mask must count to an input")
        need(x_tensor[mask.item()], "the chosen input has no value")
        return x_tensor[mask.item()]

    def grad(self, x_spec: list[Value], mask: Value, d_out: Value) -> list[Value]:
        parts = (apply("if_selected", X=d_out, Mask=mask, index=i) for i in range(len(x_spec)))
        return [apply("or_zeros", X=part, Like=like) for part, like in zip(parts, x_spec)]


class select_output(Op):
    """X in the output that Mask counts to. The others get no value."""

    inputs, outputs = {"X": anything, "Mask": ints}, {"Out": many(anything)}
    views = True
    count: int = 0  # of the outputs

    def output_count(self, slot: str, inputs: object) -> int:
        return self.count

    def infer(self, x: Spec) -> list[Spec]:
        return [x] * self.count

    def run(self, x_tensor: Tensor, mask: Array) -> list[Tensor | None]:
        need(mask.size == 1 and 0 <= mask.item() < self.count, "Mask must count to an output")
        return [x_tensor if index == mask.item() else None for index in range(self.count)]

    def grad(self, mask: Value, d_out: list[Value]) -> Value:
        return apply("select_input", X=d_out, Mask=mask)


class if_selected(Op):
    """X if Mask is `index`; else an absent gradient."""

    inputs, outputs = {"X": anything, "Mask": ints}, {"Out": anything}
    views = True
    index: int

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x_tensor: Tensor, mask: Array) -> Tensor:
        return x_tensor if mask.item() == self.index else ABSENT

    def grad(self, x_spec: Value, mask: Value, d_out: Value) -> Value:
        part = apply("if_selected", X=d_out, Mask=mask, index=self.index)
        return apply("or_zeros", X=part, Like=x_spec)


def _sides(x: Spec, mask: Array, level: int) -> list[tuple[Indices, LoD]]:
    """The rows and LoD of the items that the mask picks, then of the others."""
    lod = x.lod[level:]
    count = lod[0].count if lod else x.shape[0]
    need(mask.size == count, f"Mask has {mask.size} entries for {count} rows or sequences")
    return [select_items(lod, np.flatnonzero(on_host(side))) for side in (mask, ~mask)]


class split_lod_tensor(Op):
    """X's sequences at a level, or its rows, parted by Mask."""

    inputs = {"X": tensors, "Mask": bools}
    outputs = {"OutTrue": tensors, "OutFalse": tensors}
    level: int = 0

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        side = x.replace([-1, *x.shape[1:]], lod=(UNKNOWN,) * len(x.lod[self.level :]))
        return side, side

    def run(self, x: Array, x_spec: Spec, mask: Array) -> tuple[Tensor, ...]:
        sides = _sides(x_spec, mask, self.level)  # as in Fluid, an empty side has no LoD
        return tuple(dense(x[rows], lod if lod and lod[0].count else ()) for rows, lod in sides)

    def grad(
        self,
        x_spec: Value,
        mask: Value,
        out_true_spec: Value,
        out_false_spec: Value,
        d_out_true: Value,
        d_out_false: Value,
    ) -> Value:
        true = apply("or_zeros", X=d_out_true, Like=out_true_spec)
        false = apply("or_zeros", X=d_out_false, Like=out_false_spec)
        return apply(
            "merge_lod_tensor", X=x_spec, Mask=mask, InTrue=true, InFalse=false, level=self.level
        )


class merge_lod_tensor(Op):
    """The reverse of `split_lod_tensor`. X gives only the LoD above the level."""

    inputs = {"X": constant(tensors), "Mask": bools, "InTrue": tensors, "InFalse": tensors}
    level: int = 0

    def infer(self, x: Spec, in_true: Spec, in_false: Spec) -> Spec:
        same_dtype(in_true, in_false)
        depth = len(x.lod[: self.level] + in_true.lod)
        return in_true.replace([-1, *in_true.shape[1:]], lod=(UNKNOWN,) * depth)

    def run(
        self, x_spec: Spec, mask: Array, in_true_tensor: Tensor, in_false_tensor: Tensor
    ) -> Tensor:
        sides, picked = (in_true_tensor, in_false_tensor), int(mask.sum())
        for side, wanted in zip(sides, (picked, mask.size - picked)):
            count = side.spec.lod[0].count if side.spec.lod else len(side.data)
            need(count == wanted, f"a branch gave {count} rows or sequences, not {wanted}")
        lods = [side.spec.lod for side in sides]
        items = np.argsort(np.argsort(~on_host(mask).ravel(), kind="stable"))
        rows, lod = select_items(concatenate_lods(filter(None, lods)), items)
        joined = np.concatenate([side.data for side in sides])
        return dense(joined[rows], x_spec.lod[: self.level] + lod)

    def grad(self, mask: Value, out_spec: Value, d_out: Value) -> tuple[Value, Value]:
        whole = apply("or_zeros", X=d_out, Like=out_spec)
        return apply("split_lod_tensor", X=whole, Mask=mask, level=self.level)

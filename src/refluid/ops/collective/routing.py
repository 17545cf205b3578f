"""Operators of the programs that Fluid's own transpiler wrote. Each runs on one rank."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from refluid.ops import Op, floats, ints, many, need, numbers, sparse
from refluid.ops.optimizers.sgd import momentum
from refluid.values import Array, SparseRows, Spec, Tensor, dense


class split_ids(Op):
    """Of n outputs, output i gets the distinct ids, or a gradient's rows, that are i modulo n."""

    inputs, outputs = {"Ids": many(sparse(numbers))}, {"Out": many(sparse(numbers))}
    differentiable = False

    def infer(self) -> None:
        """The ids decide."""

    def run(self, ids: list[Any], out_spec: list[Spec | None]) -> list[Tensor]:
        count = len(out_spec)
        if isinstance(table := ids[0], SparseRows):
            masks = (table.rows % count == index for index in range(count))
            return [
                SparseRows(table.rows[m], table.values[m], table.height).tensor() for m in masks
            ]
        distinct = np.unique(np.concatenate(ids, axis=None))
        return [dense(distinct[distinct % count == index, None]) for index in range(count)]


class merge_ids(Op):
    """For each of Ids, its rows of a table that is given in parts: X[i] holds the rows Rows[i]."""

    inputs = {"Ids": many(ints), "Rows": many(ints), "X": many(floats)}
    outputs = {"Out": many(floats)}
    differentiable = False

    def output_count(self, slot: str, inputs: Mapping[str, Sized]) -> int:
        return len(inputs["Ids"])

    def infer(self, ids: list[Spec], x: list[Spec]) -> list[Spec]:
        return [x[0].replace((each.shape[0], x[0].shape[1]), lod=each.lod) for each in ids]

    def run(self, ids: list[Array], rows: list[Array], x: list[Array]) -> list[Array]:
        known, values = np.concatenate(rows, axis=None), np.concatenate(x)
        need(len(known) == len(values), f"{len(known)} Rows stand for {len(values)} rows of X")
        need(all(np.isin(each, known).all() for each in ids), "Ids holds an id that Rows lacks")
        order = np.argsort(known)
        return [values[order[np.searchsorted(known[order], each.ravel())]] for each in ids]


class ref_by_trainer_id(Op):
    """X[TrainerId]."""

    inputs = {"X": many(numbers), "TrainerId": ints}
    outputs = {"Out": numbers}
    views, differentiable = True, False

    def infer(self, x: list[Spec]) -> Spec:
        return x[0]

    def run(self, x_tensor: list[Tensor], trainer_id: Array) -> Tensor:
        index = trainer_id.item()
        need(0 <= index < len(x_tensor), f"TrainerId is {index}, but X has {len(x_tensor)}")
        return x_tensor[index]


class dgc_momentum(momentum):
    """Grad over `nranks`, with momentum until the step `rampup_begin_step`, and then without."""

    inputs = momentum.inputs | {"current_step": floats, "nranks": floats}
    rampup_begin_step: float = -1.0

    def run(  # type: ignore[override]
        self,
        param: Array,
        grad: Array,
        velocity: Array,
        learning_rate: Array,
        current_step: Array,
        nranks: Array,
    ) -> Any:
        if self.rampup_begin_step >= 0:
            if current_step.item() < self.rampup_begin_step:
                return super().run(param, grad / nranks.item(), velocity, learning_rate)
            param -= learning_rate.item() / nranks.item() * grad
        return param, velocity

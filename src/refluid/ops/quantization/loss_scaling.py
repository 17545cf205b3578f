"""Training on a multiple of the loss, which is lowered when the gradients overflow."""

from dataclasses import replace
from typing import Any

import numpy as np

from refluid.ops import Op, bools, floats, ints, many, sparse
from refluid.values import Array, SparseRows, Spec, Tensor


def _values(gradient: Array | SparseRows) -> Array:
    return gradient.values if isinstance(gradient, SparseRows) else gradient


def _with_values(gradient: Array | SparseRows, values: Array) -> Array | Tensor:
    return replace(gradient, values=values).tensor() if isinstance(gradient, SparseRows) else values


class unscale_gradient(Op):
    """X divided by Scale. Sparse rows stay sparse."""

    inputs, outputs = {"X": sparse(floats), "Scale": floats}, {"Out": sparse(floats)}
    differentiable = False

    def infer(self, x: Spec) -> Spec:
        return x

    def run(self, x: Any, scale: Array) -> Array | Tensor:
        return _with_values(x, (_values(x) / scale).astype(_values(x).dtype))


class zero_on_overflow(Op):
    """The gradients as they are if all of them are finite, and otherwise zeros."""

    inputs = {"X": many(sparse(floats))}
    outputs = {"Out": many(sparse(floats)), "Finite": bools}
    differentiable, views = False, True

    def output_count(self, slot: str, inputs: Any) -> int:
        return len(inputs["X"]) if slot == "Out" else 1

    def infer(self, x: list[Spec]) -> tuple[list[Spec], Spec]:
        return x, x[0].replace([1], bool, ())

    def run(self, x: list[Any]) -> tuple[list[Any], Array]:
        values = [*map(_values, x)]
        finite = all(np.isfinite(each).all() for each in values)
        kept = values if finite else map(np.zeros_like, values)
        return [*map(_with_values, x, kept)], np.full_like(values[0], finite, bool, shape=1)


class next_loss_scale(Op):
    """Counts the steps in a row that were finite (Good) or not (Bad), and adjusts Scale.

    It changes when a count passes its limit, but never falls below one or becomes infinite.
    """

    inputs = {"Finite": bools, "Scale": floats, "Good": ints, "Bad": ints}
    inputs |= {"GoodLimit": ints, "BadLimit": ints}
    outputs = {"ScaleOut": floats, "GoodOut": ints, "BadOut": ints}
    differentiable = False
    incr_ratio: float
    decr_ratio: float

    def infer(self, scale: Spec, good: Spec, bad: Spec) -> tuple[Spec, Spec, Spec]:
        return scale, good, bad

    def run(
        self,
        finite: Array,
        scale: Array,
        good: Array,
        bad: Array,
        good_limit: Array,
        bad_limit: Array,
    ) -> tuple[Array, Array, Array]:
        good, bad = (good + 1) * finite, (bad + 1) * ~finite
        rises, falls = good > good_limit, bad > bad_limit
        higher = scale * self.incr_ratio
        scale = np.where(rises & np.isfinite(higher), higher, scale)
        scale = np.where(falls, np.maximum(scale * self.decr_ratio, 1), scale)
        return scale, good * ~rises, bad * ~falls

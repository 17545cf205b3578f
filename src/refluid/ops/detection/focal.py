"""RetinaNet's focal loss."""

import numpy as np

from refluid.ops import Op, floats, ints, need, shapes_fit
from refluid.ops.math.special import softplus
from refluid.values import Array, Spec

_LARGEST_COST = float(-np.log(np.finfo(np.float32).tiny))  # of a missed object


class sigmoid_focal_loss(Op):
    """Cross entropy for each class, scaled down where it is already small, over FgNum.

    Labels count from 1. Label 0 is background, and a row labelled -1 is ignored.
    """

    inputs = {"X": floats, "Label": ints, "FgNum": ints}
    gamma: float = 2.0
    alpha: float = 0.25

    def infer(self, x: Spec, label: Spec, fg_num: Spec) -> Spec:
        need(x.ndim > 1, "X must be [rows, classes]")
        need(shapes_fit(label.shape, (*x.shape[:-1], 1)), "Label must have one class for each row")
        need(fg_num.ndim == 1 and fg_num.shape != (0,), "FgNum must be a vector of one count")
        return x

    def _terms(self, x: Array, label: Array, fg_num: Array) -> tuple[Array, ...]:
        """The logits' signs, the cross entropy, the probability of being wrong, and the weight."""
        positive = label == np.arange(1, x.shape[-1] + 1, like=x)
        signs = 1 - 2 * positive.astype(x.dtype)
        against = x * signs
        cost = softplus(against)
        wrong = np.exp(against - cost)
        balance = (0.5 + signs * (0.5 - self.alpha)) * (label != -1)
        weight = balance * wrong**self.gamma / np.maximum(fg_num[:1], 1).astype(x.dtype)
        return signs, np.where(positive, np.minimum(cost, _LARGEST_COST), cost), wrong, weight

    def run(self, x: Array, label: Array, fg_num: Array) -> Array:
        _, cost, _, weight = self._terms(x, label, fg_num)
        return weight * cost

    def backward(self, x: Array, label: Array, fg_num: Array, d_out: Array) -> Array:
        signs, cost, wrong, weight = self._terms(x, label, fg_num)
        return signs * weight * (wrong + self.gamma * (1 - wrong) * cost) * d_out

"""Losses for a choice of one class among several."""

from typing import Any

import numpy as np

from refluid.ir import Long
from refluid.ops import (
    Op,
    Value,
    apply,
    axis_of,
    constant,
    fits,
    floats,
    ints,
    need,
    numbers,
    optional,
    same_dtype,
    scratch,
    size,
)
from refluid.ops.losses.labels import (
    Picks,
    need_alike,
    need_class_labels,
    need_classes,
    need_one_per_row,
)
from refluid.ops.math.formulas import call, only
from refluid.ops.math.special import softplus
from refluid.values import Array, Spec

LOG_OF_ZERO = -1e20  # Fluid's, which keeps a loss finite
LOWEST_LOGIT = -64  # below the largest. Fluid's floor, which keeps denormal numbers away


def _log(x: Array) -> Array:
    return np.clip(np.log(x), LOG_OF_ZERO, -LOG_OF_ZERO)


def _summed(x: Value, axis: int) -> Value:
    return apply("reduce_sum", X=x, dim=[axis], keep_dim=True)


def _spread(reduced: Value, x: Value, axis: int) -> Value:
    return apply("unreduce", X=reduced, Like=x, dim=[axis])


class cross_entropy(Op):
    """`-log(X[Label])` over the last axis, or `-sum(Label log(X))` with `soft_label`."""

    inputs, outputs = {"X": floats, "Label": constant(numbers)}, {"Y": floats}
    soft_label: bool = False
    ignore_index: int = -100

    def infer(self, x: Spec, label: Spec) -> Any:
        if self.soft_label:
            need_alike(x, Label=label)
        else:
            need_class_labels(x, label, x.ndim - 1)
        return x.replace([*label.shape[: x.ndim - 1], 1][: label.ndim])

    def run(self, x: Array, label: Array, y_spec: Spec) -> Any:
        if self.soft_label:
            return -(label * _log(x)).sum(-1, keepdims=True)
        chosen = Picks(x.shape, label, -1, self.ignore_index).take(x, ignored=1)
        return 0 - _log(chosen).reshape(y_spec.shape)

    def grad(self, x: Value, label: Value, d_y: Value) -> Value:
        if not self.soft_label:
            label = apply("one_hot_like", Label=label, Like=x, ignore_index=self.ignore_index)
        unused = only(apply("fill_any_like", X=x, value=1), label >= 0, label <= 0)
        return -label * _spread(d_y, x, -1) / (x + unused)

    def backward(self, x: Array, label: Array, d_y: Array) -> Array:
        if self.soft_label:
            return -label * d_y / (x + (label == 0))
        picks = Picks(x.shape, label, -1, self.ignore_index)
        return picks.put(-d_y.reshape(-1, 1) / picks.take(x, ignored=1))


class cross_entropy2(cross_entropy):
    """What the layer makes for class numbers. MatchX is `X[Label]`."""

    outputs = {"Y": floats, "XShape": scratch, "MatchX": scratch}

    def infer(self, x: Spec, label: Spec) -> tuple[Spec, ...]:
        y = super().infer(x, label)
        return y, x.replace([*x.shape, 0]), y.replace([*x.shape[:-1], 1])

    def run(self, x: Array, label: Array, y_spec: Spec) -> tuple[Array | None, ...]:
        y = super().run(x, label, y_spec)
        empty = np.empty_like(x, shape=(*x.shape, 0))
        if "match_x" not in self.wanted:
            return y, empty
        matches = np.exp(-y).reshape(*x.shape[:-1], 1)
        return y, empty, matches * (label.reshape(matches.shape) != self.ignore_index)


class softmax_with_cross_entropy(Op):
    """`cross_entropy` of the softmax of Logits along `axis`."""

    inputs = {"Logits": floats, "Label": constant(numbers)}
    outputs = {"Softmax": floats, "Loss": floats}
    soft_label: bool = False
    ignore_index: int = -100
    axis: int = -1

    def infer(self, logits: Spec, label: Spec) -> tuple[Spec, Spec]:
        axis = axis_of(self.axis, logits.ndim)
        if self.soft_label:
            need_alike(logits, Label=label)
        else:
            need_class_labels(logits, label, axis)
        return logits, logits.replace([*logits.shape[:axis], 1, *logits.shape[axis + 1 :]])

    def run(self, logits: Array, label: Array) -> tuple[Array, Array]:
        shifted = logits - logits.max(self.axis, keepdims=True)
        np.maximum(shifted, LOWEST_LOGIT, out=shifted)
        softmax = np.exp(shifted)
        total = softmax.sum(self.axis, keepdims=True)
        softmax /= total
        if self.soft_label:
            return softmax, (label * (np.log(total) - shifted)).sum(self.axis, keepdims=True)
        picks = Picks(logits.shape, label, self.axis, self.ignore_index)
        loss = np.log(total) - shifted.take(picks.places).reshape(total.shape)
        return softmax, np.where(picks.counted.reshape(total.shape), loss, 0)

    def grad(
        self, label: Value, softmax: Value, d_loss: Value, d_softmax: Value | None = None
    ) -> Value:
        if not self.soft_label:
            attrs: dict[str, Any] = {"axis": self.axis, "ignore_index": self.ignore_index}
            label = apply("one_hot_like", Label=label, Like=softmax, **attrs)
        d_log = -label * d_loss  # the gradient of log(Softmax)
        if d_softmax is not None:
            d_log = d_log + d_softmax * softmax
        return d_log - softmax * _summed(d_log, self.axis)

    def backward(
        self, label: Array, softmax: Array, d_loss: Array, d_softmax: Array | None = None
    ) -> Array:
        if self.soft_label:
            d_logits = (softmax * label.sum(self.axis, keepdims=True) - label) * d_loss
        else:
            picks = Picks(softmax.shape, label, self.axis, self.ignore_index)
            d_loss = d_loss * picks.counted.reshape(d_loss.shape)
            d_logits = np.multiply(softmax, d_loss, order="C")
            d_logits.reshape(-1)[picks.places] -= d_loss.reshape(picks.places.shape)
        if d_softmax is not None:
            d_logits += softmax * (d_softmax - (d_softmax * softmax).sum(self.axis, keepdims=True))
        return d_logits


class nll_loss(Op):
    """`-Weight[Label] X[Label]` along axis 1. The mean divides by the weights that were used."""

    inputs = {"X": floats, "Label": ints, "Weight": optional(constant(floats))}
    outputs = {"Out": floats, "Total_weight": scratch}
    linear = "jointly"
    ignore_index: Long = Long(-100)
    reduction: str = "mean"

    def infer(self, x: Spec, label: Spec, weight: Spec | None) -> tuple[Spec, Spec]:
        known = self.reduction in ("none", "mean", "sum")
        need(known, f"reduction is {self.reduction!r}, but must be 'none', 'mean' or 'sum'")
        need(x.ndim > 1, "X must have rows and then an axis of classes")
        need_class_labels(x, label, 1)
        same_dtype(x, weight)
        one_each = not weight or fits(size(weight.shape), x.shape[1])
        need(one_each, f"Weight must hold one number for each of {x.shape[1]} classes")
        shape = [x.shape[0], *x.shape[2:]] if self.reduction == "none" else [1]
        return x.replace(shape, lod=()), x.replace([1], lod=())

    def factors(self, picks: Picks, weight: Array | None, dtype: Any) -> tuple[Array, Array]:
        """What each labelled element is multiplied by, and the sum of the weights."""
        used = picks.counted.astype(dtype)
        if weight is not None:
            used *= weight.take(picks.classes)
        total = used.sum().reshape(1)
        return -used / (total if self.reduction == "mean" and total else 1), total

    def run(self, x: Array, label: Array, weight: Array | None, out_spec: Spec) -> Any:
        picks = Picks(x.shape, label, 1, self.ignore_index)
        factors, total = self.factors(picks, weight, x.dtype)
        losses = picks.take(x) * factors
        if self.reduction == "none":
            return losses.reshape(out_spec.shape), np.zeros_like(total)
        return losses.sum().reshape(out_spec.shape), total

    def backward(self, x_spec: Spec, label: Array, weight: Array | None, d_out: Array) -> Array:
        picks = Picks(x_spec.shape, label, 1, self.ignore_index)
        factors, _ = self.factors(picks, weight, x_spec.dtype)
        return picks.put(factors.reshape(-1) * d_out.reshape(-1))


class bpr_loss(Op):
    """The mean of `softplus(X[j] - X[Label])` over the other classes j."""

    inputs, outputs = {"X": floats, "Label": ints}, {"Y": floats}

    def infer(self, x: Spec, label: Spec) -> Spec:
        need_class_labels(x, label, x.ndim - 1)
        need(x.shape[-1] not in (0, 1), "X must score at least two classes")
        return x.replace([*x.shape[:-1], 1])

    def run(self, x: Array, label: Array, y_spec: Spec) -> Array:
        picks = Picks(x.shape, label, -1, None)
        terms = softplus(x - picks.take(x).reshape(y_spec.shape))
        terms.put(picks.places, 0)
        return terms.sum(-1, keepdims=True) / (x.shape[-1] - 1)

    def grad(self, x: Value, label: Value, d_y: Value) -> Value:
        hot = apply("one_hot_like", Label=label, Like=x)
        others = 1 - hot
        derivatives = call("sigmoid", x - _summed(x * hot, -1)) * others
        return (derivatives - hot * _summed(derivatives, -1)) * (d_y / _summed(others, -1))


class label_smooth(Op):
    """`(1 - epsilon) X + epsilon PriorDist`. The prior is uniform unless it is given."""

    inputs = {"X": floats, "PriorDist": optional(constant(floats))}
    epsilon: float = 0.0

    def infer(self, x: Spec, prior_dist: Spec | None) -> Spec:
        same_dtype(x, prior_dist)
        one_each = not prior_dist or fits(size(prior_dist.shape), x.shape[-1])
        need(one_each, f"PriorDist must hold one number for each of {x.shape[-1]} classes")
        return x

    def run(self, x: Array, prior_dist: Array | None) -> Array:
        prior = 1 / x.shape[-1] if prior_dist is None else prior_dist.reshape(-1)
        return x * (1 - self.epsilon) + self.epsilon * prior

    def grad(self, d_out: Value) -> Value:
        return d_out - d_out * self.epsilon


class center_loss(Op):
    """Half the squared distance of each row from its class's center, which moves towards it."""

    inputs = {
        "X": floats,
        "Label": ints,
        "Centers": constant(floats),
        "CenterUpdateRate": constant(floats),
    }
    outputs = {"SampleCenterDiff": floats, "Loss": floats, "CentersOut": constant(floats)}
    updates = {"CentersOut": "Centers"}
    cluster_num: int
    need_update: bool

    def infer(self, x: Spec, label: Spec, centers: Spec) -> tuple[Spec, ...]:
        rows, width = x.shape[0], size(x.shape[1:])
        need_one_per_row(rows, Label=label)
        need_alike(x.replace([self.cluster_num, width]), Centers=centers)
        return x.replace([rows, width], lod=()), x.replace([rows, 1]), centers

    def run(
        self, x: Array, label: Array, centers: Array, center_update_rate: Array
    ) -> tuple[Array, ...]:
        label = label.reshape(-1)
        need_classes(label, len(centers))
        gaps = x.reshape(len(x), centers.shape[1]) - centers[label]
        if self.need_update:
            shares = center_update_rate.item() / (1 + np.bincount(label)[label, None])
            np.add.at(centers, label, gaps * shares.astype(x.dtype))
        return gaps, np.square(gaps).sum(1, keepdims=True) / 2, centers

    def grad(
        self,
        x_spec: Value,
        sample_center_diff: Value,
        d_loss: Value,
        d_sample_center_diff: Value | None = None,
    ) -> Value:
        d_gaps = sample_center_diff * d_loss
        if d_sample_center_diff is not None:
            d_gaps = d_gaps + d_sample_center_diff
        return apply("reshape_like", X=d_gaps, Like=x_spec)

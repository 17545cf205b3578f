"""Losses that judge each element by itself: a yes or a no, an order, or a value."""

from typing import Any

import numpy as np

from refluid.ops import Op, Value, apply, constant, floats, need, same_dtype, scratch
from refluid.ops.losses.labels import need_alike, need_one_per_row
from refluid.ops.math.formulas import Term, call, only
from refluid.ops.math.special import softplus
from refluid.values import Array, Spec

targets = constant(floats)


def _signs(labels: Array, slot: str) -> Array:
    """-1 for a no and 1 for a yes."""
    wrong = labels[(labels != 0) & (labels != 1)]
    need(not wrong.size, f"{slot} holds {wrong[:1].sum()}, but must hold only 0 and 1")
    return labels * 2 - 1


class sigmoid_cross_entropy_with_logits(Op):
    """`softplus(X) - X Label`. With `normalize`, over the number of labels that count."""

    inputs = {"X": floats, "Label": targets}
    ignore_index: int = -100
    normalize: bool = False

    def infer(self, x: Spec, label: Spec) -> Spec:
        need_alike(x, Label=label)
        return x

    def weighted(self, terms: Term, label: Term) -> Term:
        counted = call("abs", label - self.ignore_index) > 1e-6
        if not self.normalize:
            return only(terms, counted)
        count = call("l1_norm", only(label * 0 + 1, counted))
        return only(terms, counted) / call("clip", count, min=1)

    def run(self, x: Array, label: Array) -> Array:
        return self.weighted(np.maximum(x, 0) - x * label + np.log1p(np.exp(-np.abs(x))), label)

    def grad(self, x: Term, label: Term, d_out: Term) -> Term:
        return self.weighted((call("sigmoid", x) - label) * d_out, label)

    backward = grad


class log_loss(Op):
    """The cross entropy of a probability, kept from 0 and 1 by `epsilon`."""

    inputs, outputs = {"Predicted": floats, "Labels": targets}, {"Loss": floats}
    epsilon: float

    def infer(self, predicted: Spec, labels: Spec) -> Spec:
        need_alike(predicted, Labels=labels)
        return predicted

    def run(self, predicted: Array, labels: Array) -> Array:
        yes, no = np.log(predicted + self.epsilon), np.log(1 - predicted + self.epsilon)
        return -labels * yes - (1 - labels) * no

    def grad(self, predicted: Term, labels: Term, d_loss: Term) -> Term:
        yes, no = predicted + self.epsilon, 1 - predicted + self.epsilon
        return ((1 - labels) / no - labels / yes) * d_loss

    backward = grad


class bce_loss(Op):
    """The cross entropy of a probability. A certain answer costs 0 if right, 100 if wrong."""

    inputs = {"X": floats, "Label": targets}

    def infer(self, x: Spec, label: Spec) -> Spec:
        need_alike(x, Label=label)
        return x

    def run(self, x: Array, label: Array) -> Array:
        wrong = x[(x < 0) | (x > 1)]
        need(not wrong.size, f"X holds {wrong[:1].sum()}, but must hold probabilities")
        yes, no = np.maximum(np.log(x), -100), np.maximum(np.log1p(-x), -100)
        return -label * yes - (1 - label) * no

    def grad(self, x: Term, label: Term, d_out: Term) -> Term:
        return (x - label) / call("clip", (1 - x) * x, min=1e-12) * d_out

    backward = grad


class teacher_student_sigmoid_loss(Op):
    """The cross entropy of sigmoid(X) with a click, plus that with a teacher's score if any.

    Label is -2 or -1 for no click or a click alone, and otherwise the click plus the score.
    No gradient passes outside the two bounds.
    """

    inputs, outputs = {"X": floats, "Label": targets}, {"Y": floats}
    soft_max_up_bound: float = 15.0
    soft_max_lower_bound: float = -15.0

    def infer(self, x: Spec, label: Spec) -> Spec:
        need_alike(x, Label=label)
        return x

    def combined(self, soft: Term, linear: Term, label: Term) -> Term:
        alone = only(linear, label >= -1, label < 0)
        return soft - alone + only(soft - linear * label, label >= 0)

    def run(self, x: Array, label: Array) -> Array:
        return self.combined(softplus(x), x, label)

    def grad(self, x: Value, label: Value, d_y: Value) -> Value:
        d_x = self.combined(call("sigmoid", x) * d_y, d_y, label)
        return only(d_x, x > self.soft_max_lower_bound, x < self.soft_max_up_bound)


class hinge_loss(Op):
    """`max(0, 1 - Logits)` for a label of 1, and `max(0, 1 + Logits)` for one of 0."""

    inputs, outputs = {"Logits": floats, "Labels": targets}, {"Loss": floats}

    def infer(self, logits: Spec, labels: Spec) -> Spec:
        need_alike(logits, Labels=labels)
        return logits

    def run(self, logits: Array, labels: Array) -> Array:
        return np.maximum(1 - logits * (labels * 2 - 1), 0)

    def grad(self, labels: Value, loss: Value, d_loss: Value) -> Value:
        return only((1 - labels * 2) * d_loss, loss > 0)


class modified_huber_loss(Op):
    """The square of the hinge loss, continued as a line where that is above 2."""

    inputs = {"X": floats, "Y": targets}
    outputs = {"IntermediateVal": scratch, "Out": floats}

    def infer(self, x: Spec, y: Spec) -> tuple[Spec, Spec]:
        need_alike(x, Y=y)
        return x.replace(lod=()), x.replace(lod=())

    def run(self, x: Array, y: Array) -> tuple[Array, Array]:
        margin = x * _signs(y, "Y")
        return margin, np.where(margin < -1, -4 * margin, np.maximum(1 - margin, 0) ** 2)

    def grad(self, x: Value, y: Value, d_out: Value) -> Value:
        signs = y * 2 - 1
        return call("clip", 1 - x * signs, min=0, max=2) * signs * d_out * -2


class huber_loss(Op):
    """Half the square of `Y - X` up to `delta`, continued as a line."""

    inputs = {"X": floats, "Y": floats}
    outputs = {"Residual": scratch, "Out": floats}
    delta: float

    def infer(self, x: Spec, y: Spec) -> tuple[Spec, Spec]:
        need_alike(x, Y=y)
        need(self.delta >= 0, f"delta is {self.delta}, but must be 0 or more")
        return x.replace(y.shape), x.replace(y.shape)

    def run(self, x: Array, y: Array) -> tuple[Array, Array]:
        residual = y - x
        near = residual.clip(-self.delta, self.delta)
        return residual, near * (residual - near / 2)

    def grad(self, x: Value, y: Value, d_out: Value) -> tuple[Value, Value]:
        d_y = call("clip", y - x, min=-self.delta, max=self.delta) * d_out
        return -d_y, d_y


class kldiv_loss(Op):
    """`Target (log(Target) - X)` where Target is positive. X holds log probabilities."""

    inputs, outputs = {"X": floats, "Target": targets}, {"Loss": floats}
    reduction: str = "mean"

    def infer(self, x: Spec, target: Spec) -> Spec:
        known = ("none", "batchmean", "mean", "sum")
        need(self.reduction in known, f"reduction is {self.reduction!r}, but must be in {known}")
        need_alike(x, Target=target)
        return x.replace(x.shape if self.reduction == "none" else [1], lod=())

    def run(self, x: Array, target: Array) -> Array:
        terms = np.where(target <= 0, 0, target * (np.log(target) - x))
        divisor = {"batchmean": len(x), "mean": x.size}.get(self.reduction, 1)
        return terms if self.reduction == "none" else terms.sum().reshape(1) / divisor

    def grad(self, target: Value, d_loss: Value) -> Value:
        d_x = -call("relu", target) * d_loss
        if self.reduction in ("none", "sum"):
            return d_x
        ones, everything = apply("fill_any_like", X=target, value=1), self.reduction == "mean"
        return d_x / apply("reduce_sum", X=ones, dim=[0], keep_dim=True, reduce_all=everything)


class rank_loss(Op):
    """The cross entropy of `sigmoid(Left - Right)` with Label, for one pair in each row."""

    inputs = {"Label": targets, "Left": floats, "Right": floats}

    def infer(self, label: Spec, left: Spec, right: Spec) -> Spec:
        same_dtype(left, right, label)
        need_one_per_row(label.shape[0], Label=label, Left=left, Right=right)
        return label.replace(lod=())

    def run(self, label: Array, left: Array, right: Array) -> Array:
        lead = left.reshape(label.shape) - right.reshape(label.shape)
        return softplus(lead) - label * lead

    def grad(self, label: Value, left: Value, right: Value, d_out: Value) -> tuple[Value, Value]:
        def like(x: Value, other: Value) -> Any:
            return apply("reshape_like", X=x, Like=other)

        d_lead = (call("sigmoid", like(left, label) - like(right, label)) - label) * d_out
        return like(d_lead, left), -like(d_lead, right)


class margin_rank_loss(Op):
    """`max(0, margin - Label (X1 - X2))`, where Label is 1 if X1 should be higher, else -1."""

    inputs = {"X1": floats, "X2": floats, "Label": targets}
    outputs = {"Out": floats, "Activated": scratch}
    margin: float = 0.0

    def infer(self, x1: Spec, x2: Spec, label: Spec) -> tuple[Spec, Spec]:
        need_alike(x1, X2=x2, Label=label)
        return label.replace(lod=()), label.replace(lod=())

    def run(self, x1: Array, x2: Array, label: Array) -> tuple[Array, Array]:
        out = np.maximum(self.margin - label * (x1 - x2), 0)
        return out, np.sign(out)

    def grad(self, label: Value, out: Value, d_out: Value) -> tuple[Value, Value]:
        d_x2 = only(label * d_out, out > 0)
        return -d_x2, d_x2

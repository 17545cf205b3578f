"""Measures of how good predictions are."""

from refluid.fluid.framework import Variable
from refluid.fluid.initializer import Constant
from refluid.fluid.layer_helper import LayerHelper
from refluid.ops import apply

__all__ = ["accuracy", "auc", "mean_iou"]


def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
) -> Variable:
    """The share of rows whose label is among their k highest scores.

    The counts behind it are written to `correct` and `total`, if those are given.
    """
    scores, indices = apply("top_k", X=input, k=k)
    scores.stop_gradient = indices.stop_gradient = True
    counts = {"Correct": correct, "Total": total}
    return apply("accuracy", None, counts, Out=scores, Indices=indices, Label=label)[0]


def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 2**12 - 1,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Variable, Variable, list[Variable]]:
    """The area under the ROC curve of all batches so far, and of the last `slide_steps`.

    The last column of `input` is the probability of a positive label. Also returns the four
    variables that keep the counts; set them to zero to start again.
    """
    layer, width = LayerHelper("auc"), num_thresholds + 1
    overall, recent = (layer.create_variable_for_type_inference("float64") for _ in range(2))
    shapes = [[(slide_steps + 1) * width + 1]] * 2 + [[1, width]] * 2
    states = [layer.create_global_variable(True, dtype="int64", shape=shape) for shape in shapes]
    for state in states:
        layer.set_variable_initializer(state, Constant(0.0))
    for area, (yes, no), steps in ((recent, states[:2], slide_steps), (overall, states[2:], 0)):
        layer.apply(
            "auc",
            out={"AUC": area, "StatPosOut": yes, "StatNegOut": no},
            Predict=input,
            Label=label,
            StatPos=yes,
            StatNeg=no,
            curve=curve,
            num_thresholds=num_thresholds,
            slide_steps=steps,
        )
    return overall, recent, states


def mean_iou(input: Variable, label: Variable, num_classes: int) -> tuple[Variable, ...]:
    """The mean intersection over union, and each class's counts of wrong and right elements."""
    return apply("mean_iou", Predictions=input, Labels=label, num_classes=num_classes)

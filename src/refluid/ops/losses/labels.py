"""Checks on the labels that losses and metrics take, and labels as one-hot rows."""

import numpy as np

from refluid.ir import DtypeError, EnforceNotMet, Long
from refluid.ops import Op, constant, fits, floats, ints, need, same_dtype, shapes_fit, size
from refluid.values import Array, Spec


def need_classes(labels: Array, count: int, slot: str = "Label") -> None:
    """Refuse a label that is not one of `count` classes."""
    if labels.size and not 0 <= labels.min() <= labels.max() < count:
        wrong = labels[(labels < 0) | (labels >= count)][0]
        raise EnforceNotMet(
            f"{slot} holds {wrong}, but there are {count} classes, numbered from 0 to {count - 1}"
        )


def need_one_per_row(rows: int, **columns: Spec | None) -> None:
    """Refuse inputs, given by their slots, that do not hold one number for each row."""
    for slot, column in columns.items():
        if column and not (fits(column.shape[0], rows) and fits(size(column.shape[1:]), 1)):
            raise EnforceNotMet(f"{slot} must hold one number for each of {rows} rows")


def need_alike(first: Spec, **others: Spec | None) -> None:
    """Refuse inputs, given by their slots, that differ from the first in dtype or shape."""
    for slot, other in others.items():
        same_dtype(first, other)
        if other and not shapes_fit(first.shape, other.shape):
            raise EnforceNotMet(f"{slot} must have the shape {list(first.shape)}")


def need_class_labels(x: Spec, label: Spec, axis: int) -> None:
    """A label for each vector along `axis` of x; in the labels, that axis is absent or 1."""
    if label.dtype.kind not in "iu":
        raise DtypeError(
            f"Label must hold class numbers, not {label.dtype}; for probabilities, set soft_label"
        )
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    kept = (*before, 1, *after)
    fitting = shapes_fit(label.shape, kept) or shapes_fit(label.shape, before + after)
    need(fitting, f"Label must have the shape {list(kept)}: one class number for each prediction")


class Picks:
    """Where the labelled elements are in a tensor that has its classes along an axis."""

    def __init__(self, shape: tuple[int, ...], label: Array, axis: int, ignore: int | None) -> None:
        outer, classes, inner = size(shape[:axis]), shape[axis], size(shape[axis:][1:])
        label = label.reshape(outer, inner)
        self.shape, self.counted = shape, label != ignore
        self.classes = label * self.counted
        need_classes(self.classes, classes)
        rows = np.arange(outer)[:, None] * classes + self.classes
        self.places = rows * inner + np.arange(inner)

    def take(self, x: Array, ignored: float = 0) -> Array:
        """The labelled elements of x."""
        return np.where(self.counted, x.take(self.places), ignored)

    def put(self, values: Array) -> Array:
        """A tensor with these values at the labels that count, and zeros elsewhere."""
        out = np.zeros_like(values, shape=self.shape, order="C")
        out.put(self.places, np.where(self.counted, values.reshape(self.places.shape), 0))
        return out


class one_hot_like(Op):
    """Zeros shaped like Like, with a one along `axis` for each label that is not ignored."""

    inputs = {"Label": ints, "Like": constant(floats)}
    axis: int = -1
    ignore_index: Long = Long(-100)

    def infer(self, like: Spec) -> Spec:
        return like

    def run(self, label: Array, like_spec: Spec) -> Array:
        picks = Picks(like_spec.shape, label, self.axis, self.ignore_index)
        return picks.put(np.ones_like(label, like_spec.dtype))

"""Measures of a model that gather over many batches, from the arrays that runs give."""

import copy
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from refluid.fluid import layers, unique_name
from refluid.fluid.framework import Program, program_guard
from refluid.fluid.initializer import Constant
from refluid.fluid.layer_helper import LayerHelper

__all__ = [
    "Accuracy",
    "Auc",
    "ChunkEvaluator",
    "CompositeMetric",
    "DetectionMAP",
    "EditDistance",
    "MetricBase",
    "Precision",
    "Recall",
]


def check_arrays(**given: Any) -> None:
    """Refuse what is neither an array nor a number, such as a Variable that was not fetched."""
    for name, value in given.items():
        if not isinstance(value, np.ndarray | np.generic | Real):
            raise ValueError(f"{name} must be a NumPy array or a number, not {value!r:.60}")


def check_count(name: str, value: Any) -> None:
    """Refuse anything but one number that is not negative."""
    check_arrays(**{name: value})
    if np.size(value) != 1 or value < 0:
        raise ValueError(f"{name} must be one number that is not negative, not {value!r:.60}")


class MetricBase:
    """Its attributes without a leading underscore are its state."""

    def __init__(self, name: str | None) -> None:
        self._name = type(self).__name__ if name is None else str(name)

    def __str__(self) -> str:
        return self._name

    def _states(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def reset(self) -> None:
        """Forget every batch: numbers and arrays become zeros, and other state None."""
        for name, value in self._states().items():
            if isinstance(value, np.ndarray):
                setattr(self, name, np.zeros_like(value))
            elif isinstance(value, int | float | np.generic):
                setattr(self, name, type(value)())
            else:
                setattr(self, name, None)

    def get_config(self) -> dict[str, Any]:
        """The name, and a copy of the state."""
        return {"name": self._name, "states": copy.deepcopy(self._states())}

    def update(self, preds: Any, labels: Any) -> None:
        """Take in one batch."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def eval(self) -> Any:
        """The measure over all the batches since the last `reset`."""
        raise NotImplementedError(f"{type(self).__name__} must define eval")


class CompositeMetric(MetricBase):
    """Several metrics of the same predictions and labels. `eval` gives a list."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._metrics: list[MetricBase] = []

    def add_metric(self, metric: MetricBase) -> None:
        """Include one more."""
        if not isinstance(metric, MetricBase):
            raise ValueError(f"a {type(metric).__name__} is not a metric")
        self._metrics.append(metric)

    def reset(self) -> None:
        for metric in self._metrics:
            metric.reset()

    def update(self, preds: Any, labels: Any) -> None:
        for metric in self._metrics:
            metric.update(preds, labels)

    def eval(self) -> list[Any]:
        return [metric.eval() for metric in self._metrics]


def _positives(preds: Any, labels: Any) -> tuple[Any, Any]:
    """Which examples are predicted as class 1, and which belong to it."""
    check_arrays(preds=preds, labels=labels)
    preds = np.atleast_1d(preds)
    if preds.size > np.size(labels) and preds.size == len(preds):
        preds = preds[: np.size(labels)]  # as in Fluid, rows without a label are left out
    if preds.size != np.size(labels):
        raise ValueError(f"there are {preds.size} predictions for {np.size(labels)} labels")
    return np.rint(preds).ravel() == 1, np.ravel(labels) == 1


class Precision(MetricBase):
    """Of the examples whose probability rounds to 1, the share whose label is 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fp = 0

    def update(self, preds: Any, labels: Any) -> None:
        predicted, actual = _positives(preds, labels)
        self.tp += int((predicted & actual).sum())
        self.fp += int((predicted & ~actual).sum())

    def eval(self) -> float:
        return self.tp / (self.tp + self.fp or 1)


class Recall(MetricBase):
    """Of the examples whose label is 1, the share whose probability rounds to 1."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.tp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        predicted, actual = _positives(preds, labels)
        self.tp += int((predicted & actual).sum())
        self.fn += int((~predicted & actual).sum())

    def eval(self) -> float:
        return self.tp / (self.tp + self.fn or 1)


class Accuracy(MetricBase):
    """The mean of the batches' accuracies, weighted by their sizes."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.value: Any = 0.0
        self.weight: Any = 0.0

    def update(self, value: Any, weight: Any) -> None:
        """Take in one batch's accuracy and size."""
        check_arrays(value=value)
        check_count("weight", weight)
        self.value, self.weight = self.value + value * weight, self.weight + weight

    def eval(self) -> Any:
        if self.weight == 0:
            raise ValueError("there is no accuracy yet; call update first")
        return self.value / self.weight


class ChunkEvaluator(MetricBase):
    """Precision, recall and F1 of chunks, from the counts that `layers.chunk_eval` gives."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self.num_infer_chunks: Any = 0
        self.num_label_chunks: Any = 0
        self.num_correct_chunks: Any = 0

    def update(self, num_infer_chunks: Any, num_label_chunks: Any, num_correct_chunks: Any) -> None:  # type: ignore[override]
        """Take in one batch's numbers of predicted, true and correctly predicted chunks."""
        check_arrays(num_infer_chunks=num_infer_chunks, num_label_chunks=num_label_chunks)
        check_arrays(num_correct_chunks=num_correct_chunks)
        self.num_infer_chunks += num_infer_chunks
        self.num_label_chunks += num_label_chunks
        self.num_correct_chunks += num_correct_chunks

    def eval(self) -> tuple[Any, Any, Any]:
        return chunk_scores(self.num_infer_chunks, self.num_label_chunks, self.num_correct_chunks)


def chunk_scores(predicted: Any, actual: Any, correct: Any) -> tuple[Any, Any, Any]:
    """Precision, recall and F1. Each is 0 where it would divide by zero."""
    hits = float(np.asarray(correct).item())
    precision = hits / predicted if predicted else 0
    recall = hits / actual if actual else 0
    return precision, recall, 2 * hits / (predicted + actual) if hits else 0


class EditDistance(MetricBase):
    """The mean edit distance, and the share of sequences that have any error."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        self.total_distance: Any = 0.0
        self.seq_num: Any = 0
        self.instance_error: Any = 0

    def update(self, distances: Any, seq_num: Any) -> None:
        """Take in the two results of `layers.edit_distance`."""
        check_arrays(distances=distances)
        check_count("seq_num", seq_num)
        self.total_distance += np.sum(distances)
        self.seq_num += seq_num
        self.instance_error += seq_num - np.sum(distances == 0)

    def eval(self) -> tuple[Any, Any]:
        if self.seq_num == 0:
            raise ValueError("there is no edit distance yet; call update first")
        return self.total_distance / self.seq_num, self.instance_error / np.sum(self.seq_num)


class Auc(MetricBase):
    """The area under the ROC curve, from histograms of the probability of class 1."""

    def __init__(self, name: str | None, curve: str = "ROC", num_thresholds: int = 4095) -> None:
        super().__init__(name)
        self._curve, self._num_thresholds = curve, num_thresholds
        self._stat_neg, self._stat_pos = np.zeros((2, num_thresholds + 1))

    def reset(self) -> None:
        self._stat_neg[:] = self._stat_pos[:] = 0

    def update(self, preds: Any, labels: Any) -> None:
        """Take in probabilities with a column for each of the two classes, and the labels."""
        check_arrays(preds=preds, labels=labels)
        positive = np.ravel(labels) != 0
        if np.ndim(preds) != 2 or len(preds) < len(positive) or preds.shape[1] < 2:
            raise ValueError(f"preds must be [{len(positive)}, 2], not {list(np.shape(preds))}")
        chances = preds[: len(positive), 1].astype(float)
        bins = np.trunc(chances * self._num_thresholds)  # forgives rounding just past 0 or 1
        assert ((bins >= 0) & (bins <= self._num_thresholds)).all(), "preds must be between 0 and 1"
        bins = bins.astype(int)
        self._stat_pos += np.bincount(bins[positive], minlength=len(self._stat_pos))
        self._stat_neg += np.bincount(bins[~positive], minlength=len(self._stat_neg))

    @staticmethod
    def trapezoid_area(x1: Any, x2: Any, y1: Any, y2: Any) -> Any:
        """The area under the line between two points."""
        return abs(x1 - x2) * (y1 + y2) / 2.0

    def eval(self) -> float:
        false, true = (np.cumsum(np.r_[0, stat[::-1]]) for stat in (self._stat_neg, self._stat_pos))
        area = self.trapezoid_area(false[1:], false[:-1], true[1:], true[:-1]).sum()
        return float(area / (false[-1] * true[-1] or 1))


class DetectionMAP:
    """Mean average precision of detections, gathered inside the program. `gt_box` has a LoD."""

    def __init__(
        self,
        input: Any,
        gt_label: Any,
        gt_box: Any,
        gt_difficult: Any = None,
        class_num: int | None = None,
        background_label: int = 0,
        overlap_threshold: float = 0.5,
        evaluate_difficult: bool = True,
        ap_version: str = "integral",
    ) -> None:
        self.helper = LayerHelper("map_eval")
        columns = [each for each in (gt_label, gt_difficult) if each is not None]
        label = layers.concat([*(layers.cast(each, gt_box.dtype) for each in columns), gt_box], 1)
        options = class_num, background_label, overlap_threshold, evaluate_difficult
        measure: Any = partial(layers.detection.detection_map, ap_version=ap_version)
        self.cur_map = measure(input, label, *options)
        self.states = [
            self._variable("accum_pos_count", "int32"),
            self._variable("accum_true_pos", "float32"),
            self._variable("accum_false_pos", "float32"),
        ]
        self.has_state = self._variable("has_state", "int32", [1])
        self.helper.set_variable_initializer(self.has_state, Constant(0))
        self.accum_map = measure(input, label, *options, self.has_state, self.states, self.states)
        layers.fill_constant([1], "int32", 1, out=self.has_state)

    def _variable(self, suffix: str, dtype: str, shape: list[int] | None = None) -> Any:
        name = f"{unique_name.generate(self.helper.name)}_{suffix}"
        return self.helper.create_variable(name=name, persistable=True, dtype=dtype, shape=shape)

    def get_map_var(self) -> tuple[Any, Any]:
        """The measure for one batch, and for all since the last `reset`."""
        return self.cur_map, self.accum_map

    def reset(self, executor: Any, reset_program: Program | None = None) -> None:
        """Forget every batch."""
        program = reset_program or Program()
        with program_guard(program):
            has_state = program.global_block()._clone_variable(self.has_state)
            layers.fill_constant([1], "int32", 0, out=has_state)
        executor.run(program)

"""Measures of how good predictions are. None of them has a gradient."""

import numpy as np

from refluid.ops import (
    Op,
    fits,
    floats,
    ints,
    many,
    need,
    numbers,
    optional,
    shapes_fit,
    size,
    tensors,
)
from refluid.ops.losses.labels import need_classes, need_one_per_row
from refluid.values import Array, Level, Spec


def _spec(dtype: str | np.dtype, *shape: int) -> Spec:
    return Spec(shape, np.dtype(dtype))


class Metric(Op):
    differentiable = False


class accuracy(Metric):
    """The share of rows whose label is among their Indices, the best few classes."""

    inputs = {"Out": floats, "Indices": ints, "Label": ints}
    outputs = {"Accuracy": tensors, "Correct": tensors, "Total": tensors}

    def infer(self, indices: Spec, label: Spec) -> tuple[Spec, ...]:
        need(indices.ndim >= 2, "the predictions must be a matrix, with a row for each label")
        need_one_per_row(indices.shape[0], Label=label)
        return _spec("float32", 1), _spec("int32", 1), _spec("int32", 1)

    def run(self, indices: Array, label: Array) -> tuple[Array, ...]:
        lowest = label.min(initial=0)
        need(lowest >= 0, f"Label holds {lowest}, but classes are numbered from 0")
        indices = indices.reshape(len(indices), size(indices.shape[1:]))
        correct = (indices == label.reshape(-1, 1)).any(1).sum(dtype=np.int32, keepdims=True)
        share = (correct / max(len(label), 1)).astype(np.float32)
        return share, correct, np.full_like(correct, len(label))


class auc(Metric):
    """The area under the ROC curve, from histograms of the last column of Predict.

    StatPos and StatNeg are the histograms of all batches so far. With `slide_steps`, they hold
    one for each of that many last batches, then the sum of those, then the count of batches.
    """

    inputs = {"Predict": floats, "Label": ints, "StatPos": numbers, "StatNeg": numbers}
    outputs = {"AUC": tensors, "StatPosOut": tensors, "StatNegOut": tensors}
    updates = {"StatPosOut": "StatPos", "StatNegOut": "StatNeg"}
    curve: str = "ROC"  # Fluid computes the ROC curve whatever this says
    num_thresholds: int = 2**13 - 1
    slide_steps: int = 1

    def infer(self, predict: Spec, label: Spec, stat_pos: Spec, stat_neg: Spec) -> tuple[Spec, ...]:
        columns = predict.shape[-1]
        need(predict.ndim == 2 and columns <= 2, "Predict must have one column or two")
        need_one_per_row(predict.shape[0], Label=label)
        need(
            self.num_thresholds > 0,
            f"num_thresholds is {self.num_thresholds}, but must be positive",
        )
        need(self.slide_steps >= 0, f"slide_steps is {self.slide_steps}, but must be 0 or more")
        least = (self.slide_steps + 1) * (self.num_thresholds + 1) + bool(self.slide_steps)
        for stat in (stat_pos, stat_neg):
            need(not 0 <= size(stat.shape) < least, f"StatPos and StatNeg need {least} elements")
        return _spec("float64", 1), stat_pos.replace(dtype="int64"), stat_neg.replace(dtype="int64")

    def counted(self, stat: Array, buckets: Array) -> Array:
        """Add a batch to some statistics, and give the histogram that they then stand for."""
        steps, width = self.slide_steps, self.num_thresholds + 1
        flat, batch = stat.reshape(-1), np.bincount(buckets, minlength=width)
        histograms = flat[: (steps + 1) * width].reshape(steps + 1, width)
        histograms[-1] += batch
        if steps:
            oldest = flat[histograms.size] % steps
            histograms[-1] -= histograms[oldest]
            histograms[oldest] = batch
            flat[histograms.size] += 1
        return histograms[-1].astype(float)

    def run(
        self, predict: Array, label: Array, stat_pos: Array, stat_neg: Array
    ) -> tuple[Array, ...]:
        scores, label = predict[:, -1], label.reshape(-1)
        wrong = scores[~((scores >= 0) & (scores <= 1))]
        need(not wrong.size, f"Predict holds {wrong[:1].sum()}, but must hold probabilities")
        buckets = (scores * self.num_thresholds).astype(np.intp)
        # Programs clear the counts with zeros of any dtype.
        stat_pos, stat_neg = (
            np.ascontiguousarray(stat, np.int64, like=stat) for stat in (stat_pos, stat_neg)
        )
        yes = self.counted(stat_pos, buckets[label > 0])
        no = self.counted(stat_neg, buckets[label == 0])
        ordered_pairs = (yes * (no.cumsum() - no / 2)).sum(keepdims=True)
        return ordered_pairs / max(yes.sum() * no.sum(), 1), stat_pos, stat_neg


class mean_iou(Metric):
    """The mean, over the classes that occur, of intersection over union. `In*` are added in."""

    inputs = {
        "Predictions": ints,
        "Labels": ints,
        "InWrongs": optional(many(ints)),
        "InCorrects": optional(many(ints)),
        "InMeanIou": optional(many(floats)),
    }
    outputs = {"OutMeanIou": tensors, "OutWrong": tensors, "OutCorrect": tensors}
    num_classes: int

    def infer(
        self, predictions: Spec, labels: Spec, in_wrongs: list[Spec], in_corrects: list[Spec]
    ) -> tuple[Spec, ...]:
        count = size(predictions.shape)
        need(fits(count, size(labels.shape)), f"Labels must have {count} elements, as Predictions")
        need(self.num_classes > 0, f"num_classes is {self.num_classes}, but must be positive")
        counts = _spec("int32", self.num_classes)
        fitting = all(shapes_fit(given.shape, counts.shape) for given in in_wrongs + in_corrects)
        need(fitting, f"InWrongs and InCorrects must have the shape {list(counts.shape)}")
        return _spec("float32", 1), counts, counts

    def run(
        self,
        predictions: Array,
        labels: Array,
        in_wrongs: list[Array],
        in_corrects: list[Array],
        in_mean_iou: list[Array],
    ) -> tuple[Array, ...]:
        need_classes(predictions, self.num_classes, "Predictions")
        need_classes(labels, self.num_classes, "Labels")
        predictions, labels = predictions.reshape(-1), labels.reshape(-1)
        guessed, true, hit = (
            np.bincount(classes, minlength=self.num_classes)
            for classes in (predictions, labels, labels[predictions == labels])
        )
        wrong, correct = sum(in_wrongs, guessed + true - 2 * hit), sum(in_corrects, hit)
        union = wrong + correct
        mean = (correct / np.maximum(union, 1)).sum() / max(np.count_nonzero(union), 1)
        total = np.array([float(mean) + sum(given.item() for given in in_mean_iou)], np.float32)
        return total, wrong.astype(np.int32), correct.astype(np.int32)


class precision_recall(Metric):
    """Precision, recall and F1, averaged over classes and then pooled: of a batch, and so far.

    The states count, for each class, true and false positives, then true and false negatives.
    """

    inputs = {
        "MaxProbs": floats,
        "Indices": ints,
        "Labels": ints,
        "Weights": optional(floats),
        "StatesInfo": optional(floats),
    }
    outputs = {"BatchMetrics": tensors, "AccumMetrics": tensors, "AccumStatesInfo": tensors}
    class_number: int

    def infer(
        self,
        max_probs: Spec,
        indices: Spec,
        labels: Spec,
        weights: Spec | None,
        states_info: Spec | None,
    ) -> tuple[Spec, ...]:
        need_one_per_row(max_probs.shape[0], Indices=indices, Labels=labels, Weights=weights)
        states = _spec(max_probs.dtype, self.class_number, 4)
        fitting = not states_info or shapes_fit(states_info.shape, states.shape)
        need(fitting, f"StatesInfo must have the shape {list(states.shape)}")
        return _spec("float64", 6), _spec("float64", 6), states

    def run(
        self,
        max_probs_spec: Spec,
        indices: Array,
        labels: Array,
        weights: Array | None,
        states_info: Array | None,
    ) -> tuple[Array, ...]:
        need_classes(indices, self.class_number, "Indices")
        need_classes(labels, self.class_number, "Labels")
        indices, labels = indices.reshape(-1), labels.reshape(-1)
        weights = np.ones_like(labels, float) if weights is None else weights.reshape(-1)
        hits, misses = weights * (indices == labels), weights * (indices != labels)
        tp, fp, fn = (
            np.bincount(classes, counts, self.class_number)
            for classes, counts in ((labels, hits), (indices, misses), (labels, misses))
        )
        batch = np.stack([tp, fp, weights.sum() - tp - fp - fn, fn], 1)
        so_far = batch if states_info is None else batch + states_info
        return _scores(batch), _scores(so_far), so_far.astype(max_probs_spec.dtype)


def _scores(states: Array) -> Array:
    scores = []
    for tp, fp, _, fn in (states.T, states.sum(0)[:, None]):
        precision, recall = (np.where(tp + e > 0, tp / (tp + e), 1).mean() for e in (fp, fn))
        scores += [precision, recall, 2 * precision * recall / (precision + recall or 1)]
    return np.stack(scores)


class positive_negative_pair(Metric):
    """Of the pairs of rows with one query and two labels: how many Score orders rightly, and not.

    A pair counts with the mean of its weights. A tie is both neutral and negative.
    """

    inputs = {
        "Score": floats,
        "Label": numbers,
        "QueryID": ints,
        "AccumulatePositivePair": optional(floats),
        "AccumulateNegativePair": optional(floats),
        "AccumulateNeutralPair": optional(floats),
        "Weight": optional(floats),
    }
    outputs = {"PositivePair": tensors, "NegativePair": tensors, "NeutralPair": tensors}
    column: int = 0

    def infer(
        self, score: Spec, label: Spec, query_id: Spec, weight: Spec | None
    ) -> tuple[Spec, ...]:
        need(score.ndim == 2, "Score must be a matrix")
        rows, width = score.shape
        need(width < 0 or -width <= self.column < width, f"Score has no column {self.column}")
        need_one_per_row(rows, Label=label, QueryID=query_id, Weight=weight)
        return (_spec(score.dtype, 1),) * 3

    def run(
        self,
        score: Array,
        label: Array,
        query_id: Array,
        weight: Array | None,
        accumulate_positive_pair: Array | None,
        accumulate_negative_pair: Array | None,
        accumulate_neutral_pair: Array | None,
    ) -> tuple[Array, ...]:
        first, second = _pairs_within(query_id.reshape(-1))
        score, label = score[:, self.column], label.reshape(-1)
        weight = np.ones_like(score) if weight is None else weight.reshape(-1)
        weights = (weight[first] + weight[second]) / 2 * (label[first] != label[second])
        agreement = np.sign(score[first] - score[second]) * np.sign(label[first] - label[second])
        kinds = agreement > 0, agreement <= 0, agreement == 0
        before = accumulate_positive_pair, accumulate_negative_pair, accumulate_neutral_pair
        return tuple(
            weights[kind].sum(None, score.dtype, keepdims=True) + (0 if n is None else n.item())
            for kind, n in zip(kinds, before)
        )


def _pairs_within(groups: Array) -> tuple[Array, Array]:
    """Each pair of rows that are in one group, once."""
    order = groups.argsort(kind="stable")
    earlier = Level.from_lengths(np.unique(groups, return_counts=True)[1]).positions
    pairs = Level.from_lengths(earlier)
    return order[pairs.owners], order[pairs.owners - 1 - pairs.positions]

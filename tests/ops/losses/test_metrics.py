import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from op_table import Case, randn, table_test

from refluid.ops import lookup

GUESSES, LABELS = np.c_[[0, 1, 1, 2]], np.c_[[0, 1, 0, 1]]
SCORES, EMPTY = np.c_[[0.1, 0.9, 0.6, 0.3]], np.zeros(5, "int64")
ROC = {"StatPos": EMPTY, "StatNeg": EMPTY, "num_thresholds": 4, "slide_steps": 0}
STATES = np.array([[1.0, 0, 2, 1], [1, 1, 1, 1], [0, 1, 3, 0]])
JUDGED = {"MaxProbs": SCORES, "Indices": GUESSES, "Labels": LABELS}

CASES = [
    Case(
        "accuracy",
        Out=randn(4, 1),
        Indices=GUESSES,
        Label=LABELS,
        expect={"Accuracy": [0.5], "Correct": [2], "Total": [4]},
    ),
    Case("accuracy", Out=randn(0, 1), Indices=GUESSES[:0], Label=LABELS[:0], expect=[0]),
    Case("accuracy", Out=randn(4, 1), Indices=GUESSES, Label=-LABELS, raises="Label holds -1"),
    Case("accuracy", Out=randn(4, 1), Indices=GUESSES, Label=LABELS[:2], raises="each of 4 rows"),
    Case(
        "auc",
        Predict=SCORES,
        Label=LABELS,
        **ROC,
        expect={"AUC": [0.75], "StatPosOut": [0, 1, 0, 1, 0]},
    ),
    Case("auc", Predict=SCORES, Label=LABELS * 0, **ROC, expect=[0]),
    Case("auc", Predict=SCORES * 2, Label=LABELS, **ROC, raises="Predict holds 1.8"),
    Case("auc", Predict=SCORES, Label=LABELS, **ROC | {"slide_steps": 1}, raises="11 elements"),
    Case(
        "mean_iou",
        Predictions=GUESSES,
        Labels=LABELS,
        num_classes=4,
        expect={"OutMeanIou": [5 / 18], "OutWrong": [1, 2, 1, 0], "OutCorrect": [1, 1, 0, 0]},
    ),
    Case(
        "mean_iou",
        Predictions=LABELS,
        Labels=LABELS,
        InWrongs=[np.int32([2, 0])],
        InCorrects=[np.int32([0, 1])] * 2,
        InMeanIou=[np.float32([1])],
        num_classes=2,
        expect={"OutMeanIou": [1.75], "OutWrong": [2, 0], "OutCorrect": [2, 4]},
    ),
    Case(
        "mean_iou", Predictions=GUESSES, Labels=LABELS, num_classes=2, raises="Predictions holds 2"
    ),
    Case(
        "precision_recall",
        **JUDGED,
        class_number=3,
        expect={"BatchMetrics": [0.5, 2 / 3, 4 / 7, 0.5, 0.5, 0.5], "AccumStatesInfo": STATES},
    ),
    Case(
        "precision_recall",
        **JUDGED,
        Weights=np.full((4, 1), 2.0),
        StatesInfo=STATES,
        class_number=3,
        expect={"AccumStatesInfo": STATES * 3},
    ),
    Case("precision_recall", **JUDGED, class_number=2, raises="Indices holds 2"),
    Case(
        "positive_negative_pair",
        Score=SCORES,
        Label=LABELS * 1.0,
        QueryID=np.c_[[7, 7, 3, 3]],
        Weight=np.c_[[1.0, 3, 1, 1]],
        AccumulateNeutralPair=np.array([5.0]),
        expect={"PositivePair": [2], "NegativePair": [1], "NeutralPair": [5]},
    ),
    Case(
        "positive_negative_pair",
        Score=SCORES,
        Label=LABELS,
        QueryID=LABELS,
        column=1,
        raises="no column 1",
    ),
]
test_op = table_test(CASES)

small = st.integers(0, 2)


@given(st.lists(st.tuples(small, small, small), min_size=1, max_size=12))
def test_pairs_are_counted_as_a_double_loop_counts_them(rows):
    agreements = [
        (a[0] - b[0]) * (a[1] - b[1])
        for a, b in itertools.combinations(rows, 2)
        if a[2] == b[2] and a[1] != b[1]
    ]
    score, label, query = np.array(rows).T[:, :, None]
    counts = lookup("positive_negative_pair")().run(score * 1.0, label, query, *[None] * 4)
    right = sum(agreement > 0 for agreement in agreements)
    assert np.ravel(counts).tolist() == [right, len(agreements) - right, agreements.count(0)]

"""Rows of width 33 are large enough for the tuned kernels."""

import numpy as np
from op_table import Case, each, integers, ragged, randn, table_test

LENGTHS = [4, 0, 1, 7, 3]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def two_steps(x, weight):
    """A GRU of width one, from a zero state."""
    (w_update, w_reset, w_candidate), first = weight[0], sigmoid(x[0, 0]) * np.tanh(x[0, 2])
    update, reset = sigmoid(x[1, 0] + first * w_update), sigmoid(x[1, 1] + first * w_reset)
    candidate = np.tanh(x[1, 2] + reset * first * w_candidate)
    return [[first], [(1 - update) * first + update * candidate]]


EMBEDDED = {"X": randn(9, 5), "Projection": [randn(5, 99)], "Weight": [randn(33, 99) / 6]}
EMBEDDED["backwards"] = [True]

CASES = [
    Case("gru", Input=ragged([2], width=3), Weight=randn(1, 3), expect=two_steps, lod=[[2]]),
    Case(
        "gru",
        Input=ragged(LENGTHS, width=99),
        Weight=randn(33, 99) / 6,
        H0=each(None, randn(5, 33)),
        Bias=randn(1, 99),
        is_reverse=each(False, True),
        origin_mode=each(False, True),
    ),
    Case(
        "gru",
        Input=ragged([2, 3], LENGTHS, width=99),
        Weight=randn(33, 99) / 20,
        activation=each("relu", "identity"),
        gate_activation="tanh",
        lod=[[2, 3], LENGTHS],
    ),
    Case("gru", Input=ragged([0, 0], width=6), Weight=randn(2, 6), H0=randn(2, 2), lod=[[0, 0]]),
    Case("gru", Input=randn(2, 6), Weight=randn(2, 6), raises="Input has no LoD"),
    Case("gru", Input=ragged([2], width=5), Weight=randn(2, 6), raises=r"shape \[-1, 6\]"),
    Case("gru", Input=ragged([2], width=6), Weight=randn(2, 6), H0=randn(2, 2), raises="H0 must"),
    Case("gru", Input=ragged([2], width=6), Weight=randn(2, 6), activation="gelu", raises="gelu"),
    Case(
        "gru_unit",
        Input=randn(15, 99),
        HiddenPrev=randn(15, 33),
        Weight=randn(33, 99) / 6,
        Bias=each(None, randn(1, 99)),
        origin_mode=each(False, True),
    ),
    Case("gru_unit", Input=randn(2, 6), HiddenPrev=randn(2, 2), Weight=randn(2, 6), activation=3),
    Case("gru_unit", Input=randn(2, 6), HiddenPrev=randn(3, 2), Weight=randn(2, 6), raises="Prev"),
    Case(
        "projected_gru",
        X=ragged(LENGTHS, width=5),
        Projection=[randn(5, 99), randn(5, 99) / 2],
        Shift=each(None, [randn(99), randn(1, 99)]),
        Weight=[randn(33, 99) / 6, randn(33, 99) / 7],
        Bias=each(None, [randn(1, 99), randn(1, 99) / 2]),
        backwards=[False, True],
        lod=[LENGTHS],
    ),
    Case(
        "projected_gru",
        X=ragged(LENGTHS, width=5),
        Projection=[randn(5, 9), randn(5, 6)],
        Weight=[randn(3, 9), randn(2, 6)],
        backwards=[False, True],
        raises="equally wide",
    ),
    Case(
        "trainable_gru",
        X=ragged(LENGTHS, width=5),
        Projection=[randn(5, 99) / 2, randn(5, 99) / 3],
        Shift=each(None, [randn(99), randn(1, 99)]),
        Weight=[randn(33, 99) / 6, randn(33, 99) / 7],
        Bias=each(None, [randn(1, 99), randn(1, 99) / 2]),
        backwards=[False, True],
        lod=[LENGTHS],
    ),
    Case("projected_gru", **EMBEDDED, Ids=ragged(LENGTHS, rows=integers(9, 15, 1)), lod=[LENGTHS]),
    Case("projected_gru", **EMBEDDED, Ids=ragged([1], rows=[[9]]), raises="Ids holds 9"),
]
test_op = table_test(CASES)

"""Rows of width 33 are large enough for the tuned kernels."""

import numpy as np
from op_table import Case, each, integers, ragged, randn, table_test

LENGTHS = [4, 0, 1, 7, 3]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def one_step(x, h, c, weight, bias):
    """An LSTM of width one, with peepholes."""
    (g, i, f, o), peep = (x + h * weight + bias[:, :4])[0], bias[0, 4:]
    c = np.tanh(g) * sigmoid(i + c * peep[0]) + c * sigmoid(f + c * peep[1])
    return {"Hidden": sigmoid(o + c * peep[2]) * np.tanh(c), "Cell": c}


def unit_step(x, c):
    i, f, o, g = np.split(x, 4, axis=1)
    c = sigmoid(f + 0.5) * c + sigmoid(i) * np.tanh(g)
    return {"C": c, "H": sigmoid(o) * np.tanh(c)}


WIDE = {"Input": ragged(LENGTHS, width=132), "Weight": randn(33, 132) / 6}
NARROW = {"Input": ragged(LENGTHS, width=12), "Weight": randn(2, 12), "ProjWeight": randn(3, 2)}

CASES = [
    Case(
        "lstm",
        Input=ragged([1], width=4),
        H0=randn(1, 1),
        C0=randn(1, 1),
        Weight=randn(1, 4),
        Bias=randn(1, 7),
        expect=one_step,
    ),
    Case(
        "lstm",
        **WIDE,
        H0=randn(5, 33),
        C0=each(None, randn(5, 33)),
        Bias=randn(1, 231),
        is_reverse=each(False, True),
        lod=[LENGTHS],
    ),
    Case(
        "lstm",
        **WIDE,
        Bias=randn(1, 132),
        use_peepholes=False,
        cell_activation=each("tanh", "identity"),
        candidate_activation="relu",
    ),
    Case("lstm", Input=ragged([0], width=4), Weight=randn(1, 4), Bias=randn(1, 7), lod=[[0]]),
    Case("lstm", **WIDE, Bias=randn(1, 132), raises=r"Bias must have the shape \[1, 231\]"),
    Case("lstmp", **NARROW, Bias=randn(1, 21), H0=randn(5, 2), C0=randn(5, 3), is_reverse=True),
    Case(
        "lstmp",
        **NARROW,
        Bias=randn(1, 12),
        use_peepholes=False,
        proj_activation=each("tanh", "identity"),
        cell_clip=0.5,
        proj_clip=0.25,
    ),
    Case("lstmp", **NARROW | {"ProjWeight": randn(2, 3)}, Bias=randn(1, 21), raises="ProjWeight"),
    Case("lstm_unit", X=randn(3, 8), C_prev=randn(3, 2), forget_bias=0.5, expect=unit_step),
    Case("lstm_unit", X=randn(3, 7), C_prev=randn(3, 2), raises=r"X must have the shape \[3, 8\]"),
    Case(
        "projected_lstm",
        X=ragged(LENGTHS, width=5),
        Projection=[randn(5, 132), randn(5, 132) / 2],
        Shift=each(None, [randn(132), randn(132) / 2]),
        Weight=[randn(33, 132) / 6, randn(33, 132) / 7],
        Bias=[randn(1, 231), randn(1, 231) / 2],
        backwards=[True, False],
        lod=[LENGTHS],
    ),
    Case(
        "projected_lstm",
        X=randn(9, 5),
        Ids=ragged(LENGTHS, rows=integers(9, 15, 1)),
        Projection=[randn(5, 132)],
        Weight=[randn(33, 132) / 6],
        Bias=[randn(1, 231)],
        backwards=[True],
        lod=[LENGTHS],
    ),
    Case(
        "trainable_lstm",
        X=ragged(LENGTHS, width=5),
        Projection=[randn(5, 132) / 2, randn(5, 132) / 3],
        Shift=each(None, [randn(132), randn(132) / 2]),
        Weight=[randn(33, 132) / 6, randn(33, 132) / 7],
        Bias=[randn(1, 231), randn(1, 231) / 2],
        backwards=[True, False],
        lod=[LENGTHS],
    ),
]
test_op = table_test(CASES)

"""Small rows are compared with a list of every path. Those of 40 tags reach the tuned kernels."""

from itertools import product

import numpy as np
from op_table import Case, each, integers, ragged, randn, table_test

SHORT, LONG = [3, 0, 1, 2], [9, 0, 1, 20]
PADDING = np.arange(3) >= np.array(SHORT)[:, None]


def score(emission, transition, path):
    moves = sum(transition[2 + a, b] for a, b in zip(path, path[1:]))  # noqa: RUF007
    ends = transition[0, path[0]] + transition[1, path[-1]] if len(path) else 0
    return emission[range(len(path)), list(path)].sum() + moves + ends


def split(batch):
    rows = batch[~PADDING] if batch.shape[:2] == PADDING.shape else batch
    return np.split(rows, np.cumsum(SHORT)[:-1])


def paths(emission):
    return list(product(range(emission.shape[1]), repeat=len(emission)))


def costs(emission, transition, label, *_):
    return [
        [
            np.logaddexp.reduce([score(e, transition, p) for p in paths(e)])
            - score(e, transition, y.ravel())
        ]
        for e, y in zip(split(emission), split(label))
    ]


def best(emission, transition):
    winners = [max(paths(e), key=lambda p, e=e: score(e, transition, p)) for e in split(emission)]
    return np.concatenate(winners)[:, None]


def best_padded(emission, transition, _):
    padded = np.zeros(PADDING.shape)
    padded[~PADDING] = best(emission, transition)[:, 0]
    return padded


SMALL = {"Emission": ragged(SHORT, width=4), "Transition": randn(6, 4)}
PADDED = {"Emission": randn(4, 3, 4), "Transition": randn(6, 4)}
LARGE = {"Emission": ragged(LONG, width=40), "Transition": randn(42, 40)}
LARGE_PADDED = {"Emission": randn(4, 20, 40), "Transition": randn(42, 40), "Length": np.array(LONG)}
LABEL = ragged(SHORT, rows=integers(4, 6, 1))

CASES = [
    Case("linear_chain_crf", **SMALL, Label=LABEL, expect=costs),
    Case(
        "linear_chain_crf", **SMALL | {"Transition": randn(6, 4) + 200}, Label=LABEL, expect=costs
    ),
    Case(
        "linear_chain_crf",
        **PADDED,
        Label=np.where(PADDING, -1, integers(4, 4, 3)),
        Length=np.array(SHORT)[:, None],
        expect=costs,
    ),
    Case("linear_chain_crf", **LARGE, Label=ragged(LONG, rows=integers(40, 30, 1))),
    Case("linear_chain_crf", **LARGE_PADDED, Label=integers(40, 4, 20, 1)),
    Case(
        "linear_chain_crf",
        Emission=ragged([0], width=2),
        Transition=randn(4, 2),
        Label=ragged([0], rows=integers(2, 0, 1)),
        expect=[[0]],
    ),
    Case(
        "linear_chain_crf",
        **SMALL,
        Label=each(*(ragged(SHORT, rows=np.full((6, 1), tag)) for tag in (-1, 4))),
        raises="a tag must be from 0 to 3",
    ),
    Case("linear_chain_crf", **SMALL, Label=integers(4, 5, 1), raises="Label must have the shape"),
    Case("crf_decoding", **SMALL, expect=best, lod=[SHORT]),
    Case("crf_decoding", **SMALL, Label=LABEL, expect=lambda e, t, y: 1 * (best(e, t) == y)),
    Case("crf_decoding", **PADDED, Length=np.array(SHORT), expect=best_padded),
    Case("crf_decoding", **LARGE),
    Case("crf_decoding", **LARGE_PADDED, Label=each(None, integers(40, 4, 20))),
    Case(
        "crf_decoding", **PADDED, Length=np.array([1, 2, 4, 0]), raises="from 0 to 3, but one is 4"
    ),
    Case("crf_decoding", **SMALL | {"Transition": randn(4, 4)}, raises=r"shape \[6, 4\]"),
]
test_op = table_test(CASES)

from itertools import pairwise

import numpy as np
import pytest

from refluid.backends.cpu.gemm.matmul import pack
from refluid.backends.cpu.rnn.crf import propagate, viterbi

OFFSETS = np.cumsum([0, 4, 0, 1, 30, 2, 0])


def plain_viterbi(emission, transition):
    scores, winners = transition[0] + emission[0], []
    for row in emission[1:]:
        ways = scores[:, None] + transition[2:]
        winners.append(ways.argmax(0))
        scores = ways.max(0) + row
    path = [(scores + transition[1]).argmax()]
    for winner in winners[::-1]:
        path.append(winner[path[-1]])
    return path[::-1]


@pytest.mark.parametrize("tags", [1, 3, 16, 49, 130])
@pytest.mark.parametrize("scores", [np.positive, np.round], ids=["distinct", "tied"])
def test_viterbi(tags, scores, randn, threads):
    emission, transition = scores(randn(OFFSETS[-1], tags)), scores(randn(tags + 2, tags))
    sequences = [rows for rows in np.split(emission, OFFSETS[1:-1]) if len(rows)]
    expected = [tag for rows in sequences for tag in plain_viterbi(rows, transition)]
    assert viterbi(transition, pack(transition[2:]), OFFSETS)(emission)[:, 0].tolist() == expected


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_viterbi_gives_tags_whatever_the_scores(odd, randn):
    emission, transition = np.full((OFFSETS[-1], 5), odd, np.float32), randn(7, 5)
    assert set(viterbi(transition, pack(transition[2:]), OFFSETS)(emission)[:, 0]) <= set(range(5))


@pytest.mark.parametrize("tags", [1, 5, 49, 130])
@pytest.mark.parametrize("reverse", [False, True])
def test_propagate(tags, reverse, randn, threads):
    evidence, opening, steps = (
        np.exp(randn(*s)) for s in [(OFFSETS[-1], tags), [tags], [tags] * 2]
    )
    priors, beliefs = propagate(evidence, opening, steps.T, OFFSETS, reverse)
    for start, end in pairwise(OFFSETS):
        prior = opening
        for token in range(start, end)[:: -1 if reverse else 1]:
            belief = prior * evidence[token] / (prior @ evidence[token])
            np.testing.assert_allclose([priors[token], beliefs[token]], [prior, belief], rtol=1e-4)
            prior = belief @ steps.T

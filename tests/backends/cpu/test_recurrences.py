"""The GRU and the LSTM, against one token at a time in float64."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from refluid.backends.cpu.gemm.matmul import pack
from refluid.backends.cpu.matrices import NO_MATRIX
from refluid.backends.cpu.rnn import cells, gru, lstm
from refluid.backends.cpu.rnn.cells import given
from refluid.backends.cpu.rnn.projection import Projected

ACT = {
    "identity": lambda x: x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}
BATCHES = [(1, [3]), (7, [2, 0, 5, 1, 0]), (33, [3, 1, 2] * 19), (130, [4] * 7), (5, [0]), (5, [])]


class GruSettings(NamedTuple):
    origin_mode: bool = False
    gate_activation: str = "sigmoid"
    activation: str = "tanh"


class LstmSettings(NamedTuple):
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    candidate_activation: str = "tanh"


def visits(offsets, reverse):
    for sequence, (start, end) in enumerate(pairwise(offsets)):
        for token in range(start, end)[:: -1 if reverse else 1]:
            yield sequence, token


def plain_gru(settings, reverse, offsets, x, weight, bias, h0):
    x, width, state = x + bias, len(weight), h0.astype(float)
    both, candidate = (w.reshape(width, -1) for w in np.split(weight.ravel(), [2 * width**2]))
    hidden = np.zeros((len(x), width))
    for s, t in visits(offsets, reverse):
        u, r = np.split(ACT[settings.gate_activation](x[t, : 2 * width] + state[s] @ both), 2)
        c = ACT[settings.activation](x[t, 2 * width :] + r * state[s] @ candidate)
        u = 1 - u if settings.origin_mode else u
        hidden[t] = state[s] = (1 - u) * state[s] + u * c
    return hidden


def plain_lstm(settings, reverse, offsets, x, weight, bias, h0, c0):
    rows = np.vstack([bias.reshape(-1, len(weight)), np.zeros((3, len(weight)))])
    x, peepholes = x + rows[:4].ravel(), rows[4:]
    h, c = h0.astype(float), c0.astype(float)
    gate, squash, candidate = (ACT[name] for name in settings)
    states = np.zeros((2, len(x), len(weight)))
    for s, t in visits(offsets, reverse):
        g, i, f, o = np.split(x[t] + h[s] @ weight, 4)
        c[s] = candidate(g) * gate(i + c[s] * peepholes[0]) + c[s] * gate(f + c[s] * peepholes[1])
        h[s] = gate(o + c[s] * peepholes[2]) * squash(c[s])
        states[:, t] = h[s], c[s]
    return states


def side_by_side(plain, settings, backwards, offsets):
    """Several cells, each with its weight, its row of biases and its columns of all else."""

    def run(x, weights, biases, *firsts):
        x, *firsts = (np.hsplit(each, len(backwards)) for each in (x, *firsts))
        cells = zip(backwards, x, weights, biases, *firsts)
        return np.concatenate([plain(settings, back, offsets, *own) for back, *own in cells], -1)

    return run


def assert_gradients(function, inputs, gradients, cotangent, randn):
    for i, gradient in enumerate(gradients):
        if gradient is not None:
            direction = randn(*inputs[i].shape).astype(float)
            ahead, behind = (
                function(*inputs[:i], inputs[i] + step * direction, *inputs[i + 1 :])
                for step in (1e-7, -1e-7)
            )
            expected = ((ahead - behind) * cotangent).sum() / 2e-7
            assert (gradient * direction).sum() == pytest.approx(expected, rel=2e-3, abs=2e-3)


@pytest.mark.parametrize("width, lengths", BATCHES)
@pytest.mark.parametrize(
    "settings, backwards, started",
    [
        (GruSettings(), [False], False),
        (GruSettings(True), [True, False], True),
        (GruSettings(False, "tanh", "relu"), [False, True], False),
        (GruSettings(True, "sigmoid", "identity"), [True], True),
    ],
)
def test_gru(width, lengths, settings, backwards, started, randn, threads):
    offsets, rows, count = np.cumsum([0, *lengths]), sum(lengths), len(backwards)
    x, weights = randn(rows, count * 3 * width) / 2, randn(count, width, 3 * width) / width
    biases, h0 = randn(count, 3 * width) / 4, randn(len(lengths), count * width) * started
    first, inputs = h0 if started else None, [x, weights, biases, h0]
    wider, gates = np.full((rows, count * width + 2), 7, np.float32), x.copy()
    hidden, plain = wider[:, 1:-1], side_by_side(plain_gru, settings, backwards, offsets)
    ahead, back = (gru.prepare(weights, backwards, flag, *settings) for flag in (False, True))
    ahead._replace(biases=biases).run(gru.forward, offsets, [gates, gates, hidden], [given(first)])
    np.testing.assert_allclose(hidden, plain(*inputs), atol=1e-5)
    assert (wider[:, [0, -1]] == 7).all()

    d_hidden = randn(*hidden.shape)
    d_x, d_h0, d_weights, d_biases = gru.backward(back, offsets, gates, hidden, first, d_hidden)
    gradients = [d_x, np.stack(d_weights), d_biases, d_h0 if started else None]
    assert_gradients(plain, inputs, gradients, d_hidden, randn)


@pytest.mark.parametrize("width, lengths", BATCHES)
@pytest.mark.parametrize(
    "settings, backwards, full",
    [
        (LstmSettings(), [False, True], False),
        (LstmSettings(), [True], True),
        (LstmSettings("sigmoid", "identity", "relu"), [True, False], True),
    ],
)
def test_lstm(width, lengths, settings, backwards, full, randn, threads):
    offsets, rows, count = np.cumsum([0, *lengths]), sum(lengths), len(backwards)
    x, weights = randn(rows, count * 4 * width), randn(count, width, 4 * width) / width
    biases = randn(count, (7 if full else 4) * width) / 2
    starts = randn(2, len(lengths), count * width) * full
    firsts, inputs = starts if full else [None] * 2, [x, weights, biases, *starts]
    states, gates = np.empty((2, rows, count * width), np.float32), np.empty_like(x)
    ahead, back = (
        lstm.prepare(weights, backwards, transposed, *settings)._replace(biases=biases)
        for transposed in (False, True)
    )
    ahead.run(lstm.forward, offsets, [x, gates, *states], [*map(given, firsts)])
    plain = side_by_side(plain_lstm, settings, backwards, offsets)
    np.testing.assert_allclose(states, plain(*inputs), atol=1e-5)

    d_states = np.stack([randn(*states[0].shape), randn(*states[0].shape) * full])
    d_x, *d_firsts, d_weights, d_biases = lstm.backward(
        back, offsets, gates, states, firsts, (d_states[0], d_states[1] if full else None)
    )
    gradients = [d_x, np.stack(d_weights), d_biases, *d_firsts * full]
    assert_gradients(plain, inputs, gradients, d_states, randn)


@pytest.mark.parametrize("part", [4, 1000])
def test_a_layer_projects_its_input(part, randn, threads, monkeypatch):
    monkeypatch.setattr(cells, "PART", part)
    offsets, backwards = np.cumsum([0, 3, 9, 0, 20, 1, 6]), [False, True]
    x = randn(offsets[-1], 11)
    projection, shift, weights = randn(11, 54), randn(1, 54), randn(2, 9, 27) / 3
    both = gru.prepare(weights, backwards, False, *GruSettings())
    out = cells.Layer(Projected(pack(projection), shift), both, gru.forward, 1).hidden(offsets)(x)
    plain = side_by_side(plain_gru, GruSettings(), backwards, offsets)
    expected = plain(x @ projection + shift, weights, [0, 0], np.zeros((6, 18)))
    np.testing.assert_allclose(out, expected, atol=1e-5)


@pytest.mark.parametrize("offsets", [[0, 9], [0, 3], [1, 4], [1, 3, 5], [0, 6, 4], [0, -2, 4], []])
def test_offsets_that_do_not_describe_the_rows_are_refused(offsets, randn, threads):
    cell = gru.prepare([randn(2, 6)], [False], False, *GruSettings())
    by_token = [randn(4, 6), NO_MATRIX, randn(4, 2)]
    with pytest.raises(ValueError, match="do not divide the rows"):
        cell.run(gru.forward, np.array(offsets, np.int64), by_token, [NO_MATRIX])


@pytest.mark.parametrize("wrong", [{"hidden": (3, 2)}, {"x": (4, 5)}, {"h0": (2, 3)}])
def test_arrays_of_the_wrong_shape_are_refused(wrong, randn, threads):
    shapes = {"hidden": (4, 2), "x": (4, 6), "h0": (2, 2), **wrong}
    hidden, x, h0 = (randn(*shape) for shape in shapes.values())
    cell = gru.prepare([randn(2, 6)], [False], False, *GruSettings())
    with pytest.raises(ValueError, match="do not fit"):
        cell.run(gru.forward, np.array([0, 1, 4]), [x, NO_MATRIX, hidden], [h0])

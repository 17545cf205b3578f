"""The GRU and the LSTM, against one token at a time in float64."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from refluid.kernels import gru, lstm, walk
from refluid.kernels.matmul import pack
from refluid.kernels.projection import Projected
from refluid.ops.recurrent.common import earlier
from refluid.values import Level

ACT = {
    "identity": lambda x: x,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}
BATCHES = [(1, [3]), (7, [2, 0, 5, 1, 0]), (33, [3, 1, 2] * 19), (130, [4] * 7), (5, [0]), (5, [])]


class GruSettings(NamedTuple):
    reverse: bool = False
    origin_mode: bool = False
    gate_activation: str = "sigmoid"
    activation: str = "tanh"


class LstmSettings(NamedTuple):
    reverse: bool = False
    gate_activation: str = "sigmoid"
    cell_activation: str = "tanh"
    candidate_activation: str = "tanh"


def visits(offsets, reverse):
    for sequence, (start, end) in enumerate(pairwise(offsets)):
        for token in range(start, end)[:: -1 if reverse else 1]:
            yield sequence, token


def plain_gru(settings, offsets, x, weight, h0):
    width, state = len(weight), h0.astype(float)
    both, candidate = (w.reshape(width, -1) for w in np.split(weight.ravel(), [2 * width**2]))
    hidden = np.zeros((len(x), width))
    for s, t in visits(offsets, settings.reverse):
        u, r = np.split(ACT[settings.gate_activation](x[t, : 2 * width] + state[s] @ both), 2)
        c = ACT[settings.activation](x[t, 2 * width :] + r * state[s] @ candidate)
        u = 1 - u if settings.origin_mode else u
        hidden[t] = state[s] = (1 - u) * state[s] + u * c
    return hidden


def plain_lstm(settings, offsets, x, weight, peepholes, h0, c0):
    h, c = h0.astype(float), c0.astype(float)
    gate, squash, candidate = (ACT[name] for name in settings[1:])
    states = np.zeros((2, len(x), len(weight)))
    for s, t in visits(offsets, settings.reverse):
        g, i, f, o = np.split(x[t] + h[s] @ weight, 4)
        c[s] = candidate(g) * gate(i + c[s] * peepholes[0]) + c[s] * gate(f + c[s] * peepholes[1])
        h[s] = gate(o + c[s] * peepholes[2]) * squash(c[s])
        states[:, t] = h[s], c[s]
    return states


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
    "settings, started",
    [
        (GruSettings(), False),
        (GruSettings(True, True), True),
        (GruSettings(True, False, "tanh", "relu"), False),
        (GruSettings(False, True, "sigmoid", "identity"), True),
    ],
)
def test_gru(width, lengths, settings, started, randn, threads):
    offsets, rows = np.cumsum([0, *lengths]), sum(lengths)
    x, weight = randn(rows, 3 * width) / 2, randn(width, 3 * width) / width
    h0 = randn(len(lengths), width) * started
    given = h0 if started else None
    wider, gates = np.full((rows, width + 2), 7, np.float32), np.empty_like(x)
    hidden = wider[:, 1:-1]
    layer = walk.Layer(gru.prepare(weight, False, *settings))
    walk.run_layers([layer], offsets, x, [hidden], [given], gates)
    np.testing.assert_allclose(hidden, plain_gru(settings, offsets, x, weight, h0), atol=1e-5)
    assert (wider[:, [0, -1]] == 7).all()

    d_hidden = randn(rows, width)
    previous = earlier(hidden, given, Level(offsets), settings.reverse)
    cell = gru.prepare(weight, True, *settings)
    d_x, d_h0, d_weight = gru.backward(cell, offsets, gates, previous, d_hidden)
    inputs, gradients = [x, weight, h0], [d_x, d_weight, d_h0]
    assert_gradients(
        lambda *a: plain_gru(settings, offsets, *a), inputs, gradients, d_hidden, randn
    )


@pytest.mark.parametrize("width, lengths", BATCHES)
@pytest.mark.parametrize(
    "settings, full",
    [
        (LstmSettings(), False),
        (LstmSettings(True), True),
        (LstmSettings(False, "sigmoid", "identity", "relu"), True),
    ],
)
def test_lstm(width, lengths, settings, full, randn, threads):
    offsets, rows = np.cumsum([0, *lengths]), sum(lengths)
    x, weight = randn(rows, 4 * width), randn(width, 4 * width) / width
    extras = [randn(count, width) * full for count in (3, len(lengths), len(lengths))]
    peepholes, *firsts = extras if full else [None] * 3
    states, gates = np.empty((2, rows, width), np.float32), np.empty_like(x)
    ahead, back = (
        lstm.prepare(weight, transposed, *settings)._replace(peepholes=walk.given(peepholes))
        for transposed in (False, True)
    )
    walk.run_layers([walk.Layer(ahead)], offsets, x, states, firsts, gates)
    inputs = [x, weight, *extras]
    np.testing.assert_allclose(states, plain_lstm(settings, offsets, *inputs), atol=1e-5)

    d_states = np.stack([randn(rows, width), randn(rows, width) * full])
    given = d_states[0], d_states[1] if full else None
    cells = earlier(states[1], firsts[1], Level(offsets), settings.reverse), states[1]
    d_x, *d_firsts = lstm.backward(back, offsets, gates, *cells, *given)
    gradients = [d_x, None, None, *d_firsts]
    assert_gradients(
        lambda *a: plain_lstm(settings, offsets, *a), inputs, gradients, d_states, randn
    )


def test_projected_layers_fill_a_concatenation(randn, threads, monkeypatch):
    monkeypatch.setattr(walk, "_PART", 8)
    offsets = np.cumsum([0, 3, 9, 0, 20, 1, 6])
    x, out = randn(offsets[-1], 11), np.empty((offsets[-1], 18), np.float32)
    layers, expected = [], []
    for reverse, columns in enumerate([slice(0, 9), slice(9, 18)]):
        projection, bias, weight = randn(11, 27), randn(1, 27), randn(9, 27) / 3
        settings = GruSettings(bool(reverse))
        cell = gru.prepare(weight, False, *settings)
        layers.append(walk.Layer(cell, bias / 2, Projected(pack(projection), bias / 2), columns))
        inputs = x @ projection + bias, weight, np.zeros((6, 9))
        expected.append(plain_gru(settings, offsets, *inputs))
    walk.run_layers(layers, offsets, x, [out])
    np.testing.assert_allclose(out, np.hstack(expected), atol=1e-5)


@pytest.mark.parametrize("offsets", [[0, 9], [0, 3], [1, 4], [1, 3, 5], [0, 6, 4], [0, -2, 4], []])
def test_offsets_that_do_not_describe_the_rows_are_refused(offsets, randn, threads):
    layer = walk.Layer(gru.prepare(randn(2, 6), False, *GruSettings()))
    with pytest.raises(ValueError, match="do not divide the rows"):
        walk.run_layers([layer], np.array(offsets, np.int64), randn(4, 6), [randn(4, 2)])


@pytest.mark.parametrize("wrong", [{"hidden": (3, 2)}, {"x": (4, 5)}, {"h0": (2, 3)}])
def test_arrays_of_the_wrong_shape_are_refused(wrong, randn, threads):
    shapes = {"hidden": (4, 2), "x": (4, 6), "h0": (2, 2), **wrong}
    hidden, x, h0 = (randn(*shape) for shape in shapes.values())
    layer = walk.Layer(gru.prepare(randn(2, 6), False, *GruSettings()))
    with pytest.raises(ValueError, match="do not fit"):
        walk.run_layers([layer], np.array([0, 1, 4]), x, [hidden], [h0])

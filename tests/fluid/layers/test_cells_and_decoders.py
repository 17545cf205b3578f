"""Cells, stacks and decoders in both modes, against NumPy loops and exhaustive search."""

import itertools

import numpy as np
import pytest
from differences import check_gradients, variable

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.contrib import layers as contrib
from refluid.fluid.layers.utils import flatten

rng = np.random.default_rng(0)
X, LENGTHS = rng.standard_normal((3, 4, 2), "float32"), np.array([4, 1, 3])
STATES = rng.standard_normal((2, 4, 3, 5), "float32")


@pytest.fixture(params=["static", "imperative"])
def evaluate(request):
    """`evaluate(build, *arrays)`: the flattened results, and the parameters in creation order."""

    def static(build, *arrays):
        feed = {f"input_{i}": array for i, array in enumerate(arrays)}
        results = build(*(fluid.data(name, a.shape, a.dtype) for name, a in feed.items()))
        fluid.Executor().run(fluid.default_startup_program())
        parameters = fluid.default_main_program().all_parameters()
        got = fluid.Executor().run(feed=feed, fetch_list=flatten(results) + parameters)
        return got[: len(got) - len(parameters)], got[len(got) - len(parameters) :]

    def imperative(build, *arrays):
        made, create = [], fluid.layer_helper.LayerHelper.create_parameter

        def recording(*arguments, **keywords):
            made.append(create(*arguments, **keywords))
            return made[-1]

        with fluid.dygraph.guard(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(fluid.layer_helper.LayerHelper, "create_parameter", recording)
            results = flatten(build(*map(fluid.dygraph.to_variable, arrays)))
            return [each.numpy() for each in results], [each.numpy() for each in made]

    return static if request.param == "static" else imperative


def close(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru_step(x, states, weights):
    (h,), (gate, candidate, gate_bias, candidate_bias) = states, weights
    r, u = np.split(sigmoid(np.hstack([x, h]) @ gate + gate_bias), 2)
    return [u * h + (1 - u) * np.tanh(np.hstack([x, r * h]) @ candidate + candidate_bias)]


def lstm_step(x, states, weights):
    i, g, f, o = np.split(np.hstack([x, states[0]]) @ weights[0] + weights[1], 4)
    cell = states[1] * sigmoid(f + 1) + sigmoid(i) * np.tanh(g)
    return [np.tanh(cell) * sigmoid(o), cell]


def scan(step, steps, states, weights, reverse):
    outputs = []
    for x in steps[::-1] if reverse else steps:
        states = step(x, states, weights)
        outputs.append(states[0])
    return np.array(outputs[::-1] if reverse else outputs), states


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("cell", "step"), [(layers.GRUCell, gru_step), (layers.LSTMCell, lstm_step)]
)
def test_rnn_stops_each_sequence_at_its_length(evaluate, cell, step, reverse):
    (outputs, *finals), weights = evaluate(
        lambda x, n: layers.rnn(cell(5), x, sequence_length=n, is_reverse=reverse), X, LENGTHS
    )
    for i, n in enumerate(LENGTHS):
        want, states = scan(step, X[i, :n], [np.zeros(5)] * len(finals), weights, reverse)
        close([outputs[i, :n], *(final[i] for final in finals)], [want, *states])


class Summing(layers.RNNCell):
    state_shape = {"total": [2], "count": ([-1, 1],)}

    def call(self, inputs, states, scale):
        total = states["total"] + inputs[0] * inputs[1] * scale
        return {"running": total}, {"total": total, "count": (states["count"][0] + 1,)}


def test_rnn_takes_nests_and_passes_keywords_on(evaluate):
    got, _ = evaluate(lambda x: layers.rnn(Summing(), (x, x), time_major=True, scale=2.0), X)
    close(got, [2 * (X * X).cumsum(0), np.full((4, 1), 3), 2 * (X * X).sum(0)])


@pytest.mark.parametrize(
    ("stack", "step"), [(contrib.basic_gru, gru_step), (contrib.basic_lstm, lstm_step)]
)
def test_a_stack_runs_each_direction_through_all_its_layers(evaluate, stack, step):
    firsts, attr = STATES[: 1 + (step is lstm_step)], fluid.initializer.Normal()
    (outputs, *finals), weights = evaluate(
        lambda x, n, *firsts: stack(x, *firsts, 5, 2, n, bidirectional=True, bias_attr=attr),
        *(X, LENGTHS, *firsts),
    )
    size = len(weights) // 4
    for (i, n), backward in itertools.product(enumerate(LENGTHS), range(2)):
        x = X[i, :n]
        for depth in range(2):
            own, place = weights[(2 * backward + depth) * size :][:size], 2 * depth + backward
            x, states = scan(step, x, firsts[:, place, i], own, backward)
            close([final[place, i] for final in finals], states)
        close([outputs[i, :n, 5 * backward :][:, :5]], [x])


@pytest.mark.parametrize(
    ("unit", "step"), [(contrib.BasicGRUUnit, gru_step), (contrib.BasicLSTMUnit, lstm_step)]
)
def test_a_basic_unit_takes_one_step(evaluate, unit, step):
    firsts, attr = STATES[: 1 + (step is lstm_step), 0], fluid.initializer.Normal()
    got, weights = evaluate(unit("unit", 5, bias_attr=attr), X[:, 0], *firsts)
    for i, x in enumerate(X[:, 0]):
        close([state[i] for state in got], step(x, firsts[:, i], weights))


class Doubling(layers.Decoder):
    def initialize(self, inits):
        return inits, inits, inits[:, 0] > 9

    def step(self, time, inputs, states):
        return inputs, states + inputs, inputs * 2, inputs[:, 0] > 3


class Counting(layers.DecodeHelper):
    """Emits the step's number, and feeds back what the cell gave."""

    def __init__(self, first):
        self.first = first

    def initialize(self):
        return self.first, self.first[:, 0] > 9

    def sample(self, time, outputs, states):
        return layers.cast(outputs[:, 0] * 0, "int64") + time

    def next_inputs(self, time, outputs, states, sample_ids):
        return sample_ids >= 2, outputs, states


class Adding(layers.RNNCell):
    def call(self, inputs, states):
        return inputs + states, inputs + states


def test_a_decoder_of_one_s_own_steps_until_all_have_finished(evaluate):
    got, _ = evaluate(lambda x: layers.dynamic_decode(Doubling(), x), np.float32([[1], [2]]))
    close(got, [[[[1], [2], [4]], [[2], [4], [8]]], [[8], [16]]])


def test_a_helper_of_one_s_own_picks_the_words_and_the_next_inputs(evaluate):
    def decode(x):
        return layers.dynamic_decode(layers.BasicDecoder(Adding(), Counting(x)), x)[0]

    close(evaluate(decode, np.float32([[1]]))[0], [[[[2], [4], [8]]], [[0, 1, 2]]])


def test_parameters_have_fluid_s_names():
    x, h = fluid.data("x", [None, 2]), fluid.data("h", [None, 5])
    contrib.BasicGRUUnit("g", 5, fluid.ParamAttr("w"))(x, h)
    contrib.BasicLSTMUnit("l", 5)(x, h, h)
    assert [p.name for p in fluid.default_main_program().all_parameters()] == [
        *("w_gate", "w_candidate", "g/BasicGRUUnit_0.b_0", "g/BasicGRUUnit_0.b_1"),
        *("l/BasicLSTMUnit_0.w_0", "l/BasicLSTMUnit_0.b_0"),
    ]


def test_lstm_reads_its_weight_as_cudnn_lays_it_out(evaluate):
    x, initializer = X.swapaxes(0, 1), fluid.initializer.Normal(scale=0.3)
    (out, *finals), (weight,) = evaluate(
        lambda *a: layers.lstm(*a, 4, 5, 2, 0.5, True, True, default_initializer=initializer),
        *(x, *STATES),
    )
    *matrices, biases = np.split(weight, np.cumsum([40, 100] * 2 + [200, 100] * 2))

    def step(x, states, k):
        w, r = (matrix.reshape(20, -1) for matrix in matrices[2 * k : 2 * k + 2])
        i, f, g, o = np.split(w @ x + r @ states[0] + biases.reshape(4, 2, 20)[k].sum(0), 4)
        cell = states[1] * sigmoid(f) + sigmoid(i) * np.tanh(g)
        return [np.tanh(cell) * sigmoid(o), cell]

    for i, rows in enumerate(X):
        for first in (0, 2):
            both = [scan(step, rows, STATES[:, k, i], k, k % 2) for k in (first, first + 1)]
            rows = np.hstack([outputs for outputs, _ in both])
            for k, (_, states) in enumerate(both, first):
                close([final[k, i] for final in finals], states)
        close([out[:, i]], [rows])


class Bigram(layers.RNNCell):
    """Its logits are a row of a table, chosen by the last word, plus its unchanging state."""

    def call(self, inputs, states):
        return inputs + states, states


TABLE, TASTES = rng.standard_normal((2, 3, 3), "float32")
END = 2


def embedder(table):
    return lambda ids: layers.matmul(fluid.one_hot(ids, 3), table)


def test_a_beam_as_wide_as_the_language_ranks_every_sentence(evaluate):
    def search(table, tastes):
        decoder = layers.BeamSearchDecoder(Bigram(), 0, END, 15, embedder(table))
        ids, final = layers.dynamic_decode(decoder, tastes, max_step_num=2)
        return ids, final.log_probs, final.lengths

    (ids, log_probs, lengths), _ = evaluate(search, TABLE, TASTES)
    ended = {s[: (*s, END).index(END) + 1] for s in itertools.product(range(3), repeat=3)}
    for i, taste in enumerate(TASTES):
        costs = TABLE + taste - np.log(np.exp(TABLE + taste).sum(1, keepdims=True))
        scores = {s: costs[[0, *s[:-1]], s].sum() for s in ended}
        found = [tuple(s[:n]) for s, n in zip(ids[i].T, lengths[i])]
        assert set(found) == ended
        close([log_probs[i]] * 2, [[scores[s] for s in found], sorted(scores.values())[::-1]])


def test_tiling_keeps_each_row_s_copies_together(evaluate):
    got, _ = evaluate(lambda x: layers.BeamSearchDecoder.tile_beam_merge_with_batch(x, 2), X)
    close(got, [X.repeat(2, 0)])


@pytest.mark.parametrize(
    "helper",
    [layers.GreedyEmbeddingHelper, lambda *a: layers.SampleEmbeddingHelper(*a, 1e-3, seed=1)],
    ids=["greedy", "sampled when cold"],
)
def test_following_the_best_word_ends_at_the_end_token(evaluate, helper):
    def follow(table, tastes, starts):
        decoder = layers.BasicDecoder(Bigram(), helper(embedder(table), starts, END))
        outputs, _, lengths = layers.dynamic_decode(decoder, tastes, return_length=True)
        return outputs.sample_ids, lengths

    successor = np.eye(3, dtype="float32")[[1, 2, 2]]
    got, _ = evaluate(follow, successor, np.zeros((2, 3), "float32"), np.array([0, 1]))
    assert [each.tolist() for each in got] == [[[1, 2], [2, 2]], [2, 1]]


def test_teacher_forcing_is_rnn(evaluate):
    def both(x, n, first):
        cell = layers.GRUCell(5)
        decoder = layers.BasicDecoder(cell, layers.TrainingHelper(x, n))
        outputs, state = layers.dynamic_decode(decoder, first, impute_finished=True)
        return outputs.cell_outputs, state, layers.rnn(cell, x, first, n)

    got, _ = evaluate(both, X, LENGTHS, STATES[0, 0])
    close(got[:2], got[2:])


def test_gradients_pass_through_decoding_rnn_and_lstm():
    x, n = variable("x", [None, 4, 2]), fluid.data("n", [None], "int64")
    _, states = layers.rnn(
        cell := layers.LSTMCell(2, dtype="float64"),
        x,
        cell.get_initial_states(x, None, "float64"),
        n,
    )
    decoder = layers.BasicDecoder(layers.GRUCell(2, dtype="float64"), layers.TrainingHelper(x, n))
    decoded = layers.dynamic_decode(decoder, states[0], output_time_major=True)[0].cell_outputs
    out, _, _ = layers.lstm(decoded, *(layers.unsqueeze(s, [0]) for s in states), 4, 2, 1)
    check_gradients(out, [{"x": X.astype("float64"), "n": LENGTHS}])


@pytest.mark.parametrize(
    "call",
    [
        lambda: layers.RNNCell()(None, None),
        lambda: layers.RNNCell().state_shape,
        lambda: layers.Decoder().initialize(None),
        lambda: layers.DecodeHelper().initialize(),
    ],
)
def test_a_base_class_names_what_a_subclass_left_out(call):
    with pytest.raises(NotImplementedError, match="does not define"):
        call()

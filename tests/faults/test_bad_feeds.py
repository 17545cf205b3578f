"""What Executor.run makes of feeds that are wrong, empty or oddly laid out."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.core import EnforceNotMet

CPU = fluid.CPUPlace()
WIDTHS = pytest.mark.parametrize("width", [4, 160], ids=["plain", "tuned"])


def ids(*sequences):
    rows = np.array([i for sequence in sequences for i in sequence], "int64").reshape(-1, 1)
    return fluid.create_lod_tensor(rows, [[len(sequence) for sequence in sequences]], CPU)


def words(name="words"):
    return fluid.data(name, [None, 1], "int64", lod_level=1)


def recurrence(kind, width=4):
    embedded = layers.embedding(words(), [50, width])
    if kind == "gru":
        return layers.dynamic_gru(layers.fc(embedded, 3 * width), width)
    return layers.dynamic_lstm(layers.fc(embedded, 4 * width), 4 * width)[0]


def runner(*fetches):
    executor = fluid.Executor(CPU)
    executor.run(fluid.default_startup_program())
    return lambda **feed: [
        np.array(tensor) for tensor in executor.run(None, feed, list(fetches), return_numpy=False)
    ]


def refusal(call, error=EnforceNotMet):
    with pytest.raises(error) as caught:
        call()
    assert len(str(caught.value).splitlines()) <= 10
    return str(caught.value)


@pytest.mark.parametrize(
    ("offsets", "cause"),
    [
        ([0, 2, 9], "covers 9 rows, but there are 5"),
        ([0, 4], "covers 4"),
        ([0, 3, 2, 5], "never fall"),
    ],
)
def test_a_lod_that_does_not_fit_is_refused_at_once(offsets, cause):
    assert cause in refusal(lambda: ids([1, 2], [3, 4, 5]).set_lod([offsets]))


def test_lengths_that_do_not_add_up():
    assert "covers 4 rows" in refusal(
        lambda: fluid.create_lod_tensor(np.ones((5, 1)), [[2, 2]], CPU)
    )


@pytest.mark.parametrize("rows", [3, 8])
def test_a_tensor_reused_with_its_old_lod(rows):
    run, tensor = runner(recurrence("gru")), ids([1, 2], [3, 4, 5])
    run(words=tensor)
    tensor.set(np.ones((rows, 1), "int64"), CPU)
    message = refusal(lambda: run(words=tensor))
    assert f"'words': the LoD [0, 2, 5] covers 5 rows, but there are {rows}" in message


def test_a_plain_array_for_a_sequence_input():
    run = runner(recurrence("gru"))
    message = refusal(lambda: run(words=np.ones((3, 1), "int64")))
    assert all(part in message for part in ("'words'", "LoDTensor", __file__))


@WIDTHS
@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_empty_sequences_into_a_recurrence(kind, width):
    run, long = runner(recurrence(kind, width)), [*range(40)]
    np.testing.assert_allclose(
        *run(words=ids(long, [], [3])), *run(words=ids(long, [3])), atol=1e-6
    )
    assert run(words=ids([]))[0].shape == run(words=ids())[0].shape == (0, width)


def test_an_empty_sequence_into_a_crf():
    emission = layers.fc(layers.embedding(words(), [50, 4]), 3)
    cost = layers.linear_chain_crf(emission, words("tags"), "crf")
    run = runner(cost, layers.crf_decoding(emission, fluid.ParamAttr("crf")))
    costs, path = run(words=ids([1, 2], [], [3]), tags=ids([0, 1], [], [2]))
    without = run(words=ids([1, 2], [3]), tags=ids([0, 1], [2]))
    assert costs.ravel() == pytest.approx([without[0][0, 0], 0, without[0][1, 0]])
    assert path.tolist() == without[1].tolist()
    assert "-1" in refusal(lambda: run(words=ids([1, 2]), tags=ids([0, -1])))


def test_an_empty_dense_batch_trains_nothing():
    out = layers.fc(fluid.data("x", [None, 3]), 2, param_attr="w", act="relu")
    fluid.optimizer.SGD(1.0).minimize(layers.mean(out))
    run = runner(out, "w")
    (rows, first), (_, second) = (run(x=np.zeros((0, 3), "float32")) for _ in range(2))
    assert rows.shape == (0, 2)
    assert first.tolist() == second.tolist()


@WIDTHS
@pytest.mark.parametrize("bad", [50, -2])
def test_an_id_out_of_range(bad, width):
    run = runner(recurrence("gru", width))
    message = refusal(lambda: run(words=ids([1] * 40 + [bad])))
    assert all(part in message for part in (str(bad), "'words'", __file__))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.ones((1, 3)), "'x' holds float64, but is declared as float32"),
        (np.ones((1, 4), "float32"), "'x' has the shape [1, 4], but is declared as [-1, 3]"),
    ],
)
def test_a_checked_input_of_the_wrong_kind(value, cause):
    run = runner(layers.fc(fluid.data("x", [None, 3]), 2))
    assert cause in refusal(lambda: run(x=value), ValueError)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.ones((1, 3)), "'x'  float64[1, 3]  (declared as float32)"),
        (np.ones((1, 4), "float32"), "4 columns but Y has 3 rows"),
    ],
)
def test_an_unchecked_input_of_the_wrong_kind(value, cause):
    run = runner(layers.fc(layers.data("x", [3]), 2))
    assert cause in refusal(lambda: run(x=value))


LAYOUTS = [
    lambda x: x.astype(">f4"),
    np.asfortranarray,
    lambda x: x.repeat(2, 1)[:, ::2],
    lambda x: x[::-1].copy()[::-1],
    lambda x: np.frombuffer(b"\0" + x.tobytes(), "float32", offset=1).reshape(x.shape),
    lambda x: np.broadcast_to(x, x.shape),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_in_either_mode(layout):
    x = np.random.default_rng(0).random((70, 130), "float32")
    run = runner(layers.fc(fluid.data("x", [None, 130]), 130, act="relu"))
    np.testing.assert_allclose(*run(x=layout(x)), *run(x=x), atol=1e-6)
    with fluid.dygraph.guard():
        np.testing.assert_array_equal((fluid.dygraph.to_variable(layout(x)) * 2).numpy(), x * 2)


@pytest.mark.parametrize("cached", [False, True])
def test_a_missing_feed_is_named_on_any_run(cached):
    out, executor = layers.relu(fluid.data("x", [1])), fluid.Executor()
    for _ in range(2):
        message = refusal(lambda: executor.run(fetch_list=[out], use_program_cache=cached))
        assert "'x' has no value: feed it" in message
        executor.run(feed={"x": [1]}, fetch_list=[out], use_program_cache=cached)


def test_a_misspelt_feed():
    run = runner(recurrence("gru"))
    assert "for ['words'] and has no variable for ['wrods']" in refusal(lambda: run(wrods=ids([1])))
    assert run(words=ids([1]), spare=[1])[0].shape == (1, 4)


def test_the_startup_program_was_not_run():
    out = layers.fc(fluid.data("x", [1, 1]), 1)
    message = refusal(lambda: fluid.Executor().run(feed={"x": [[1]]}, fetch_list=[out]))
    assert "'fc_0.w_0' has no value: run the startup program" in message


def test_an_integer_too_large_names_its_variable():
    feeder = fluid.DataFeeder([words()], CPU)
    assert "'words'" in refusal(lambda: feeder.feed([([2**70],)]), OverflowError)
    assert "'words'" in refusal(lambda: runner(feeder.feed_names[0])(words=[[2**70]]))


@pytest.mark.parametrize("iterable", [True, False])
@pytest.mark.parametrize(
    ("batch", "cause"),
    [(np.ones((1, 3)), "float64"), (np.ones((1, 4), "float32"), "[1, 4]")],
    ids=["dtype", "shape"],
)
def test_a_loader_s_batches_are_checked_like_feeds(batch, cause, iterable):
    x = fluid.data("x", [None, 3])
    loader = fluid.io.DataLoader.from_generator([x], 1, iterable=iterable)
    loader.set_batch_generator(lambda: [[batch]], CPU)
    out = x * 2

    def run():
        feed = next(iter(loader)) if iterable else loader.start()
        fluid.Executor().run(feed=feed, fetch_list=[out])

    message = refusal(run, (ValueError, EnforceNotMet))
    assert "'x'" in message and cause in message


def test_imperative_mode_checks_ids_labels_and_lod():
    stale, value = ids([1, 2], [3]), fluid.dygraph.to_variable
    stale.set(np.ones((2, 1), "int64"), CPU)
    with fluid.dygraph.guard():
        table, negative = fluid.dygraph.Embedding([5, 3]), value(np.array([[0], [-2]]))
        scores = table(value(np.array([0, 4])))
        assert "Ids holds -2" in refusal(lambda: table(negative))
        assert "Label holds -2" in refusal(lambda: layers.cross_entropy(scores, negative))
        assert "covers 3 rows, but there are 2" in refusal(lambda: value(stale))

import pickle
import subprocess
import sys

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers


@pytest.fixture
def out():
    """A layer on the input x, trained by SGD."""
    result = layers.fc(fluid.data("x", [None, 2]), 1, param_attr="w")
    result.update = fluid.optimizer.SGD(1.0).minimize(layers.mean(result))
    fluid.Executor().run(fluid.default_startup_program())
    return result


ONES = np.ones((1, 2), "float32")


def weight():
    return np.array(fluid.global_scope().find_var("w").get_tensor()).tolist()


def test_a_run_with_nothing_fetched_still_trains(out):
    before = weight()
    assert fluid.Executor().run(feed={"x": ONES}) == []
    np.testing.assert_allclose(weight(), np.subtract(before, 1), atol=1e-6)


def test_use_prune_runs_only_the_optimizers_that_are_named(out):
    other = layers.fc(fluid.data("y", [None, 2]), 1, param_attr="v")
    update = fluid.optimizer.SGD(1.0).minimize(layers.mean(other))
    fluid.Executor().run(fluid.default_startup_program())
    before = weight()
    assert (
        len(fluid.Executor().run(feed={"y": ONES}, fetch_list=[other, update], use_prune=True)) == 1
    )
    assert weight() == before


def test_a_result_of_one_element_passes_for_a_number():
    (loss,) = fluid.Executor().run(None, {"x": [2.5]}, [fluid.data("x", [1]) * 1])
    assert (float(loss), int(loss), "%.1f" % (0 + loss / 5)) == (2.5, 2, "0.5")
    assert repr(loss) == "array([2.5], dtype=float32)"
    assert type(np.mean(loss)) is type(loss.max()) is type(loss[0]) is np.float32
    assert type(loss + np.ones(2)) is type(pickle.loads(pickle.dumps(loss))) is np.ndarray
    with fluid.dygraph.guard():
        assert float(fluid.dygraph.to_variable(loss).numpy()) == 2.5


def test_scopes_are_separate(out):
    scope, before = fluid.Scope(), weight()
    fluid.Executor().run(fluid.default_startup_program(), scope=scope)
    fluid.Executor().run(feed={"x": ONES}, scope=scope)
    assert weight() == before


def test_a_lod_is_not_lost_silently():
    x = fluid.data("x", [None, 1], "int64", 1)
    feed = {"x": fluid.create_lod_tensor([[1], [2, 3]], [[1, 2]], fluid.CPUPlace())}
    with pytest.raises(RuntimeError, match="return_numpy=False"):
        fluid.Executor().run(feed=feed, fetch_list=[x + x])


def test_random_lod_tensors_have_their_range_and_lod():
    tensor = fluid.create_random_int_lodtensor([[20, 30]], [2], fluid.CPUPlace(), 3, 4)
    assert (tensor.shape(), tensor.lod(), set(np.ravel(tensor))) == ([50, 2], [[0, 20, 50]], {3, 4})


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"feed": [ONES, ONES]}, TypeError, "feed must be a dict"),
        ({"feed": {"x": "text"}}, TypeError, "not a str"),
        ({"feed": {"x": [[1, 2], [3]]}}, fluid.core.EnforceNotMet, "the feed 'x'"),
        ({"feed": {"x": ONES}, "fetch_list": [3]}, TypeError, "Variables or their names"),
        ({"feed": {"x": ONES}, "fetch_list": ["ghost"]}, fluid.core.EnforceNotMet, "'ghost'"),
        ({"program": "main"}, TypeError, "takes a Program"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(out, arguments, error, text):
    before = weight()
    with pytest.raises(error, match=text):
        fluid.Executor().run(**arguments)
    assert weight() == before


def test_a_closed_executor_refuses_to_run():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.close()
    with pytest.raises(RuntimeError, match="closed"):
        executor.run()


def test_names_that_are_missing_say_so():
    assert not hasattr(layers, "made_up")
    with pytest.raises(AttributeError, match=r"refluid does not have fluid\.layers\.made_up yet"):
        _ = layers.made_up
    from refluid.fluid.layers.nn import fc
    from refluid.fluid.layers.rnn import GRUCell

    assert (fc, GRUCell, callable(layers.rnn)) == (layers.fc, layers.GRUCell, True)
    assert layers.control_flow.less_than is layers.less_than


def test_importing_is_quiet_and_light():
    script = """
import logging, sys, threading
import refluid.fluid
assert threading.active_count() == 1 and not logging.root.handlers
assert not {"numba", "google.protobuf", "typer", "rich"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_feed_may_lack_the_last_axes_and_a_sequence_have_any_length():
    x, words = fluid.data("x", [None, 1]), fluid.data("words", [2, 1], "int64", 1)
    feed = {"x": ONES[0], "words": fluid.create_lod_tensor([[1, 2, 3]], [[3]], fluid.CPUPlace())}
    totals = fluid.Executor().run(feed=feed, fetch_list=[*map(layers.reduce_sum, (x, words))])
    assert totals == [2, 6]


def test_feeds_that_the_program_lacks_may_hold_anything(out):
    feed = {"x": ONES, "path": "a.jpg", "names": np.array(["a"]), "boxes": None}
    assert fluid.Executor().run(feed=feed, fetch_list=[out])[0].shape == (1, 1)


def test_a_variable_of_the_scope_can_be_fetched_from_any_program(out):
    before = weight()
    (fetched,) = fluid.Executor().run(fluid.Program(), fetch_list=["w"])
    fluid.Executor().run(feed={"x": ONES})
    assert fetched.tolist() == before

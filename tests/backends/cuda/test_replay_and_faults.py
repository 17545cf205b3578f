"""What must stay true though a step never waits, and is replayed from recorded addresses."""

import numpy as np
import pytest
from fake_cupy import counts, device

from refluid import fluid
from refluid.backends.cuda import graphs
from refluid.fluid import layers

ONES = {"x": np.ones((50, 4), "float32")}


def started(place):
    executor = fluid.Executor(place)
    executor.run(fluid.default_startup_program())
    return executor


def stored():
    names = [v.name for v in fluid.default_main_program().list_vars() if v.persistable]
    return [np.array(fluid.global_scope().find_var(name).get_tensor()) for name in names]


@pytest.mark.parametrize("good_steps", [0, 6], ids=["interpreted", "replayed"])
@pytest.mark.parametrize("bad, op", [("ids", "lookup_table"), ("label", "softmax_with_cross")])
def test_a_bad_batch_is_named_and_nothing_learns_from_it(gpu, good_steps, bad, op):
    # Computed on the device, so that the host cannot check them.
    ids, label = (fluid.data(name, [None, 1], "int64") * 2 for name in ("ids", "label"))
    logits = layers.fc(layers.embedding(ids, [5, 4]), 5)
    loss = layers.mean(layers.softmax_with_cross_entropy(logits, label))
    fluid.optimizer.Adam(0.1).minimize(loss)
    executor, feed = started(gpu), dict.fromkeys(["ids", "label"], np.array([[0], [2]]))
    for _ in range(good_steps):
        executor.run(feed=feed, fetch_list=[loss])
    before = stored()
    with pytest.raises(fluid.core.EnforceNotMet, match=f"{op}.*2000"):
        executor.run(feed=feed | {bad: np.array([[0], [1000]])}, fetch_list=[loss])
    assert bool(counts["replays"]) == bool(good_steps)
    assert all(map(np.array_equal, stored(), before))
    assert np.isfinite(executor.run(feed=feed, fetch_list=[loss])).all()


def test_a_replay_draws_afresh(gpu):
    out, executor = layers.dropout(fluid.data("x", [None, 4]), 0.5), started(gpu)
    masks = {executor.run(feed=ONES, fetch_list=[out])[0].tobytes() for _ in range(8)}
    assert len(masks) == 8 and counts["replays"] >= 3


def test_a_replay_sees_new_feeds_and_a_parameter_that_was_set(gpu):
    out = layers.fc(fluid.data("x", [None, 4]), 1, param_attr="w", bias_attr=False)
    executor, results = started(gpu), []
    for step in range(20):
        if step % 10 == 0:
            weight = np.full((4, 1), step + 1, "float32")
            fluid.global_scope().find_var("w").get_tensor().set(weight, gpu)
        results += executor.run(feed={"x": ONES["x"] * step}, fetch_list=[out])
    assert [each[0, 0] for each in results] == [4 * i * (i // 10 * 10 + 1) for i in range(20)]
    assert counts["replays"] > 10


def test_a_replay_follows_a_schedule(gpu):
    fluid.default_startup_program().random_seed, losses = 1, []
    loss = layers.mean(layers.fc(fluid.data("x", [None, 4]), 1, param_attr="w") ** 2)
    fluid.optimizer.Adam(layers.exponential_decay(0.1, 2, 0.5)).minimize(loss)
    for place in fluid.CPUPlace(), gpu:
        executor = started(place)
        losses.append([executor.run(feed=ONES, fetch_list=[loss]) for _ in range(8)])
    np.testing.assert_allclose(*losses, rtol=1e-3)
    assert counts["replays"]


def test_only_so_many_graphs_are_kept(gpu, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 2)
    out, executor = layers.tanh(fluid.data("x", [None, 4])), started(gpu)
    for rows in np.repeat(range(1, 7), 6):
        assert len(executor.run(feed={"x": ONES["x"][:rows]}, fetch_list=[out])[0]) == rows
    assert sum(bool(history.graph) for history in graphs._captured) == 2


def test_running_out_of_memory_names_the_operator_and_can_be_recovered_from(gpu, monkeypatch):
    out, executor = layers.fc(fluid.data("x", [None, 4]), 1000, bias_attr=False), started(gpu)
    [expected] = executor.run(feed={"x": ONES["x"][:2]}, fetch_list=[out])
    monkeypatch.setattr(device, "largest_allocation", 100_000)
    with pytest.raises(fluid.core.EnforceNotMet, match=r"^mul: .*memory") as caught:
        executor.run(feed=ONES, fetch_list=[out])
    assert len(str(caught.value).splitlines()) <= 5
    assert (executor.run(feed={"x": ONES["x"][:2]}, fetch_list=[out])[0] == expected).all()

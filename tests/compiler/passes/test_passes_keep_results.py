"""No pass or cache may change what a program gives, or whether it fails."""

import copy
import gc
import weakref

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.ops import Op, apply


def parameter(value, shape=(1,), name="w"):
    initializer = fluid.initializer.Constant(value)
    return layers.create_parameter(list(shape), "float32", name, default_initializer=initializer)


def started():
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor


@pytest.mark.parametrize(("trips", "total", "derivative"), [(0, 2, 1), (1, 4, 2), (4, 4, 2)])
def test_invariant_work_runs_only_if_its_loop_does(trips, total, derivative):
    n, w = fluid.data("n", [1]), parameter(2.0)
    start = [layers.zeros([1], "float32"), w * 1]
    _, s = layers.while_loop(lambda i, s: i < n, lambda i, s: [i + 1, s + w / n], start)
    got = started().run(feed={"n": [trips]}, fetch_list=[s, *fluid.gradients(s, w)])
    assert got == [total, derivative]


@pytest.mark.parametrize(
    "risky",
    [
        lambda n, table: layers.elementwise_floordiv(n + 12, n),
        lambda n, table: layers.gather(table, n - 1),
    ],
)
def test_a_loop_that_never_runs_raises_nothing(risky):
    n, table = fluid.data("n", [1], "int64"), fluid.data("table", [2], "int64")
    zeros = [layers.zeros([1], "int64") for _ in range(2)]
    _, s = layers.while_loop(lambda i, s: i < n, lambda i, s: [i + 1, s + risky(n, table)], zeros)
    runs = [fluid.Executor().run(feed={"n": [k], "table": [0, 7]}, fetch_list=[s]) for k in (0, 2)]
    assert runs == [[0], [14]]


def test_a_persistable_intermediate_is_not_taken_for_a_weight():
    w, b = fluid.data("w", [4, None]) * 2, layers.reduce_sum(fluid.data("b", [2, None]), 0)
    w.persistable = b.persistable = True
    y = layers.elementwise_add(layers.mul(fluid.data("x", [2, 4]), w), b)
    feed = {n: np.ones(s, "float32") for n, s in [("x", (2, 4)), ("w", (4, 3)), ("b", (2, 1))]}
    assert fluid.Executor().run(feed=feed, fetch_list=[y])[0].tolist() == [[10] * 3] * 2


def test_the_nan_check_sees_inside_what_would_be_fused():
    y = layers.fc(
        fluid.data("x", [1, 4]), 4, act="tanh", param_attr=fluid.initializer.Constant(1e30)
    )
    executor, feed = started(), {"x": np.full((1, 4), 1e30, "float32")}
    for _ in range(3):
        assert (executor.run(feed=feed, fetch_list=[y])[0] == 1).all()
    fluid.set_flags({"FLAGS_check_nan_inf": True})
    try:
        with pytest.raises(fluid.core.EnforceNotMet, match=r"mul: .*4 are Inf"):
            executor.run(feed=feed, fetch_list=[y])
    finally:
        fluid.set_flags({"FLAGS_check_nan_inf": False})


class interrupt_here(Op):
    effects, differentiable = True, False

    def infer(self, x):
        return x

    def run(self, x):
        raise KeyboardInterrupt


def test_packed_weights_follow_an_update_that_ctrl_c_cuts_short():
    h = layers.fc(fluid.data("x", [64, 128]), 128)
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(1.0).minimize(layers.mean(layers.square(h)))
    apply("interrupt_here", X=h)
    executor, feed = started(), {"x": np.ones((64, 128), "float32")}
    before = executor.run(test, feed, [h])
    with pytest.raises(KeyboardInterrupt):
        executor.run(feed=feed)
    after = executor.run(test, feed, [h])
    assert not np.array_equal(before, after)
    fresh = copy.deepcopy(fluid.global_scope())
    np.testing.assert_array_equal(after, executor.run(test, feed, [h], scope=fresh))


@pytest.mark.parametrize("earlier_runs", [0, 3])
def test_a_caught_error_does_not_keep_the_caller_s_frame(earlier_runs):
    y = fluid.embedding(fluid.data("ids", [1], "int64"), [4, 2])
    executor = started()
    for _ in range(earlier_runs):
        executor.run(feed={"ids": [1]}, fetch_list=[y])

    def caller():
        local = np.empty(1)
        with pytest.raises(fluid.core.EnforceNotMet):
            executor.run(feed={"ids": [9]}, fetch_list=[y])
        return weakref.ref(local)

    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()

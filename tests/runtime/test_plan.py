import gc
import tracemalloc
import weakref
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid import fluid
from refluid.compiler.fusion.evaluation import leaves
from refluid.fluid import layers
from refluid.ops import Context, apply
from refluid.runtime.feeding import feed_value
from refluid.runtime.plan import Plan, plan_for

ALSO_COVERS = ["private_copy"]


def planned(*fetches, feeds=("x",)):
    program = fluid.default_main_program().ir
    return Plan(program, feeds, [variable.name for variable in fetches], optimize=True)


def types(graph):
    return [node.op.type for node in graph.nodes]


def leaf_types(graph):
    return [node.op.type for node in leaves(graph.nodes)]


def started():
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor


def peak_bytes(function):
    function()
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def test_a_plan_is_compiled_once_until_the_program_changes():
    y = fluid.data("x", [None, 2]) * 2
    program = fluid.default_main_program()
    plan = plan_for(program.ir, ("x",), (y.name,))
    for rows in (1, 5):
        fluid.Executor().run(feed={"x": np.ones((rows, 2), "float32")}, fetch_list=[y])
    assert plan_for(program.ir, ("x",), (y.name,)) is plan
    y.op._set_attr("scale", 3.0)
    assert fluid.Executor().run(feed={"x": [[1, 1]]}, fetch_list=[y])[0].tolist() == [[3, 3]]


def test_plans_go_with_their_program():
    with fluid.program_guard(program := fluid.Program()):
        y = fluid.data("x", [1]) * 2
    plan = weakref.ref(plan_for(program.ir, ("x",), (y.name,)))
    del program, y
    gc.collect()
    assert plan() is None


def test_a_layer_fuses_and_its_inside_can_still_be_fetched():
    out = layers.fc(fluid.data("x", [None, 2]), 3, act="relu")
    layers.exp(out)
    block = fluid.default_main_program().global_block()
    assert types(graph := planned(out).graph) == ["with_epilogue"]
    assert leaf_types(graph) == ["fc", "relu"]
    assert leaf_types(planned(out, block.var("fc_0.tmp_0")).graph)[:2] == ["mul", "elementwise_add"]
    assert [op.type for op in block.ops] == ["mul", "elementwise_add", "relu", "exp"]


def test_a_layer_fuses_in_training_and_updates_in_place():
    fluid.optimizer.SGD(0.1).minimize(
        layers.mean(layers.fc(fluid.data("x", [None, 2]), 3, act="tanh"))
    )
    assert {"mul", "tanh", "private_copy"}.isdisjoint(types(planned().graph))


def test_only_the_recurrence_stays_in_a_loop():
    x, rnn = fluid.data("x", [5, 2, 3]), layers.StaticRNN()
    with rnn.step():
        now = rnn.step_input(x)
        state = rnn.memory(shape=[-1, 4], batch_ref=now)
        new = layers.fc([now, state], 4, act="tanh")
        rnn.update_memory(state, new)
        rnn.step_output(new)
    fluid.optimizer.SGD(0.1).minimize(layers.mean(rnn()))
    forward, backward = (n.op.body for n in planned().graph.nodes if n.op.type == "loop")
    assert leaf_types(forward.graph).count("mul") == 1
    assert leaf_types(backward.graph).count("mul_backward") == 1
    assert backward.results[2] == []


def test_buffers_are_freed_after_their_last_reader():
    y = fluid.data("x", [1 << 17])
    for _ in range(20):
        y = layers.tanh(y)
    feed = {"x": np.ones(1 << 17, "float32")}
    assert (
        peak_bytes(lambda: fluid.Executor().run(feed=feed, fetch_list=[y])) < 3 * feed["x"].nbytes
    )


def test_checkpoints_save_memory_and_change_nothing():
    feed, results = {"x": np.ones((1 << 12, 16), "float32")}, []
    for spacing in (None, 6):
        with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.unique_name.guard():
            fluid.default_startup_program().random_seed = 1
            states = [fluid.data("x", [None, 16])]
            for _ in range(36):
                states.append(layers.fc(states[-1], 16, act="tanh"))
            loss = layers.mean(layers.dropout(states[-1], 0.5, seed=2))
            pairs = fluid.backward.append_backward(loss, checkpoints=spacing and states[::spacing])
            executor, fetches = started(), [gradient for _, gradient in pairs]
            peak = peak_bytes(lambda e=executor, f=fetches: e.run(feed=feed, fetch_list=f))
            results.append((peak, executor.run(feed=feed, fetch_list=fetches)))
    (plain_peak, plain), (peak, recomputed) = results
    assert peak < plain_peak / 2
    for a, b in zip(plain, recomputed):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-9)


def test_the_fused_operator_keeps_its_inner_result_only_if_asked():
    """In float64, since in float32 the whole chain is one loop, which keeps none."""
    size, peaks = 1 << 17, []
    for keep in (False, True):
        with fluid.program_guard(fluid.Program()):
            y = x = fluid.data("x", [size], "float64")
            x.stop_gradient = False
            for _ in range(8):
                attrs = {"functor_list": "elementwise_mul,tanh", "recomputation": not keep}
                y = apply("fused_elemwise_activation", X=x, Y=y, **attrs)
            fetches, feed = fluid.gradients(y, x), {"x": np.ones(size)}
            peaks.append(peak_bytes(lambda f=fetches, x=feed: fluid.Executor().run(None, x, f)))
    assert peaks[0] < peaks[1] - 3 * size * 8


def test_no_array_is_shared_between_the_user_and_the_scope():
    x, w = fluid.data("x", [2]), layers.create_parameter([2], "float32", name="w")
    view, kept = layers.reshape(w, [1, 2]), layers.create_global_var([2], 0, "float32", True)
    layers.assign(x, kept)
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(w * x))
    executor, fed = started(), np.array([1, 2], "float32")
    fluid.global_scope().find_var("w").get_tensor().set(np.zeros(2, "float32"))
    before, after, same = executor.run(feed={"x": fed}, fetch_list=[view, w, x])
    fed[:] = 5
    assert np.array(fluid.global_scope().find_var(kept.name).get_tensor()).tolist() == [1, 2]
    executor.run(feed={"x": fed})
    assert (before.tolist(), after.tolist(), same.tolist()) == ([[0, 0]], [-1, -2], [1, 2])


def test_a_fed_parameter_is_not_overwritten():
    w = layers.create_parameter([2], "float32", name="w")
    fluid.optimizer.SGD(1.0).minimize(layers.reduce_sum(w))
    fed = np.zeros(2, "float32")
    assert started().run(feed={"w": fed}, fetch_list=[w])[0].tolist() == [-1, -1]
    assert not fed.any()


def _loop(x, y):
    zero = layers.zeros([1], "int64")
    return layers.while_loop(
        lambda i, _: i < 2, lambda i, s: (i + 1, _dense(s, y) * y), [zero, x * 1]
    )[1]


def _dense(x, y):
    return layers.fc(x, 4, act="tanh")


def _overwrite(x, y):
    return layers.assign(y * 0.5, layers.assign(x))


STEPS = [
    _dense,
    _loop,
    _overwrite,
    lambda x, y: layers.fc([x, y], 4, act="relu"),
    lambda x, y: layers.fc(x, 4),
    lambda x, y: layers.sigmoid(x + y),
    lambda x, y: x * layers.reduce_mean(y, 0),
    lambda x, y: layers.reshape(x, [-1, 4], inplace=True) - y,
    lambda x, y: layers.sums([x, y, x]),
    lambda x, y: layers.softmax(x) + layers.create_parameter([4], "float32"),
    lambda x, y: layers.cond(layers.mean(y) > 0, lambda: _dense(x, y), lambda: y),
    lambda x, y: layers.concat(layers.split(x, 2, 1)[::-1], 1),
]


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)),
        min_size=1,
        max_size=7,
    ),
    st.lists(st.integers(0, 99), max_size=3),
    st.sampled_from(["SGD", "Adam"]),
)
def test_random_programs_give_the_same_with_and_without_passes(steps, watched, optimizer):
    program, startup = fluid.Program(), fluid.Program()
    startup.random_seed = 1
    with fluid.program_guard(program, startup), fluid.unique_name.guard():
        values = [layers.fc(fluid.data("x", [None, 3]), 4)]
        for step, i, j in steps:
            values.append(step(values[~(i % len(values))], values[j % len(values)]))
        loss = layers.mean(layers.sums(values) ** 2)
        inner = [name for name in program.global_block().vars if name.startswith("fc_")]
        getattr(fluid.optimizer, optimizer)(0.01).minimize(loss)
    stored = [v.name for v in program.list_vars() if v.persistable]
    fetches = [loss.name, *(inner[i % len(inner)] for i in watched), *stored]
    feeds = {"x": feed_value("x", np.random.default_rng(0).random((5, 3), "float32"), None)}
    results = []
    for optimize in (True, False):
        context, plan = Context(), Plan(program.ir, ["x"], fetches, optimize)
        fluid.Executor().run(startup, scope=context.scope)
        results.append([tensor.data for _ in range(2) for tensor in plan.run(feeds, context)])
    for tuned, plain in zip(*results):
        assert tuned == pytest.approx(plain, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("enabled", [True, False])
def test_planning_leaves_the_collector_as_it_was_even_if_it_fails(enabled):
    fluid.data("x", [1])
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(fluid.core.EnforceNotMet, match="cannot fetch"):
            fluid.Executor().run(fetch_list=["missing"])
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_an_inner_result_that_no_gradient_needs_is_not_kept():
    results, size = [], 1 << 17
    for keep in (False, True):
        with fluid.program_guard(fluid.Program()):
            y = x = fluid.data("x", [size])
            x.stop_gradient = False
            for _ in range(8):
                y = fluid.contrib.layers.fused_elemwise_activation(
                    x, y, "tanh,elementwise_mul", save_intermediate_out=keep
                )
            feed = {"x": np.linspace(-3, 3, size, dtype="float32")}
            run = partial(fluid.Executor().run, None, feed, fluid.gradients(y, x))
            results.append((run(), peak_bytes(run)))
    np.testing.assert_array_equal(results[0][0], results[1][0])
    assert results[1][1] < results[0][1] + size * 4

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers

Scale = fluid.BuildStrategy.GradientScaleStrategy


def column(*values):
    return np.float32(values)[:, None]


def train(x=None):
    """The gradient of w, which starts at 1, is the mean of x."""
    x = fluid.data("x", [None, 1]) if x is None else x
    w = layers.create_parameter(
        [1], "float32", attr=fluid.ParamAttr("w", fluid.initializer.Constant(1))
    )
    loss = layers.mean(x * w)
    fluid.optimizer.SGD(1.0).minimize(loss)
    return loss


def runner(loss=None, places=2, **options):
    executor, strategy = fluid.Executor(), fluid.BuildStrategy()
    executor.run(fluid.default_startup_program())
    for name, value in options.items():
        setattr(strategy, name, value)
    program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(
        loss and loss.name, strategy, fluid.ExecutionStrategy(), places=fluid.cpu_places(places)
    )
    return lambda feed, *fetches, **options: executor.run(program, feed, fetches, **options)


def lists(values):
    return [np.ravel(value).tolist() for value in values]


@pytest.mark.parametrize("feed", [{"x": column(1, 3, 8)}, [{"x": column(1, 3)}, {"x": [[8]]}]])
def test_places_weigh_the_same_and_each_gives_its_fetches(feed):
    loss = train()
    fetched = runner(loss)(feed, loss, loss * 2, "w@GRAD", "w")
    assert lists(fetched) == [[2, 8], [4, 16], [5, 5], [-4, -4]]


@pytest.mark.parametrize(("rows", "places"), [(1, 1), (1, 3), (2, 3), (6, 3)])
def test_equal_shares_train_as_one_batch_does(rows, places):
    x = column(*range(1, rows + 1))
    (w,) = runner(train(), places)({"x": x}, "w", return_merged=False)
    np.testing.assert_allclose(w, [[1 - x.mean()]] * min(rows, places), atol=1e-6)


@pytest.mark.parametrize(
    ("scale", "seeds", "gradient"), [(Scale.One, None, 3), (Scale.Customized, [10, 100], 210)]
)
def test_the_loss_gradient_can_be_one_or_fed(scale, seeds, gradient):
    loss = train()
    feed = {"x": column(1, 2)} | ({loss.grad_name: np.float32(seeds)} if seeds else {})
    assert runner(loss, gradient_scale_strategy=scale)(feed, "w@GRAD")[0][0] == gradient


def test_sequences_stay_whole_and_sparse_gradients_add_up():
    ids = fluid.data("ids", [None, 1], "int64", lod_level=2)
    attr = fluid.ParamAttr("table", fluid.initializer.Constant(0))
    loss = layers.reduce_sum(layers.embedding(ids, [3, 1], is_sparse=True, param_attr=attr))
    fluid.optimizer.SGD(2.0).minimize(loss)
    lengths = [[1, 2, 1], [1, 2, 0, 1]]
    feed = {"ids": fluid.create_lod_tensor(np.c_[[0, 2, 2, 0]], lengths, fluid.CPUPlace())}
    run = runner(loss)
    parts, tables = run(feed, ids, "table", return_numpy=False, return_merged=False)
    assert [x.recursive_sequence_lengths() for x in parts] == [[[1, 2], [1, 2, 0]], [[1], [1]]]
    assert lists(tables) == [[-2, 0, -2]] * 2
    assert run(feed, ids, return_numpy=False)[0].recursive_sequence_lengths() == lengths


def test_each_place_keeps_its_own_state_until_the_user_writes_it():
    total = layers.create_global_var([1], 0, "float32", persistable=True, name="total")
    layers.assign(total + layers.reduce_sum(fluid.data("x", [1, 1])), total)
    run, feed = runner(), {"x": column(1, 10)}
    run(feed)
    assert lists(run(feed, total)) == [[2, 20]]
    fluid.global_scope().find_var("total").get_tensor().set(np.float32([100]))
    assert lists(run(feed, total)) == [[101, 110]]


def test_a_parameter_changed_after_the_step_is_changed_for_every_place():
    loss = train()
    w = loss.block.var("w")
    layers.assign(w * 2, w)
    run, feed = runner(loss), {"x": column(1, 3)}
    assert lists(run(feed, w)) == [[-2, -2]]
    assert lists(run(feed, loss, w)) == [[-2, -6], [-8, -8]]


@pytest.mark.parametrize("drop_last", [True, False])
def test_a_loader_gives_each_place_a_batch(drop_last):
    x = fluid.data("x", [None, 1])
    loader = fluid.io.DataLoader.from_generator([x], 2, iterable=False, drop_last=drop_last)
    loader.set_batch_generator(lambda: ([column(i)] for i in range(3)))
    run = runner(train(x))
    loader.start()
    assert lists(run(None, x)) == [[0, 1]]
    if not drop_last:
        assert lists(run(None, x, "w")) == [[2], [-1.5]]
    with pytest.raises(fluid.core.EOFException):
        run(None, x)


def test_parallel_executor_takes_its_places_from_cpu_num(monkeypatch):
    monkeypatch.setenv("CPU_NUM", "3")
    loss = train()
    fluid.Executor().run(fluid.default_startup_program())
    training = fluid.ParallelExecutor(False, loss.name)
    testing = fluid.ParallelExecutor(False, None, loss.block.program.clone(True), training)
    assert training.device_count == 3
    assert lists(training.run([loss.name], {"x": column(1, 2, 6)})) == [[1, 2, 6]]
    np.testing.assert_allclose(testing.run([loss], {"x": column(1, 2)}), [[-2, -4]])


def test_mistakes_are_named():
    loss = train()
    with pytest.raises(AssertionError, match="loss_name"):
        runner()
    with pytest.raises(AttributeError, match="fuse_everything"):
        runner(loss, fuse_everything=True)
    with pytest.raises(fluid.core.EnforceNotMet, match="3 feeds for 2 places"):
        runner(loss)([{"x": column(1)}] * 3)
    with pytest.raises(fluid.core.EnforceNotMet, match="different numbers of places"):
        runner(loss)({"x": column(1, 2), "y": column(1)})
    with pytest.raises(ValueError, match="declared as"):
        runner(loss)({"x": np.ones((2, 5), "float32")})


def test_gradients_that_train_nothing_are_each_places_own():
    x = fluid.data("x", [None, 1])
    x.stop_gradient = False
    loss = layers.mean(x * x)
    gradients = fluid.gradients(loss, x)
    program = fluid.CompiledProgram(loss.block.program)
    program.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    assert fluid.Executor().run(program, {"x": [[1], [3]]}, gradients)[0].tolist() == [[2], [6]]


def test_shared_variables_come_from_the_other_programs_scope():
    out, scope = layers.fc(fluid.data("x", [None, 1]), 1), fluid.Scope()
    fluid.Executor().run(fluid.default_startup_program(), scope=scope)
    first = fluid.CompiledProgram(out.block.program).with_data_parallel()
    second = fluid.CompiledProgram(out.block.program).with_data_parallel(share_vars_from=first)
    expected = fluid.Executor().run(first, {"x": [[1]]}, [out], scope=scope)
    assert fluid.Executor().run(second, {"x": [[1]]}, [out]) == expected

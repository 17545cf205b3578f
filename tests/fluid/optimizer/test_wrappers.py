import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers, optimizer


@pytest.fixture
def loss():
    """Each step of SGD at the rate 1 adds one to w, which starts at 0."""
    w = layers.create_parameter([1], "float32", attr=fluid.ParamAttr("w"), is_bias=True)
    return layers.mean(-w)


def value():
    return np.array(fluid.global_scope().find_var("w").get_tensor()).item()


def started():
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor


def path(executor, steps):
    return [executor.run(fetch_list=["w"])[0].item() for _ in range(steps)]


def test_applying_a_moving_average_does_not_disturb_it(loss):
    optimizer.SGD(1.0).minimize(loss)
    average = optimizer.ExponentialMovingAverage(0.5)
    average.update()
    executor, seen = started(), []
    for _ in range(3):
        seen += path(executor, 1)
        with average.apply(executor):
            assert value() == pytest.approx(np.average(seen, weights=2.0 ** np.arange(len(seen))))
    assert seen == [1, 2, 3]


def test_the_decay_is_small_in_the_first_steps(loss):
    steps = layers.autoincreased_step_counter()
    optimizer.ExponentialMovingAverage(0.26, thres_steps=steps).update()
    executor = started()
    decays = [executor.run(fetch_list=["scheduled_ema_decay_rate"])[0].item() for _ in range(3)]
    assert decays == pytest.approx([2 / 11, 3 / 12, 0.26])


def test_a_model_average_covers_the_last_window_and_the_open_one(loss):
    optimizer.SGD(1.0).minimize(loss)
    average = optimizer.ModelAverage(1.0, min_average_window=3, max_average_window=3)
    executor = started()
    path(executor, 8)
    with average.apply(executor, need_restore=False):
        pass
    assert value() == np.mean([4, 5, 6, 7, 8])
    average.restore(executor)
    assert value() == 8


def test_before_any_step_an_average_is_the_parameter(loss):
    moving, windowed = optimizer.ExponentialMovingAverage(), optimizer.ModelAverage(0.5)
    moving.update()
    executor = started()
    fluid.global_scope().find_var("w").get_tensor().set(np.float32([7]))
    for average in moving, windowed:
        with average.apply(executor):
            assert value() == 7


def test_lookahead_pulls_back_every_k_steps(loss):
    optimizer.LookaheadOptimizer(optimizer.SGD(1.0), alpha=0.25, k=2).minimize(loss)
    assert path(started(), 4) == [1, 0.5, 1.5, 1]


def test_recompute_trains_as_its_optimizer_does(loss):
    wrapper = optimizer.RecomputeOptimizer(optimizer.SGD(1.0))
    with pytest.raises(AssertionError, match="_set_checkpoints"):
        wrapper.minimize(loss)
    wrapper._set_checkpoints([loss])
    wrapper.minimize(loss * 2)
    assert path(started(), 2) == [2, 4]


def test_a_pipeline_trains_as_its_optimizer_does(loss):
    optimizer.PipelineOptimizer(optimizer.SGD(1.0), cut_list=[[loss]]).minimize(loss)
    assert path(started(), 2) == [1, 2]


def test_wrappers_need_a_static_program():
    with fluid.dygraph.guard(), pytest.raises(NotImplementedError, match="ModelAverage"):
        optimizer.ModelAverage(0.1)

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import dygraph, layers

T = np.arange(45)
SCHEDULES = [
    (lambda: layers.exponential_decay(2, 4, 0.5), 2 * 0.5 ** (T / 4)),
    (lambda: layers.exponential_decay(2, 7, 0.5, staircase=True), 2 * 0.5 ** (T // 7)),
    (lambda: layers.natural_exp_decay(2, 4, 0.5, True), 2 * np.exp(-0.5 * (T // 4))),
    (lambda: layers.inverse_time_decay(2, 4, 0.5), 2 / (1 + T / 8)),
    (lambda: layers.polynomial_decay(3, 10, 1, power=2), 1 + 2 * np.maximum(1 - T / 10, 0) ** 2),
    (lambda: layers.polynomial_decay(3, 30, 1, cycle=True), 3 - 2 * T / np.where(T > 30, 60, 30)),
    (lambda: layers.cosine_decay(2.0, 5, 9), 1 + np.cos(T // 5 * np.pi / 9)),
    (lambda: layers.noam_decay(16, 4, 2), np.minimum((T + 1) ** -0.5, (T + 1) / 8) / 2),
    (lambda: layers.piecewise_decay([2, 5], [3, 2, 1]), np.select([T < 2, T < 5], [3, 2], 1)),
    (lambda: layers.piecewise_decay([], [3]), 3 + 0 * T),
]


def static_rates(rate):
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return [executor.run(fetch_list=[rate])[0].item() for _ in T]


@pytest.mark.parametrize(("make", "expected"), SCHEDULES)
def test_a_schedule_follows_its_formula_in_both_modes(make, expected):
    np.testing.assert_allclose(static_rates(make()), expected, rtol=1e-5)
    with dygraph.guard():
        schedule = make()
        np.testing.assert_allclose([float(schedule()) for _ in T], expected, rtol=1e-5)


def test_warmup_leads_into_a_schedule():
    def make():
        return layers.linear_lr_warmup(layers.piecewise_decay([6], [7, 8]), 4, 1, 3)

    assert static_rates(make())[:7] == [1, 1.5, 2, 2.5, 7, 7, 8]
    with dygraph.guard():
        schedule = make()
        assert [float(schedule()) for _ in range(7)] == [0.5, 1, 1.5, 7, 7, 7, 8]


def test_a_counter_is_advanced_once_however_often_it_is_asked_for():
    counter = layers.autoincreased_step_counter("steps", begin=5, step=2)
    assert layers.autoincreased_step_counter("steps") is counter
    assert static_rates(counter)[:3] == [6, 8, 10]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: dygraph.StepDecay(8, 2, 0.5), [8, 8, 4, 4, 2]),
        (lambda: dygraph.MultiStepDecay(8, [1, 4], 0.5), [8, 4, 4, 4, 2]),
        (lambda: dygraph.LambdaDecay(8, lambda epoch: epoch + 1), [8, 16, 24, 32, 40]),
    ],
)
def test_an_epoch_schedule_moves_when_told_and_resumes(make, expected):
    with dygraph.guard():
        schedule = make()
        for rate in expected:
            assert float(schedule()) == float(schedule()) == rate
            schedule.epoch()
            state, schedule = schedule.state_dict(), make()
            schedule.set_dict(state)


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_plateau_cuts_the_rate_down_to_its_floor(mode, sign):
    with dygraph.guard():
        schedule, rates = dygraph.ReduceLROnPlateau(8, mode, 0.5, 1, cooldown=1, min_lr=3), []
        for loss in [5, 4, 6, 6, 6, 6, 6, 6, 6, 6]:
            schedule.step(dygraph.to_variable(np.float32([sign * loss])))
            rates.append(float(schedule()))
    assert rates == [8, 8, 8, 4, 4, 4, 3, 3, 3, 3]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="need 2 values"):
        layers.piecewise_decay([1], [1])
    with pytest.raises(ValueError, match="must rise"):
        dygraph.MultiStepDecay(1.0, [3, 2])
    with pytest.raises(RuntimeError, match="step_num"):
        dygraph.NoamDecay(1, 1).set_dict({})

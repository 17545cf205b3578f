"""Fluid clamps a sigmoid's input at 13 in its operators over sequences, and not in single steps."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers

STEPS, WIDTH, LEAK = 1000, 16, 1 / (1 + np.exp(13))
ZERO = fluid.initializer.Constant(0)


def last_row(build, gates, dtype):
    out = build(fluid.data("x", [None, len(gates) * WIDTH], dtype, 1))
    rows = np.tile(np.repeat(gates, WIDTH), (STEPS, 1)).astype(dtype)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    feed = {"x": fluid.create_lod_tensor(rows, [[STEPS]], fluid.CPUPlace())}
    return np.array(executor.run(feed=feed, fetch_list=[out], return_numpy=False)[0])[-1]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 0.03)])
class TestSaturatedGates:
    def test_a_gru_lets_its_candidate_in(self, dtype, tolerance):
        def gru(x):
            return layers.dynamic_gru(x, WIDTH, ZERO, ZERO, origin_mode=True)

        np.testing.assert_allclose(last_row(gru, [20, 0, 1], dtype), 1.71950766e-3, tolerance)

    def test_an_lstm_forgets(self, dtype, tolerance):
        def lstm(x):
            first = layers.ones([1, WIDTH], dtype)
            return layers.dynamic_lstm(x, 4 * WIDTH, first, first, ZERO, ZERO, dtype=dtype)[1]

        lost = 1 - last_row(lstm, [0, 0, 20, 0], dtype)
        np.testing.assert_allclose(lost, 1 - (1 - LEAK) ** STEPS, tolerance)


def test_a_single_step_is_not_clamped():
    def step(x):
        return layers.gru_unit(x, layers.zeros([STEPS, WIDTH], "float64"), 3 * WIDTH, ZERO, ZERO)[2]

    assert 1 - last_row(step, [20, 0, 1], "float64")[0] < LEAK / 100

"""Inputs large enough for the tuned kernels."""

import numpy as np
import pytest
from op_table import Case, each, randn, table_test

from refluid import fluid
from refluid.ops import lookup

CASES = [
    Case(
        "matmul",
        X=randn(2, 101, 101),
        Y=each(randn(101, 101), randn(2, 101, 101)),
        transpose_X=each(False, True),
        transpose_Y=each(False, True),
        alpha=0.5,
    ),
    Case("matmul", X=randn(101, 101), Y=randn(2, 101, 101)),
    Case("bmm", X=randn(5, 130, 120), Y=randn(5, 120, 110)),
    Case("gelu", X=randn(67, 63) * 3),
    *(Case(name, X=randn(3, 300, 37)) for name in ("relu", "sigmoid", "tanh")),
    Case("expand", X=randn(30, 1, 37), expand_times=each([1, 40, 3], [2, 60, 1], [120, 1, 1])),
    Case("expand", X=randn(1, 5, 1, 20), expand_times=[3, 2, 30, 8]),
    Case("sum_like", X=randn(9, 401, 37), Like=randn(37)),
    Case("sum_like", X=randn(9, 37), Like=randn(37)),
]
test_op = table_test(CASES)


@pytest.mark.reaches("generated_loops")
def test_gelu_agrees_with_its_reference_on_every_thread(threads):
    x, d_out = np.r_[np.linspace(-12, 12, 300_001), np.nan], randn(300_002)
    with fluid.dygraph.guard():
        given = fluid.dygraph.to_variable(x.astype("float32"))
        given.stop_gradient = False
        y = fluid.layers.gelu(given)
        (d_x,) = fluid.dygraph.grad(y, given, fluid.dygraph.to_variable(d_out.astype("float32")))
    gelu = lookup("gelu")()
    np.testing.assert_allclose(y.numpy(), gelu.run(x), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(d_x.numpy(), gelu.backward(x, d_out), rtol=1e-6, atol=2e-6)


@pytest.mark.reaches("small_relu")
def test_a_small_relu_treats_odd_numbers_as_its_reference_does():
    x = np.float32([[-1, -0.0, 0, 2], [np.nan, np.inf, -np.inf, 1e-40]])
    with fluid.dygraph.guard():
        given = fluid.dygraph.to_variable(x)
        given.stop_gradient = False
        y = fluid.layers.relu(given)
        (d_x,) = fluid.dygraph.grad(y, given, fluid.dygraph.to_variable(x[::-1].copy()))
    relu = lookup("relu")()
    np.testing.assert_array_equal(y.numpy(), relu.run(x))
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(d_x.numpy(), relu.backward(relu.run(x), x[::-1]))

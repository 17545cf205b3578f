"""Products large enough for the tuned kernel."""

import numpy as np
from op_table import Case, each, randn, table_test

from refluid import fluid

CASES = [
    Case("mul", X=randn(10, 7, 130), Y=randn(13, 10, 113), x_num_col_dims=2, y_num_col_dims=2),
    Case(
        "fc",
        Input=randn(70, 130),
        W=randn(130, 113) / 10,
        Bias=each(None, randn(113)),
        activation_type=each("", "sigmoid"),
    ),
]
test_op = table_test(CASES)


def test_a_weight_is_packed_again_when_it_changes():
    x = randn(70, 130).astype("float32")
    out = fluid.layers.fc(fluid.data("x", [None, 130]), 113, param_attr="w", bias_attr=False)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    for seed in range(2):
        weight = np.random.default_rng(seed).standard_normal((130, 113), "float32")
        fluid.global_scope().find_var("w").get_tensor().set(weight, fluid.CPUPlace())
        (got,) = executor.run(feed={"x": x}, fetch_list=[out])
        np.testing.assert_allclose(got, x @ weight, atol=1e-4)

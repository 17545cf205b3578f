import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers

X = np.random.default_rng(0).standard_normal((2, 5, 4), "f")


@pytest.mark.parametrize(
    "change, rows",
    [
        (lambda x: x, 1),
        (lambda x: x + layers.reduce_mean(x[:, 1:], 1, keep_dim=True), 5),
        (lambda x: x + fluid.data("row", [None, 1, 4]), 1),
        (lambda x: layers.dropout(x, 0.5, is_test=True), 1),
        (lambda x: layers.softmax(x, axis=1), 5),
        (lambda x: layers.layer_norm(x, begin_norm_axis=1), 5),
    ],
)
@pytest.mark.parametrize("first", [lambda x: x[:, 0], lambda x: layers.slice(x, [1], [0], [1])])
def test_only_the_first_token_is_computed_if_no_other_is_needed(
    change, rows, first, bindings, monkeypatch
):
    x = layers.layer_norm(fluid.data("x", [None, 5, 4]), begin_norm_axis=2)
    out, executor = first(change(x + layers.fc(x, 4, 2, act="tanh"))), fluid.Executor()
    executor.run(fluid.default_startup_program())
    feed = {"x": X, "row": X[:, :1]}
    [found] = executor.run(feed=feed, fetch_list=[out])
    assert [b.outputs[0].shape[1] for b in bindings if b.op.type == "fc"] == [rows]
    monkeypatch.setenv("REFLUID_OPTIMIZE", "0")
    np.testing.assert_allclose(found, executor.run(feed=feed, fetch_list=[out])[0], 1e-5, 1e-6)

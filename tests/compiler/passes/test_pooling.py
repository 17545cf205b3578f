import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers

ROWS = np.random.default_rng(0).standard_normal((7, 4), "f")


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(
    "act, pad_value, is_fetched, rows",
    [
        ("tanh", 0.0, False, 3),
        ("relu", 0.0, False, 3),
        ("tanh", 2.0, False, 7),
        ("tanh", 0.0, True, 7),
        ("sigmoid", 0.0, False, 7),
    ],
)
def test_an_activation_follows_the_maximum(
    act, pad_value, is_fetched, rows, order, bindings, monkeypatch
):
    x = fluid.data("x", [None, 4], lod_level=1)
    x.stop_gradient = False
    activated = getattr(layers, act)(x)
    fetches = [layers.sequence_pool(activated, "max", pad_value=pad_value)]
    for _ in range(order):
        fetches += fluid.gradients([fetches[-1] * fetches[-1]], [x])

    def run():
        feed = {"x": fluid.create_lod_tensor(ROWS, [[3, 0, 4]], fluid.CPUPlace())}
        wanted = fetches + [activated] * is_fetched
        return fluid.Executor().run(feed=feed, fetch_list=wanted, return_numpy=False)

    found = run()
    assert order == 2 or [b.outputs[0].shape[0] for b in bindings if b.op.type == act] == [rows]
    monkeypatch.setenv("REFLUID_OPTIMIZE", "0")
    for got, want in zip(found, run()):
        np.testing.assert_allclose(np.array(got), np.array(want), 1e-5, 1e-6)
        assert got.lod() == want.lod()

"""The activations inside the recurrent kernels, and the same in generated loops."""

import numpy as np
import pytest

from refluid import fluid
from refluid.backends.cpu.activations import CODES, activated
from refluid.backends.cpu.jit import Compiled, Matrix, OutMatrix
from refluid.backends.cpu.simd import LANES, load, store

EXACT = {
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
}


@Compiled
def activate(code: int, x: Matrix, out: OutMatrix) -> None:
    for column in range(0, x.shape[1], LANES):
        store(out, 0, column, activated(code, load(x, 0, column)))


def in_a_kernel(name, x):
    activate(CODES[name], x[None], out := np.empty((1, len(x)), np.float32))
    return out[0]


def in_a_generated_loop(name, x):
    y = getattr(fluid.layers, name)(fluid.data("x", [None]))
    return fluid.Executor().run(feed={"x": x}, fetch_list=[y])[0]


everywhere = pytest.mark.parametrize(
    "compute",
    [in_a_kernel, pytest.param(in_a_generated_loop, marks=pytest.mark.reaches("generated_loops"))],
)


@everywhere
@pytest.mark.parametrize("name, lowest", [("sigmoid", 0), ("tanh", -1)])
def test_an_activation_reaches_its_limits_and_never_passes_them(name, lowest, compute, forced):
    y = compute(name, np.r_[-np.inf, np.linspace(-30, 30, 200_001), np.inf].astype(np.float32))
    assert (y[0], y[-1]) == (y.min(), y.max()) == (lowest, 1)


@everywhere
@pytest.mark.parametrize("name", EXACT)
def test_an_activation_keeps_its_digits_over_the_whole_range(name, compute, forced):
    magnitudes = np.r_[0, np.geomspace(1e-30, 1e30, 500), np.linspace(0, 100, 5000), np.inf, np.nan]
    x = np.r_[magnitudes, -magnitudes].astype(np.float32)
    with np.errstate(invalid="ignore"):
        expected = EXACT[name](x.astype(np.float64))
    np.testing.assert_allclose(compute(name, x), expected, rtol=1e-6, atol=1e-37)

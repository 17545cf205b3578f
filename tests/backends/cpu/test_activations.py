import numpy as np
import pytest

from refluid.backends.cpu.gemm.matmul import matmul


@pytest.mark.parametrize("name, lowest", [("sigmoid", 0), ("tanh", -1)])
def test_an_activation_reaches_its_limits_and_never_passes_them(name, lowest):
    x = np.r_[-np.inf, np.linspace(-30, 30, 200_001), np.inf].astype(np.float32)[None]
    (y,) = matmul(np.ones((1, 1), np.float32), x, activation=name)
    assert (y[0], y[-1]) == (y.min(), y.max()) == (lowest, 1)

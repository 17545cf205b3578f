import math

import numpy as np
import pytest
from op_table import Case, Sparse, each, ragged, randn, table_test, uniform

from refluid import fluid
from refluid.ops.math import special

erf = np.vectorize(math.erf)
WIDE, UNIT, POSITIVE = randn(3, 5) * 3, uniform(-0.9, 0.9, 3, 5), uniform(0.2, 3, 3, 5)
ROWS = Sparse([2, 0], np.array([[4.0], [9.0]]), 3)


def sigmoid(x):
    return np.exp(x) / (1 + np.exp(x))


def softplus(x):
    return np.logaddexp(0, x)


SMOOTH = {
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "cos": np.cos,
    "erf": erf,
    "exp": np.exp,
    "gelu": lambda x: x * (1 + erf(x / 2**0.5)) / 2,
    "log": np.log,
    "log1p": np.log1p,
    "logsigmoid": lambda x: np.log(sigmoid(x)),
    "mish": lambda x: x * np.tanh(softplus(x)),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": sigmoid,
    "sin": np.sin,
    "softplus": softplus,
    "sqrt": np.sqrt,
    "square": lambda x: x * x,
    "stanh": lambda x: 1.7159 * np.tanh(0.67 * x),
    "swish": lambda x: x * sigmoid(x),
    "tanh": np.tanh,
    "tanh_shrink": lambda x: x - np.tanh(x),
}
PIECEWISE = {
    "abs": np.abs,
    "brelu": lambda x: np.clip(x, 0, 24),
    "ceil": np.ceil,
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "floor": np.floor,
    "hard_shrink": lambda x: np.where(abs(x) > 0.5, x, 0),
    "hard_sigmoid": lambda x: np.clip(x / 5 + 0.5, 0, 1),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x: np.where(x > 0, x, 0.02 * x),
    "relu": lambda x: np.where(x > 0, x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "round": np.round,
    "selu": lambda x: 1.050701 * np.where(x > 0, x, 1.6732632 * (np.exp(x) - 1)),
    "sign": np.sign,
    "soft_relu": softplus,
    "softshrink": lambda x: np.sign(x) * np.maximum(abs(x) - 0.5, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "thresholded_relu": lambda x: np.where(x > 1, x, 0),
}
DOMAINS = {"acos": UNIT, "asin": UNIT} | dict.fromkeys(
    ["log", "log1p", "reciprocal", "rsqrt", "sqrt"], POSITIVE
)

CASES = [
    *(Case(op, X=DOMAINS.get(op, WIDE), expect=f) for op, f in (SMOOTH | PIECEWISE).items()),
    Case("relu", X=ragged([2, 0, 1]), lod=[[2, 0, 1]]),
    Case("erf", X=randn(0, 3), expect=np.zeros((0, 3))),
    Case("relu", X=np.arange(3), raises="must hold floats"),
    Case("exp", X=np.arange(3), expect=[1, 2, 7]),
    Case("sigmoid", X=np.array([-1e3, 1e3]), expect=[0, 1]),
    Case("softplus", X=np.array([-1e3, 1e3]), expect=[0, 1e3], smooth=False),
    Case("square", X=ROWS, expect=[[81], [0], [16]]),
    Case("sqrt", X=ROWS, expect=[[3], [0], [2]]),
    Case(
        "gelu",
        X=WIDE,
        approximate=True,
        expect=lambda x: x * sigmoid(1.5957691 * (x + 0.044715 * x**3)),
    ),
    Case("swish", X=WIDE, beta=2, expect=lambda x: x * sigmoid(2 * x)),
    Case(
        "mish",
        X=np.array([-3.0, 3.0]),
        threshold=2,
        expect=[-3 * np.tanh(np.exp(-3)), 3 * np.tanh(3)],
        smooth=False,
    ),
    Case("leaky_relu", X=WIDE, alpha=each(-0.5, 0.0, 2.0)),
    Case("hard_swish", X=WIDE, threshold=4, scale=5, offset=2),
    Case("soft_relu", X=POSITIVE, threshold=2, expect=lambda x: softplus(np.minimum(x, 2))),
    Case("softshrink", X=WIDE, **{"lambda": -1.0}, raises="lambda is -1"),
    Case("pow", X=POSITIVE, factor=2.5, expect=lambda x: x**2.5),
    Case("pow", X=np.array([0.0, 2.0]), factor=each(0, 1, 2)),
    Case("pow", X=WIDE, FactorTensor=np.float32([3]), expect=lambda x, _: x**3),
    Case("pow", X=np.array([2, -3]), factor=3, expect=[8, -27]),
    Case("pow", X=np.array([2, -1]), factor=-1, expect=[0, -1]),
    Case("masked", X=WIDE, Mask=UNIT > 0, expect=np.where(UNIT > 0, WIDE, 0)),
]
test_op = table_test(CASES)


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-15), ("float32", 3e-7)])
def test_erf_is_right_to_the_last_digits(dtype, error):
    x = np.concatenate([np.linspace(-7, 7, 20001), np.logspace(-30, 1, 300), [np.inf, np.nan]])
    got = special.erf(x.astype(dtype))
    assert got.dtype == dtype
    np.testing.assert_allclose(got, erf(x.astype(dtype).astype(float)), rtol=error)


@pytest.mark.parametrize("op", SMOOTH)
def test_a_smooth_activation_has_a_third_derivative(op):
    x = fluid.data("x", [3], "float64")
    x.stop_gradient = False
    derivatives = [getattr(fluid.layers, op)(x) ** 2]
    for _ in range(3):
        derivatives += fluid.gradients(derivatives[-1], x)
    feed = {"x": 0.5 + np.array([-1e-5, 0, 1e-5])}
    second, third = fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=derivatives[2:])
    assert third[1] == pytest.approx((second[2] - second[0]) / 2e-5, rel=1e-5)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from op_table import Case, Sparse, each, ragged, randn, table_test, uniform

from refluid import fluid
from refluid.ops import apply, apply_all

X = np.array([[0.1, -0.52, 2.0], [-4.0, 1.3, 0.0]])
LEVELS = np.array([[3, -17, 64], [-127, 41, 0]])  # of X, with the scale 4
TIES = np.array([0.5, 1.5, 2.5, -0.5, -200.0])
KEPT = {"InScale": np.array([1.0]), "InState": np.array([1.0]), "InAccum": np.array([2.0])}
MOVED = {"OutScale": [5 / 1.5], "OutState": [1.5], "OutAccum": [5.0]}
CLIPPED = np.array([[13, -66, 127], [-127, 127, 0]])  # with the scale 1
PACKED = np.array([[-1, 1, 0], [0, 256, 0]], "float32")
PACKED[:, 2:].view("uint8")[:] = [[0, 64, 128, 192], [1, 2, 3, 4]]


def one(value):
    return np.array([value])


def rounding(op, **arguments):
    return Case(op, smooth=False, **arguments)


def scaling(finite, scale, good, bad, expect):
    return Case(
        "next_loss_scale",
        **{"Finite": one(finite), "Scale": one(scale), "Good": one(good), "Bad": one(bad)},
        **{"GoodLimit": one(3), "BadLimit": one(1), "incr_ratio": 2.0, "decr_ratio": 0.5},
        expect=dict(zip(["ScaleOut", "GoodOut", "BadOut"], map(one, expect))),
    )


CASES = [
    rounding("fake_quantize_abs_max", X=X * 1.001, expect={"Out": LEVELS, "OutScale": [4.004]}),
    rounding("fake_quantize_abs_max", X=X, bit_length=3, expect=[[0, 0, 2], [-3, 1, 0]]),
    rounding("fake_quantize_abs_max", X=ragged([2, 0, 1]), lod=[[2, 0, 1]]),
    rounding("fake_quantize_abs_max", X=np.zeros((2, 2)), expect=np.zeros((2, 2))),
    rounding("fake_quantize_abs_max", X=np.zeros((0, 2)), expect={"OutScale": [0]}),
    rounding("fake_quantize_abs_max", X=X, bit_length=17, raises="from 1 to 16"),
    rounding("fake_quantize_dequantize_abs_max", X=X, expect=LEVELS * 4 / 127),
    rounding(
        "fake_channel_wise_quantize_abs_max",
        X=X,
        expect={"Out": [[6, -33, 127], [-127, 41, 0]], "OutScale": [2, 4]},
    ),
    rounding(
        "fake_channel_wise_quantize_dequantize_abs_max",
        X=X,
        quant_axis=1,
        expect=np.array([[3, -51, 127], [-127, 127, 0]]) * [4, 1.3, 2] / 127,
    ),
    rounding(
        "fake_quantize_range_abs_max",
        **{"X": X, "InScale": one(1.0), "Iter": one(4), "window_size": 3},
        expect={"Out": LEVELS, "OutScale": [4], "OutScales": [0, 4, 0]},
    ),
    rounding("fake_quantize_range_abs_max", X=X, InScale=one(1.0), raises="Iter"),
    rounding(
        "fake_quantize_moving_average_abs_max",
        **{"X": X, "moving_rate": 0.5, **KEPT},
        expect=MOVED | {"Out": [[4, -20, 76], [-127, 50, 0]]},
    ),
    rounding("fake_quantize_moving_average_abs_max", X=X, InScale=one(1.0), raises="InState"),
    rounding(
        "fake_quantize_moving_average_abs_max", X=X, InScale=np.ones(2), raises="holds 2 scales"
    ),
    *[
        rounding(op, X=X, InScale=one(1.0), is_test=True, expect={"Out": out, "OutScale": [1]})
        for op, out in {
            "fake_quantize_range_abs_max": CLIPPED,
            "fake_quantize_moving_average_abs_max": CLIPPED,
            "fake_quantize_dequantize_moving_average_abs_max": CLIPPED / 127,
        }.items()
    ],
    Case(
        "moving_average_abs_max_scale",
        **{"X": X, "InState": one(1.0), "InAccum": one(2.0), "moving_rate": 0.5},
        expect=MOVED | {"Out": X},
    ),
    Case("moving_average_abs_max_scale", X=X, is_test=True, expect=X),
    *[
        Case("quantize_linear", X=TIES, Scale=one(127.0), quant_axis=-1, round_type=kind, expect=y)
        for kind, y in enumerate([[0, 2, 2, 0, -128], [1, 2, 3, -1, -127]])
    ],
    Case("quantize_linear", X=X, Scale=np.ones(3), quant_axis=1, round_type=1, expect=CLIPPED),
    Case("quantize_linear", X=X, Scale=np.ones(2), only_observer=True, expect=X),
    Case("quantize_linear", X=X, Scale=np.ones(3), raises="must hold 2"),
    Case(
        "dequantize_linear",
        X=each(LEVELS.astype("int8"), LEVELS.astype("float64")),
        Scale=np.array([1.0, 2.0]),
        expect=LEVELS * [[1], [2]] / 127,
    ),
    Case("fake_dequantize_max_abs", X=X, Scale=one(3.0), max_range=6.0, expect=X / 2),
    Case(
        "dequantize_abs_max",
        **{"X": LEVELS.astype("int8"), "Scale": one(4.0), "max_range": 127.0},
        expect=LEVELS * 4 / 127,
    ),
    Case(
        "fake_channel_wise_dequantize_max_abs",
        X=randn(2, 3, 2),
        Scales=[uniform(1, 2, 2)],
        expect=lambda x, scale: x * scale[:, None, None] / 127,
    ),
    Case(
        "fake_channel_wise_dequantize_max_abs",
        **{"X": randn(2, 3, 2), "Scales": [uniform(1, 2, 3), one(2.0)], "quant_bits": [8, 4]},
        expect=lambda x, scale, other: x * scale[:, None] * other / 127 / 7,
    ),
    Case("fake_channel_wise_dequantize_max_abs", X=X, Scales=[one(1.0)] * 2, raises="quant_bits"),
    Case(
        "dequantize_log",
        **{"X": np.array([0, 2, -128, -127], "int8"), "Dict": np.array([0.5, 1, 2])},
        expect=[0.5, 2, -0.5, -1],
    ),
    Case("dequantize_log", X=np.array([3], "int8"), Dict=np.ones(3), raises="only 3"),
    Case(
        "lookup_table_dequant",
        **{"W": PACKED, "Ids": np.array([[1], [0], [5]]), "padding_idx": 5},
        expect=[[1, 2, 3, 4], [-1, -0.5, 0, 0.5], [0, 0, 0, 0]],
    ),
    Case("lookup_table_dequant", W=PACKED, Ids=np.array([[2]]), raises="has 2 rows"),
    Case("unscale_gradient", X=each(X, Sparse([0, 1], X, 2)), Scale=one(4.0), expect=X / 4),
    Case("zero_on_overflow", X=[X, X[0]], expect={"Out": [X, X[0]], "Finite": [True]}),
    Case(
        "zero_on_overflow",
        X=[X, Sparse([1], np.array([[np.inf]]), 2)],
        expect={"Out": [0 * X, np.zeros((2, 1))], "Finite": [False]},
    ),
    scaling(True, 8.0, 2, 1, expect=(8, 3, 0)),
    scaling(True, 8.0, 3, 0, expect=(16, 0, 0)),
    scaling(True, np.float32(3e38), 3, 0, expect=(3e38, 0, 0)),
    scaling(False, 8.0, 2, 0, expect=(8, 0, 1)),
    scaling(False, 8.0, 0, 1, expect=(4, 0, 0)),
    scaling(False, 1.5, 0, 1, expect=(1, 0, 0)),
]
test_op = table_test(CASES)


def there_and_back(kind, x):
    kept = {name: fluid.dygraph.to_variable(value) for name, value in KEPT.items()}
    if "dequantize" in kind:
        return apply_all(kind, X=x, **(kept if "moving" in kind else {}))["Out"]
    made = apply_all(kind, X=x, **(kept if "moving" in kind else {}))
    if "channel" in kind:
        return apply(
            "fake_channel_wise_dequantize_max_abs", X=made["Out"], Scales=[made["OutScale"]]
        )
    return apply("fake_dequantize_max_abs", X=made["Out"], Scale=made["OutScale"], max_range=127.0)


@pytest.mark.parametrize("value", [X, 0 * X], ids=["numbers", "zeros"])
@pytest.mark.parametrize(
    "kind",
    [
        "fake_quantize_abs_max",
        "fake_channel_wise_quantize_abs_max",
        "fake_quantize_moving_average_abs_max",
        "fake_quantize_dequantize_abs_max",
        "fake_quantize_dequantize_moving_average_abs_max",
    ],
)
def test_the_gradient_passes_straight_through(kind, value):
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(value)
        x.stop_gradient = False
        (there_and_back(kind, x) * fluid.dygraph.to_variable(X + 5)).backward()
        np.testing.assert_allclose(x.gradient(), X + 5)


@given(st.integers(2, 16), st.integers(0, 1000), st.floats(1e-6, 1e6))
def test_rounding_errs_by_at_most_half_a_level(bits, seed, spread):
    value = np.random.default_rng(seed).normal(0, spread, (3, 5))
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(value)
        out, _ = apply("fake_quantize_dequantize_abs_max", X=x, bit_length=bits)
    assert abs(out.numpy() - value).max() <= abs(value).max() / (2**bits - 2) * (1 + 1e-9)

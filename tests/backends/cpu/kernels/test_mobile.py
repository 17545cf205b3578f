"""Inputs large enough for the tuned kernels."""

import numpy as np
from op_table import Case, each, randn, table_test, uniform


def swish(x):
    return x * np.clip(x / 6 + 0.5, 0, 1)


IMAGES = randn(2, 5, 31, 29) * 3
CASES = [
    Case(
        "channel_chain",
        X=each(IMAGES, randn(1, 5, 2, 2)),
        Terms=[randn(5), randn(1), randn(1), randn(1)],
        steps=["add", "mul", "hard_swish", "add", "mul"],
        expect=lambda x, bias, a, b, c: (swish((x + bias[:, None, None]) * a) + b) * c,
    ),
    Case("channel_chain", X=IMAGES, Terms=[randn(1)], steps=["mul"], expect=np.multiply),
    Case("channel_chain", X=IMAGES, Terms=[randn(1)], steps=["add", "add"], raises="1 terms"),
    Case("hard_swish", X=IMAGES, expect=swish, smooth=False),
    Case("conv2d", Input=randn(2, 70, 21, 23), Filter=randn(65, 70, 1, 1)),
    Case(
        "conv2d_batch_norm",
        Input=each(randn(4, 120, 2, 96), randn(9, 120, 1, 96)),
        Filter=randn(120, 1, 5, 5),
        **dict.fromkeys(["Scale", "Bias", "Mean", "Variance"], uniform(0.5, 2, 120)),
        groups=120,
        paddings=each([2, 2], [3, 1, 2, 2]),
        strides=each([1, 1], [2, 1]),
    ),
    Case(
        "pool2d",
        X=IMAGES,
        pooling_type="avg",
        ksize=[1, 1],
        adaptive=True,
        expect=lambda x: x.mean((2, 3), keepdims=True),
    ),
]
test_op = table_test(CASES)

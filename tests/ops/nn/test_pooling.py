import numpy as np
import pytest
from op_table import Case, each, randn, table_test

from refluid import fluid


def over(function, *axes):
    """A function of each window. Every axis is a list of (start, end)."""

    def expect(x):
        out = np.zeros((*x.shape[:2], *map(len, axes)))
        for n, c, *place in np.ndindex(out.shape):
            out[n, c, *place] = function(x[n, c, *(slice(*a[i]) for a, i in zip(axes, place))])
        return out

    return expect


def pyramid(function):
    halves = over(function, [(0, 2), (2, 4)], [(0, 1), (1, 3)])
    return lambda x: np.hstack([function(x, (2, 3)), halves(x).reshape(2, 8)])


X = randn(2, 2, 5, 4)
WINDOW = {"X": X, "ksize": [3, 2], "strides": [2, 2], "paddings": [1, 0]}
SPANS = [(0, 2), (1, 4), (3, 5)], [(0, 2), (2, 4)]
TIED = np.array([[[[1.0, 3, 3], [3, 0, 3]]]])

CASES = [
    Case("pool2d", **WINDOW, pooling_type="max", expect=over(np.max, *SPANS)),
    Case("pool2d", **WINDOW, pooling_type="avg", expect=over(np.mean, *SPANS)),
    Case(
        "pool2d",
        **WINDOW,
        pooling_type="avg",
        exclusive=False,
        expect=over(lambda w: w.sum() / 6, *SPANS),
    ),
    Case(
        "pool2d",
        X=X,
        ksize=[2, 1],
        strides=[2, 3],
        ceil_mode=True,
        pooling_type="max",
        expect=over(np.max, [(0, 2), (2, 4), (4, 5)], [(0, 1), (3, 4)]),
    ),
    Case(
        "pool2d",
        X=X,
        ksize=[3, 2],
        strides=[2, 2],
        padding_algorithm="SAME",
        pooling_type="avg",
        expect=over(np.mean, *SPANS),
    ),
    Case(
        "pool2d",
        X=X,
        ksize=[3, 5],
        adaptive=True,
        pooling_type="avg",
        expect=over(np.mean, SPANS[0], [(0, 1), (0, 2), (1, 3), (2, 4), (3, 4)]),
    ),
    Case(
        "pool2d",
        **WINDOW,
        global_pooling=True,
        pooling_type="max",
        data_format="NHWC",
        expect=X.max((1, 2), keepdims=True),
    ),
    Case(
        "pool2d",
        X=X[..., :1, :1],
        ksize=[2, 2],
        strides=[2, 2],
        pooling_type=each("max", "avg"),
        expect=lambda x: x,
    ),
    Case(
        "pool2d",
        X=X[:0],
        ksize=[2, 2],
        pooling_type=each("max", "avg"),
        expect=np.zeros((0, 2, 4, 3)),
    ),
    Case(
        "pool2d",
        X=X,
        ksize=[1, 1],
        paddings=[0, 0, 0, 1],
        pooling_type="avg",
        expect=np.pad(X, [(0, 0)] * 3 + [(0, 1)]),
    ),
    Case("pool2d", X=X, ksize=[6, 1], pooling_type="max", raises="window of 6"),
    Case("pool2d", **WINDOW, pooling_type="min", raises="neither max nor avg"),
    Case(
        "pool3d",
        X=randn(1, 2, 2, 5, 4),
        ksize=[2, 3, 2],
        strides=[1, 2, 2],
        paddings=[0, 1, 0],
        pooling_type="max",
        expect=over(np.max, [(0, 2)], *SPANS),
    ),
    Case("max_pool2d_with_index", **WINDOW, expect=over(np.max, *SPANS)),
    Case(
        "max_pool2d_with_index", X=TIED, ksize=[2, 2], expect={"Mask": [[[[1, 1]]]]}, smooth=False
    ),
    Case(
        "max_pool3d_with_index",
        X=randn(2, 1, 2, 3, 2),
        ksize=[1, 1, 1],
        adaptive=True,
        expect=lambda x: {"Mask": x.reshape(2, 1, 1, 1, 12).argmax(-1, keepdims=True)},
    ),
    Case("spp", X=randn(2, 2, 4, 3), pyramid_height=2, pooling_type="max", expect=pyramid(np.max)),
    Case("spp", X=randn(2, 2, 4, 3), pyramid_height=2, pooling_type="avg", expect=pyramid(np.mean)),
    Case(
        "unpool",
        X=np.array([[[[5.0, 7]]]]),
        Indices=np.int32([[[[4, 3]]]]),
        ksize=[2, 2],
        strides=[2, 2],
        expect=[[[[0, 0, 0, 7], [5, 0, 0, 0]]]],
    ),
    Case(
        "unpool",
        X=randn(1, 1, 1, 1),
        Indices=each(np.int32([[[[4]]]]), np.int32([[[[-1]]]])),
        ksize=[2, 2],
        raises="from 0 to 3",
    ),
    Case(
        "unpool_like",
        X=np.array([[[[5.0, 7]]]]),
        Like=np.array([[[[1.0, 2, 4, 3]]]]),
        ksize=[1, 2],
        strides=[1, 2],
        pooling_type="max",
        expect=[[[[0, 5, 7, 0]]]],
    ),
]
test_op = table_test(CASES)


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("rank", "pool"),
    [
        (2, lambda x, kind: fluid.layers.pool2d(x, 3, kind, 2, 1, ceil_mode=True)),
        (2, lambda x, kind: fluid.layers.pool2d(x, 2, kind, data_format="NHWC")),
        (2, lambda x, kind: fluid.layers.adaptive_pool2d(x, [2, 3], kind)),
        (3, lambda x, kind: fluid.layers.pool3d(x, 2, kind, 1, 1, exclusive=False)),
        (3, lambda x, kind: fluid.layers.adaptive_pool3d(x, 3, kind)),
    ],
)
def test_a_gradient_penalty_passes_through_pooling(rank, pool, kind):
    value, direction = np.random.default_rng(0).standard_normal((2, 1, 2, *[5] * rank))
    x = fluid.data("x", value.shape, "float64")
    x.stop_gradient = False
    (first,) = fluid.gradients(fluid.layers.square(pool(x, kind)), x)
    penalty = fluid.layers.reduce_sum(first * first)
    (second,) = fluid.gradients(penalty, x)

    def run(distance):
        feed = {"x": value + distance * direction}
        return fluid.Executor().run(feed=feed, fetch_list=[penalty, second])

    difference = (run(1e-6)[0] - run(-1e-6)[0]).item() / 2e-6
    assert (run(0)[1] * direction).sum() == pytest.approx(difference, rel=1e-5)

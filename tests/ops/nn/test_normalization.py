import numpy as np
from op_table import Case, each, ragged, randn, table_test, uniform

X, ROWS = randn(3, 4, 2, 4), randn(5, 4)
SCALE, BIAS, MEAN, VARIANCE = randn(4), randn(4), randn(4), uniform(0.5, 2, 4)
AFFINE = {"Scale": SCALE, "Bias": BIAS}
RUNNING = {**AFFINE, "Mean": MEAN, "Variance": VARIANCE}
SUMS = {"BatchSize": np.full(4, 8.0), "BatchSum": 8 * MEAN, "BatchSquareSum": 8 * VARIANCE}


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def first(values):
    return values[:, None, None]


def by_channel(x):
    return x * first(SCALE) + first(BIAS)


def local_response(x):
    near = abs(np.arange(4) - np.arange(4)[:, None]) <= 1
    return x / (2 + 0.5 * np.einsum("nchw,cd->ndhw", x * x, near)) ** 0.75


TRAINED = by_channel(standard(X, (0, 2, 3)))
FROZEN = by_channel((X - first(MEAN)) / np.sqrt(first(VARIANCE) + 1e-5))
BY_SUMS = (ROWS - MEAN) / np.sqrt(VARIANCE)
SLOTS = np.array([[0.0, 1, 2, 3]])

CASES = [
    Case(
        "batch_norm",
        X=X,
        **RUNNING,
        momentum=0.75,
        expect={
            "Y": TRAINED,
            "MeanOut": 0.75 * MEAN + X.mean((0, 2, 3)) / 4,
            "VarianceOut": 0.75 * VARIANCE + X.var((0, 2, 3)) / 4,
        },
    ),
    Case(
        "batch_norm",
        X=ragged([2, 3], rows=ROWS),
        **RUNNING,
        MomentumTensor=np.zeros(1),
        expect={"MeanOut": ROWS.mean(0)},
        lod=[[2, 3]],
    ),
    Case(
        "batch_norm",
        X=X,
        **RUNNING,
        data_layout="NHWC",
        expect=standard(X, (0, 1, 2)) * SCALE + BIAS,
    ),
    Case("batch_norm", X=X, **RUNNING, is_test=True, expect={"Y": FROZEN, "MeanOut": MEAN}),
    Case("batch_norm", X=X, **RUNNING, use_global_stats=True, expect=FROZEN),
    Case("batch_norm", X=X, **RUNNING, is_test=True, trainable_statistics=True, expect=TRAINED),
    Case(
        "batch_norm",
        X=each(ROWS[:1], ROWS[:0]),
        **RUNNING,
        expect=lambda x, *_: {"Y": x, "MeanOut": MEAN},
    ),
    Case("batch_norm", X=randn(2, 3), **RUNNING, raises=r"Scale must have the shape \[3\]"),
    Case(
        "inplace_abn",
        X=X,
        **RUNNING,
        activation="leaky_relu",
        alpha=0.5,
        expect=np.maximum(TRAINED, TRAINED / 2),
    ),
    Case(
        "inplace_abn",
        X=X,
        **RUNNING,
        activation="elu",
        alpha=0.5,
        expect=np.where(TRAINED > 0, TRAINED, np.expm1(TRAINED) / 2),
    ),
    Case("inplace_abn", X=X, **RUNNING, activation="tanh", raises="leaky_relu, elu"),
    Case("layer_norm", X=X, **AFFINE, begin_norm_axis=3, expect=standard(X, 3) * SCALE + BIAS),
    Case("layer_norm", X=X, expect=standard(X, (1, 2, 3))),
    Case("layer_norm", X=ROWS[:0], **AFFINE, expect=ROWS[:0]),
    Case("layer_norm", X=X, begin_norm_axis=each(0, 4), raises="begin_norm_axis"),
    Case(
        "group_norm",
        X=X,
        **AFFINE,
        groups=2,
        expect=by_channel(standard(X.reshape(6, -1), 1).reshape(X.shape)),
    ),
    Case(
        "group_norm",
        X=X,
        groups=2,
        data_layout="NHWC",
        expect=standard(X.reshape(3, 8, 2, 2), (1, 3)).reshape(X.shape),
    ),
    Case("group_norm", X=X, groups=each(99, 0), raises="do not divide"),
    Case("instance_norm", X=X, **AFFINE, expect=by_channel(standard(X, (2, 3)))),
    Case("set_mean", X=ROWS, norm="layer_norm", expect=ROWS @ np.full((4, 4), 0.25)),
    Case("channel_sum", X=X, norm="batch_norm", expect=X.sum((0, 2, 3))),
    Case("channel_spread", X=BIAS, Like=X, norm="instance_norm", expect=first(BIAS) + 0 * X),
    Case(
        "if_alone_in_set",
        X=each(ROWS, ROWS[:1]),
        norm="batch_norm",
        expect=lambda x: x * (len(x) == 1),
    ),
    Case("affine_channel", X=X, **AFFINE, data_layout="NCHW", expect=by_channel(X)),
    Case("affine_channel", X=X, **AFFINE, data_layout="NHWC", expect=X * SCALE + BIAS),
    Case("affine_channel", X=randn(2, 3), **AFFINE, raises="Scale must have"),
    Case("norm", X=X, axis=each(1, -3), expect=X / np.linalg.norm(X, axis=1, keepdims=True)),
    Case("lrn", X=X, n=3, alpha=0.5, expect=local_response),
    Case(
        "lrn",
        X=X,
        n=3,
        alpha=0.5,
        data_format="NHWC",
        expect=local_response(X.swapaxes(1, 3)).swapaxes(1, 3),
    ),
    Case("lrn", X=X, n=4, raises="odd"),
    Case(
        "spectral_norm",
        Weight=ROWS,
        U=randn(5),
        V=randn(4),
        power_iters=200,
        expect=ROWS / np.linalg.norm(ROWS, 2),
    ),
    Case("spectral_norm", Weight=X, U=randn(4), V=randn(24), dim=1, power_iters=each(0, 1, 2)),
    Case("spectral_norm", Weight=ROWS, U=randn(4), V=randn(4), raises="U must have 5"),
    # The gradients of the sums are statistics, not derivatives.
    Case("data_norm", X=ROWS, **SUMS, expect=BY_SUMS, smooth=False),
    Case(
        "data_norm",
        X=ROWS,
        **SUMS,
        scale_w=SCALE,
        bias=BIAS,
        enable_scale_and_shift=True,
        expect=BY_SUMS * SCALE + BIAS,
        smooth=False,
    ),
    Case(
        "data_norm",
        X=SLOTS,
        **SUMS,
        slot_dim=2,
        expect=(SLOTS - MEAN) / np.sqrt(VARIANCE) * [0, 0, 1, 1],
        smooth=False,
    ),
]
test_op = table_test(CASES)

import numpy as np
from op_table import Case, each, randn, table_test


def correlation(strides, pads, dilations=None, groups=1):
    """The definition, one output pixel and one tap at a time."""

    def expect(x, w):
        steps = dilations or [1] * len(strides)
        x = np.pad(x, [(0, 0), (0, 0), *pads])
        sizes = (np.array(x.shape[2:]) - (np.array(w.shape[2:]) - 1) * steps - 1) // strides + 1
        out = np.zeros((len(x), len(w), *sizes))
        for o, *place in np.ndindex(out.shape[1:]):
            first = o // (len(w) // groups) * w.shape[1]
            for c, *tap in np.ndindex(w.shape[1:]):
                at = np.multiply(place, strides) + np.multiply(tap, steps)
                out[:, o, *place] += x[:, first + c, *at] * w[o, c, *tap]
        return out

    return expect


def stamping(strides, crops, dilation=1, extra=0):
    """Each pixel stamps the filter onto the result."""

    def expect(x, w):
        reach = (np.array(w.shape[2:]) - 1) * dilation + 1
        out = np.zeros(
            (len(x), w.shape[1], *((np.array(x.shape[2:]) - 1) * strides + reach + extra))
        )
        for place in np.ndindex(x.shape[2:]):
            for tap in np.ndindex(w.shape[2:]):
                at = np.multiply(place, strides) + np.multiply(tap, dilation)
                out[:, :, *at] += x[:, :, *place] @ w[:, :, *tap]
        return out[:, :, *(slice(a, n - b) for n, (a, b) in zip(out.shape[2:], crops))]

    return expect


def channels_last(expect):
    return lambda x, w: np.moveaxis(expect(np.moveaxis(x, -1, 1), w), 1, -1)


def moved(x, offset, *rest):
    """Every tap half a pixel down and a whole one across, with a mask of two."""
    x = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])
    x = (x[:, :, :-1, 1:] + x[:, :, 1:, 1:]) / 2
    return correlation([1, 1], NONE, groups=2)(x, rest[-1]) * len(rest)


NONE = [(0, 0)] * 2
IMAGE = {"Input": randn(2, 4, 5, 4), "Filter": randn(2, 4, 3, 2)}
GROUPED = {"Input": randn(2, 4, 5, 4), "Filter": randn(6, 2, 2, 2), "groups": 2}
SMALL = {"Input": randn(2, 2, 3, 2), "Filter": randn(2, 3, 3, 2)}
OFFSET = np.tile(np.array([0.5, 1.0])[:, None, None], (2, 8, 4, 3))

CASES = [
    Case(
        "conv2d",
        **IMAGE,
        strides=[2, 1],
        paddings=[1, 0, 2, 1],
        dilations=[1, 2],
        expect=correlation([2, 1], [(1, 0), (2, 1)], [1, 2]),
    ),
    Case(
        "conv2d",
        **IMAGE,
        strides=[2, 1],
        padding_algorithm="SAME",
        expect=correlation([2, 1], [(1, 1), (0, 1)]),
    ),
    Case(
        "conv2d",
        **GROUPED,
        paddings=[3, 3],
        padding_algorithm="VALID",
        expect=correlation([1, 1], NONE, groups=2),
    ),
    Case(
        "conv2d",
        **IMAGE,
        data_format="NHWC",
        paddings=[1, 1],
        expect=channels_last(correlation([1, 1], [(1, 1)] * 2)),
    ),
    Case(
        "conv2d",
        Input=randn(1, 1, 2, 2),
        Filter=randn(1, 1, 3, 3),
        strides=[2, 2],
        expect=correlation([2, 2], [(0, 1)] * 2),
    ),
    Case(
        "conv2d", Input=randn(0, 4, 5, 4), Filter=randn(2, 4, 3, 2), expect=np.zeros((0, 2, 3, 3))
    ),
    Case(
        "conv2d",
        **IMAGE,
        dilations=[3, 1],
        raises="window of 7 does not fit in a padded image of 5",
    ),
    Case("conv2d", Input=randn(2, 3, 5, 5), Filter=randn(4, 3, 4, 4)),  # a window that fills it
    Case("conv2d", **IMAGE, groups=2, raises="4 channels"),
    Case("conv2d", **IMAGE, strides=[0, 1], raises="positive"),
    Case("conv2d", **IMAGE, paddings=[-1, 1], raises="negative"),
    Case("conv2d", **IMAGE, Bias=randn(2), raises="MKL-DNN"),
    Case(
        "depthwise_conv2d",
        Input=randn(1, 3, 4, 4),
        Filter=randn(6, 1, 3, 3),
        groups=3,
        expect=correlation([1, 1], NONE, groups=3),
    ),
    Case(
        "conv3d",
        Input=randn(1, 2, 3, 4, 3),
        Filter=randn(2, 2, 2, 2, 1),
        strides=[1, 2, 2],
        paddings=[1, 0, 0],
        expect=correlation([1, 2, 2], [(1, 1), *NONE]),
    ),
    Case("conv3d", **IMAGE, raises="rank 5"),
    Case(
        "conv2d_transpose",
        **SMALL,
        strides=[2, 3],
        paddings=[1, 0, 0, 2],
        expect=stamping([2, 3], [(1, 0), (0, 2)]),
    ),
    Case(
        "conv2d_transpose",
        **SMALL,
        strides=[2, 2],
        output_size=[8, 5],
        expect=stamping([2, 2], NONE, extra=1),
    ),
    Case(
        "conv2d_transpose",
        **SMALL,
        dilations=[2, 2],
        data_format="NHWC",
        expect=channels_last(stamping([1, 1], NONE, 2)),
    ),
    Case("conv2d_transpose", **SMALL, strides=[2, 2], output_size=[9, 5], raises="from 7 to 8"),
    Case(
        "depthwise_conv2d_transpose",
        Input=randn(1, 2, 2, 2),
        Filter=randn(2, 1, 2, 2),
        groups=2,
        expect=lambda x, w: stamping([1, 1], NONE)(x, w * np.eye(2)[..., None, None]),
    ),
    Case(
        "conv3d_transpose",
        Input=randn(1, 2, 2, 1, 2),
        Filter=randn(2, 1, 2, 2, 2),
        strides=[2, 1, 1],
        expect=stamping([2, 1, 1], [(0, 0)] * 3),
    ),
    Case(
        "unfold",
        X=randn(2, 2, 4, 3),
        kernel_sizes=[2, 2],
        strides=[2, 1],
        paddings=[1, 0, 2, 1],
        dilations=[1, 1],
        expect=lambda x: correlation([2, 1], [(1, 2), (0, 1)])(
            x, np.eye(8).reshape(8, 2, 2, 2)
        ).reshape(2, 8, 9),
    ),
    Case(
        "deformable_conv",
        Input=randn(2, 4, 5, 4),
        Offset=OFFSET,
        Mask=np.full((2, 8, 4, 3), 2.0),
        Filter=randn(2, 2, 2, 2),
        groups=2,
        deformable_groups=2,
        expect=moved,
        smooth=False,
    ),
    Case(
        "deformable_conv_v1",
        Input=randn(2, 4, 5, 4),
        Offset=OFFSET,
        Filter=randn(2, 2, 2, 2),
        groups=2,
        deformable_groups=2,
        expect=moved,
        smooth=False,
    ),
    Case(
        "deformable_conv",
        **GROUPED,
        Offset=randn(2, 16, 3, 3),
        Mask=each(randn(2, 8, 3, 3), None),
        deformable_groups=2,
        strides=[2, 2],
        paddings=[1, 1],
    ),
    Case(
        "deformable_conv", **GROUPED, Offset=OFFSET, raises=r"Offset must have the shape \[2, 8, 4"
    ),
    Case(
        "conv2d_batch_norm",
        **IMAGE,
        Shift=np.array([1.0, 2]),
        Scale=np.array([2.0, 3]),
        Bias=np.ones(2),
        Mean=np.full(2, 0.5),
        Variance=np.full(2, 3.0),
        epsilon=1.0,
        expect=lambda x, w, *_: (
            correlation([1, 1], NONE)(x, w) * [[[1]], [[1.5]]] + [[[1.5]], [[3.25]]]
        ),
    ),
]
test_op = table_test(CASES)

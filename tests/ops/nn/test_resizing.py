import numpy as np
from op_table import Case, each, randn, table_test, uniform

X = randn(2, 2, 3, 4)
RAMP = np.arange(4.0).reshape(1, 1, 1, 4)
THETA = randn(2, 2, 3)


def linear(*places):
    """Read at these places along each of the last axes."""

    def expect(x, *_):
        for axis, at in enumerate(places, 2):
            x = np.apply_along_axis(lambda v, at=at: np.interp(at, range(len(v)), v), axis, x)
        return x

    return expect


def sampled(x, grid):
    """Each pixel weighs in by a tent round the point."""
    across, down = (
        np.maximum(1 - abs((grid[..., i, None] + 1) * (n - 1) / 2 - np.arange(n)), 0)
        for i, n in enumerate(x.shape[:1:-1])
    )
    return np.einsum("nchw,nijh,nijw->ncij", x, down, across)


CORNERS = linear(np.linspace(0, 2, 5), np.linspace(0, 3, 3))
NEAREST = {"interp_method": "nearest"}

CASES = [
    Case("bilinear_interp", X=X, out_h=5, out_w=3, expect=CORNERS),
    Case("bilinear_interp", X=X, OutSize=np.int32([5, 3]), expect=CORNERS),
    Case(
        "bilinear_interp",
        X=X,
        SizeTensor=[np.int32([5]), np.int32([3])],
        OutSize=np.int32([1, 1]),
        expect=CORNERS,
    ),
    Case(
        "bilinear_interp",
        X=X,
        scale=2.0,
        align_corners=False,
        expect=linear(np.arange(6) / 2, np.arange(8) / 2),
    ),
    Case(
        "bilinear_interp",
        X=X,
        Scale=np.float32([2]),
        align_corners=False,
        align_mode=0,
        expect=linear(np.arange(6) / 2 - 0.25, np.arange(8) / 2 - 0.25),
    ),
    Case("bilinear_interp", X=X, out_h=3, out_w=4, expect=X),
    Case(
        "bilinear_interp",
        X=np.uint8([[[[0, 255], [9, 0]]]]),
        out_h=3,
        out_w=3,
        expect=[[[[0, 127, 255], [4, 66, 127], [9, 4, 0]]]],
    ),
    Case("bilinear_interp", X=X, raises="2 positive numbers"),
    Case("bilinear_interp", X=X, OutSize=np.int32([2, -1]), raises="2 positive numbers"),
    Case(
        "nearest_interp",
        X=X,
        **NEAREST,
        scale=2.0,
        align_corners=False,
        data_layout="NHWC",
        expect=X.repeat(2, 1).repeat(2, 2),
    ),
    Case("nearest_interp", X=RAMP, **NEAREST, out_h=1, out_w=3, expect=[[[[0, 2, 3]]]]),
    Case(
        "bicubic_interp",
        X=RAMP,
        interp_method="bicubic",
        out_h=1,
        out_w=7,
        expect=[[[[0, 13 / 32, 1, 1.5, 2, 83 / 32, 3]]]],
    ),
    Case("bicubic_interp", X=X, interp_method="bicubic", out_h=5, out_w=2, align_corners=False),
    Case(
        "trilinear_interp",
        X=randn(1, 1, 2, 3, 2),
        interp_method="trilinear",
        out_d=3,
        out_h=1,
        out_w=5,
        expect=linear([0, 0.5, 1], [0], np.linspace(0, 1, 5)),
    ),
    Case("trilinear_interp", X=X, interp_method="trilinear", scale=2.0, raises="rank 5"),
    Case(
        "affine_grid",
        Theta=THETA,
        output_shape=[2, 1, 2, 3],
        expect=np.einsum(
            "hwk,njk->nhwj", [[[x, y, 1] for x in (-1, 0, 1)] for y in (-1, 1)], THETA
        ),
    ),
    Case("affine_grid", Theta=THETA, OutputShape=np.int32([2, 1, 3, 2])),
    Case("affine_grid", Theta=THETA, output_shape=[2, 3], raises="output_shape"),
    Case(
        "grid_sampler",
        X=X,
        Grid=each(uniform(-2, 2, 2, 3, 4, 2), uniform(-1, 1, 2, 1, 2, 2)),
        expect=sampled,
    ),
    Case(
        "grid_sampler",
        X=X,
        Grid=np.full((2, 1, 1, 2), 1e30),
        expect=np.zeros((2, 2, 1, 1)),
        smooth=False,
    ),
    Case("grid_sampler", X=X, Grid=randn(1, 3, 4, 2), raises="Grid must be"),
]
test_op = table_test(CASES)

"""Operators that reshape, join, reorder, cut and pad."""

import numpy as np
from op_table import Case, each, ragged, randn, table_test

X = randn(2, 3, 4)
IMAGE = randn(1, 2, 3, 4)


def ints(*values):
    return np.array(values, "int32")


def shaped(*shape):
    return lambda x, *_: x.reshape(shape)


def padded(mode, *widths, **options):
    return lambda x, *_: np.pad(x, widths, mode, **options)


RESHAPING = [
    Case("reshape", X=X, shape=[0, -1], expect=shaped(2, 12)),
    Case("reshape2", X=randn(0, 6), shape=[0, 2, -1], expect=np.zeros((0, 2, 3))),
    Case("reshape2", X=X, Shape=ints(4, 0, -1), expect=shaped(4, 3, 2)),
    Case("reshape2", X=X, ShapeTensor=[ints(-1), ints(6)], expect=shaped(4, 6)),
    Case("reshape2", X=ragged([2, 1]), shape=[-1, 3, 1], lod=[[2, 1]]),
    Case("reshape2", X=ragged([2, 1]), shape=[-1, 1], lod=[]),
    Case("reshape2", X=randn(0, 4), shape=[-1, 2], expect=np.zeros((0, 2))),
    Case("reshape2", X=X, shape=each([5, -1], [2, 3]), raises="cannot hold the 24 elements"),
    Case("reshape2", X=X, shape=[-1, -1], raises="only one -1"),
    Case("reshape2", X=X, shape=[2, 3, 4, 0], raises="0 past the last axis"),
    Case("squeeze", X=randn(1, 3, 1), expect=shaped(3)),
    Case("squeeze2", X=randn(1, 3, 1), axes=[-1], expect=shaped(1, 3)),
    Case("squeeze2", X=X, axes=[1], raises="must have the size 1"),
    Case("unsqueeze", X=randn(2, 3), axes=[0, -1, 2], expect=shaped(1, 2, 1, 3, 1)),
    Case("unsqueeze2", X=randn(2, 3), AxesTensor=ints(1, 0), expect=shaped(1, 2, 1, 3)),
    Case("unsqueeze2", X=X, axes=[4], raises="axis 4 is out of range"),
    Case("flatten", X=X, axis=0, expect=shaped(1, 24)),
    Case("flatten2", X=X, axis=2, expect=shaped(6, 4)),
    Case("flatten2", X=X, axis=4, raises="from 0 to 3"),
]
JOINING = [
    Case("concat", X=[randn(2, 1), randn(2, 3)], axis=-1, expect=lambda *x: np.hstack(x)),
    Case(
        "concat",
        X=[randn(2, 1), randn(2, 3)],
        AxisTensor=ints(1),
        expect=lambda *x: np.hstack(x[:2]),
    ),
    Case("concat", X=[ragged([1, 2]), ragged([0, 2])], lod=[[1, 2, 0, 2]]),
    Case("concat", X=[ragged([1, 2]), randn(3, 1)], axis=1, lod=[[1, 2]]),
    Case("concat", X=[randn(0), randn(2, 3)], expect=lambda _, x: x),
    Case("concat", X=[randn(2, 1), randn(2, 3)], raises="share a shape but for axis 0"),
    Case("concat", X=[randn(2), ints(1)], raises="share a dtype"),
    Case("split", X=X, num=2, axis=2, expect=lambda x: [x[..., :2], x[..., 2:]]),
    Case(
        "split", X=X, sections=[-1, 1], AxisTensor=ints(1), expect=lambda x, _: [x[:, :2], x[:, 2:]]
    ),
    Case("split", X=ragged([2, 1]), sections=[1, 2], axis=1, lod=[[2, 1]]),
    Case("split", X=X, num=2, axis=1, raises="3 has no 2 equal parts"),
    Case("split", X=X, sections=each([1, 1], [4, -1]), axis=1, raises="must sum to 3"),
    Case("stack", X=[randn(2), randn(2)], axis=-1, expect=lambda *x: np.transpose(x)),
    Case("stack", X=[ragged([2, 1]), randn(3, 3)], axis=1, lod=[[2, 1]]),
    Case("stack", X=[randn(2), randn(3)], raises="share a shape"),
    Case("unstack", X=X, axis=1, num=3, expect=lambda x: [x[:, 0], x[:, 1], x[:, 2]]),
    Case("unstack", X=randn(2), num=2, expect=lambda x: [x[:1], x[1:]]),
    Case("unstack", X=X, num=3, raises="num is 3"),
    Case("unbind", X=X, num=2, expect=list),
    Case(
        "partial_concat",
        X=[randn(2, 4), randn(2, 4)],
        start_index=-3,
        length=2,
        expect=lambda a, b: np.hstack([a[:, 1:3], b[:, 1:3]]),
    ),
    Case(
        "partial_sum",
        X=[randn(2, 4), randn(2, 4)],
        start_index=1,
        expect=lambda a, b: (a + b)[:, 1:],
    ),
    Case("partial_sum", X=[randn(2, 4)], start_index=3, length=2, raises="do not fit in 4"),
]
REORDERING = [
    Case("transpose", X=randn(2, 3), axis=[1, 0], expect=lambda x: x.T),
    Case("transpose2", X=X, axis=[-1, 0, 1], expect=lambda x: np.einsum("abc->cab", x)),
    Case("transpose2", X=X, axis=[0, 1, 1], raises="each of the 3 axes once"),
    Case("flip", X=X, dims=[0, -1], expect=lambda x: x[::-1, :, ::-1]),
    Case("reverse", X=X, axis=[1], expect=lambda x: x[:, ::-1]),
    Case("reverse", X=X, axis=[3], raises="out of range"),
    Case(
        "roll",
        X=X,
        shifts=[1, -5],
        dims=[1, 2],
        expect=lambda x: x[:, [2, 0, 1]][..., [1, 2, 3, 0]],
    ),
    Case("roll", X=X, shifts=[1], dims=[1, 2], raises="one number for each"),
]
CUTTING = [
    Case(
        "slice", Input=X, axes=[1, 2], starts=[1, -3], ends=[99, -1], expect=lambda x: x[:, 1:, 1:3]
    ),
    Case(
        "slice",
        Input=X,
        axes=[1],
        StartsTensor=ints(-1),
        EndsTensorList=[ints(0)],
        decrease_axis=[1],
        expect=lambda x, *_: x[:, -1],
    ),
    Case("slice", Input=ragged([2, 1]), axes=[1], starts=[0], ends=[2], lod=[[2, 1]]),
    Case("slice", Input=ragged([2, 1]), axes=[0], starts=[0], ends=[2], lod=[]),
    Case(
        "slice", Input=X, axes=[0], starts=[2], ends=[3], decrease_axis=[0], raises="out of range"
    ),
    Case("slice", Input=X, axes=[0, 1], starts=[0], ends=[1, 1], raises="as long as axes"),
    Case(
        "strided_slice",
        Input=X,
        axes=[1, 2],
        starts=[0, 3],
        ends=[3, 0],
        StridesTensor=ints(2, -2),
        expect=lambda x, _: x[:, ::2, 3:0:-2],
    ),
    Case(
        "strided_slice",
        Input=X,
        axes=[2],
        starts=[2],
        ends=[-1],
        strides=[-1],
        expect=lambda x: x[..., 2::-1],
    ),
    Case("strided_slice", Input=X, axes=[0], starts=[0], ends=[1], strides=[0], raises="not be 0"),
    Case("crop", X=X, Y=randn(1, 2, 2), Offsets=ints(1, 0, 2), expect=lambda x, *_: x[1:, :2, 2:]),
    Case("crop_tensor", X=X, shape=[-1, 1, -1], offsets=[0, 1, 1], expect=lambda x: x[:, 1:2, 1:]),
    Case("crop_tensor", X=X, Shape=ints(1, -1, 2), expect=lambda x, _: x[:1, :, :2]),
    Case(
        "crop_tensor", X=X, shape=[2, 3, 4], offsets=each([0, 1, 0], [-1, 0, 0]), raises="inside X"
    ),
]
PADDING = [
    Case(
        "pad",
        X=randn(2, 3),
        paddings=[1, 0, 2, 1],
        pad_value=0.5,
        expect=padded("constant", (1, 0), (2, 1), constant_values=0.5),
    ),
    Case("pad", X=randn(2), paddings=each([1], [-1, 0]), raises="must be 2 sizes"),
    Case(
        "pad_constant_like",
        X=randn(3, 3),
        Y=randn(2, 3),
        pad_value=1.0,
        expect=lambda _, y: np.vstack([y, [1, 1, 1]]),
    ),
    Case("pad_constant_like", X=randn(3), Y=randn(4), raises="no larger size"),
    *(
        Case(
            "pad2d",
            X=IMAGE,
            paddings=[2, 1, 0, 3],
            mode=m,
            expect=padded(m, (0, 0), (0, 0), (2, 1), (0, 3)),
        )
        for m in ("constant", "reflect", "edge")
    ),
    Case(
        "pad2d",
        X=IMAGE,
        Paddings=ints(1, 0, 2, 2),
        pad_value=2.0,
        data_format="NHWC",
        expect=padded("constant", (0, 0), (1, 0), (2, 2), (0, 0), constant_values=2),
    ),
    Case("pad2d", X=IMAGE, paddings=[0] * 4, mode="wrap", raises="mode is 'wrap'"),
    Case(
        "unpad2d", X=np.ones((1, 1, 1, 5)), paddings=[0, 0, 2, 1], mode="edge", expect=[[[[3, 2]]]]
    ),
]
CASES = RESHAPING + JOINING + REORDERING + CUTTING + PADDING
test_op = table_test(CASES)

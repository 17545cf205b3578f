import numpy as np
from op_table import Case, each, integers, ragged, randn, table_test

X, TABLE = randn(2, 4, 2, 2), randn(5, 3)
COUNTED = np.arange(16.0).reshape(1, 4, 2, 2)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


CASES = [
    Case(
        "lookup_table",
        W=TABLE,
        Ids=ragged([1, 2], rows=[[4], [0], [4]]),
        is_sparse=each(False, True),
        expect=TABLE[[4, 0, 4]],
        lod=[[1, 2]],
    ),
    Case("lookup_table", W=TABLE, Ids=np.zeros((0, 1), int), expect=TABLE[:0]),
    Case("lookup_table", W=np.int8([[1], [2]]), Ids=np.array([[1]]), expect=[[2]]),
    Case("lookup_table", W=TABLE, Ids=np.zeros((2, 2), int), raises="size 1"),
    Case(
        "lookup_table_v2",
        W=TABLE,
        Ids=integers(5, 4, 6),
        padding_idx=2,
        expect=lambda w, ids: w[ids] * (ids != 2)[..., None],
    ),
    Case("lookup_table_v2", W=TABLE, Ids=integers(5, 9), is_sparse=True, expect=lambda w, i: w[i]),
    Case(
        "lookup_table_v2", W=TABLE, Ids=each(np.array([0, 5]), np.array([-1])), raises="from 0 to 4"
    ),
    Case("softmax", X=X, axis=each(1, -3), expect=softmax(X, 1)),
    Case("softmax", X=ragged([2, 1]), expect=lambda x: softmax(x, -1), lod=[[2, 1]]),
    Case("softmax", X=np.array([[1e4, 1e4, -1e9]]), expect=[[0.5, 0.5, 0]], smooth=False),
    Case("softmax", X=X, axis=4, raises="out of range"),
    Case("sum_along", X=TABLE, axis=0, expect=np.ones((5, 5)) @ TABLE),
    Case("prelu", X=X, Alpha=randn(1), expect=lambda x, a: np.where(x > 0, x, a * x)),
    Case(
        "prelu",
        X=X,
        Alpha=randn(1, 4, 1, 1),
        mode="channel",
        expect=lambda x, a: np.where(x > 0, x, a * x),
    ),
    Case(
        "prelu",
        X=X,
        Alpha=randn(1, 4, 2, 2),
        mode="element",
        expect=lambda x, a: np.where(x > 0, x, a * x),
    ),
    Case("prelu", X=X, Alpha=randn(3), mode="channel", raises="needs 4 numbers"),
    Case("maxout", X=X, groups=2, expect=np.maximum(X[:, ::2], X[:, 1::2])),
    Case("maxout", X=X, groups=2, axis=3, expect=X.max(3, keepdims=True)),
    Case("maxout", X=X, groups=3, raises="do not divide"),
    Case(
        "bilinear_tensor_product",
        X=TABLE,
        Y=randn(5, 2),
        Weight=randn(4, 3, 2),
        Bias=each(randn(1, 4), None),
        expect=lambda x, y, w, b=0: np.einsum("bi,kij,bj->bk", x, w, y) + b,
    ),
    Case("bilinear_tensor_product", X=TABLE, Y=randn(4, 2), Weight=randn(4, 3, 2), raises="5 rows"),
    Case(
        "pixel_shuffle",
        X=COUNTED,
        upscale_factor=2,
        expect=[[[[0, 4, 1, 5], [8, 12, 9, 13], [2, 6, 3, 7], [10, 14, 11, 15]]]],
    ),
    Case("pixel_shuffle", X=X, upscale_factor=each(3, -2), raises="do not divide"),
    Case(
        "shuffle_channel", X=randn(2, 6, 1, 2), group=2, expect=lambda x: x[:, [0, 3, 1, 4, 2, 5]]
    ),
    Case(
        "space_to_depth",
        X=COUNTED,
        expect=np.reshape([0, 4, 1, 5, 8, 12, 9, 13, 2, 6, 3, 7, 10, 14, 11, 15], (1, 16, 1, 1)),
    ),
    Case("space_to_depth", X=randn(1, 4, 3, 2), raises="3 rows"),
    Case(
        "temporal_shift",
        X=np.arange(1.0, 9).reshape(2, 4, 1, 1),
        seg_num=2,
        expect=np.reshape([0, 6, 3, 4, 1, 0, 7, 8], (2, 4, 1, 1)),
    ),
    Case("temporal_shift", X=X, seg_num=3, raises="2 frames"),
]
test_op = table_test(CASES)

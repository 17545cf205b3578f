"""Operators that take or give indices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from op_table import Case, Sparse, each, ragged, randn, table_test

from refluid.ops import lookup
from refluid.ops.tensor.hashes import xxh64

X, IDS = randn(4, 3), np.array([2, 0, 2])
TIES = np.array([[1, 3, 3, 0], [2, 2, 2, 5]])
ROWS = Sparse([3, 1, 3], np.array([[1.0], [2.0], [4.0]]), 5)
TAGGED = {"Ins_tag": ragged([2, 1, 1], rows=[[1], [2], [3], [2]])}

CASES = [
    Case("gather", X=each(X, randn(4)), Index=each(IDS, IDS[:, None]), expect=lambda x, _: x[IDS]),
    Case("gather", X=X, Index=IDS[:0], expect=np.zeros((0, 3))),
    Case("gather", X=X, Index=each(IDS + 2, IDS - 1), raises="must be from 0 to 3"),
    Case("gather", X=X, Index=TIES, raises=r"must be \[n\] or \[n, 1\]"),
    Case("index_select", X=randn(2, 2, 3), Index=IDS, dim=-1, expect=lambda x, i: x[..., i]),
    Case("index_sample", X=X[:2], Index=TIES % 3, expect=lambda x, i: [x[0, i[0]], x[1, i[1]]]),
    Case("index_sample", X=X[:2], Index=TIES, raises="Index holds 3"),
    Case("gather_nd", X=X, Index=np.array([[3, 1], [3, 1]]), expect=lambda x, _: x[[3, 3], 1]),
    Case("gather_nd", X=X, Index=IDS.reshape(1, 3, 1), expect=lambda x, _: x[None, IDS]),
    Case("gather_nd", X=X, Index=np.zeros((2, 0), int), expect=lambda x, _: [x, x]),
    Case("gather_nd", X=X, Index=np.array([[0, 3]]), raises="Index holds 3"),
    Case("gather_nd", X=X, Index=IDS[None], raises="3 coordinates"),
    Case(
        "scatter",
        X=X,
        Ids=IDS,
        Updates=randn(3, 3),
        expect=lambda x, _, u: [u[1], x[1], u[2], x[3]],
    ),
    Case(
        "scatter",
        X=X,
        Ids=IDS,
        Updates=randn(3, 3),
        overwrite=False,
        expect=lambda x, _, u: [u[1], x[1], u[0] + u[2], x[3]],
    ),
    Case("scatter", X=X, Ids=-IDS, Updates=randn(3, 3), raises="Ids holds -2"),
    Case("scatter", X=X, Ids=IDS, Updates=randn(3, 1), raises=r"shape \[3, 3\]"),
    Case(
        "scatter_nd_add",
        X=X,
        Index=IDS[:, None],
        Updates=randn(3, 3),
        expect=lambda x, _, u: x + np.eye(4)[IDS].T @ u,
    ),
    Case(
        "multiplex",
        Ids=np.array([[1], [0]]),
        X=[randn(2, 3), randn(2, 3)],
        expect=lambda _, a, b: [b[0], a[1]],
    ),
    Case("multiplex", Ids=np.array([[1]]), X=[randn(1, 3)], raises="Ids holds 1"),
    Case(
        "where",
        Condition=X > 0,
        X=randn(4, 3),
        Y=randn(4, 3),
        expect=lambda c, x, y: c * x + ~c * y,
    ),
    Case("where_index", Condition=TIES == 3, expect=[[0, 1], [0, 2]]),
    Case("where_index", Condition=TIES == 9, expect=np.zeros((0, 2))),
    Case("arg_max", X=TIES, axis=-1, expect=[1, 3]),
    Case("arg_min", X=TIES, axis=0, keepdims=True, dtype="int32", expect=[[0, 1, 1, 0]]),
    Case("arg_max", X=IDS, axis=0, expect=0),
    Case("arg_max", X=X[:0], axis=0, raises="axis 0 is empty"),
    Case("argsort", X=X, axis=0, expect=lambda x: np.sort(x, 0)),
    Case("argsort", X=TIES, descending=True, expect={"Indices": [[1, 2, 0, 3], [3, 0, 1, 2]]}),
    Case("top_k", X=randn(2, 2, 5), K=np.array([3]), expect=lambda x, _: -np.sort(-x)[..., :3]),
    Case("top_k", X=ragged([2, 1]), expect=lambda x: x.max(1, keepdims=True), lod=[[2, 1]]),
    Case("top_k", X=X[:0], k=2, expect=np.zeros((0, 2))),
    Case("top_k", X=X, k=each(0, 4), raises="from 1 to the size of the last axis, 3"),
    Case(
        "put_along_axis",
        X=randn(2),
        Indices=IDS[:2],
        Like=randn(3),
        expect=lambda x, *_: [x[1], 0, x[0]],
    ),
    Case("unique", X=IDS, dtype="int32", expect={"Out": [2, 0], "Index": [0, 1, 0]}),
    Case(
        "unique_with_counts",
        X=TIES[0],
        dtype="int64",
        expect={"Out": [1, 3, 0], "Count": [1, 2, 1]},
    ),
    Case("one_hot", X=ragged([2], rows=[[2], [0]]), depth=3, expect=np.eye(3)[[2, 0]], lod=[[2]]),
    Case("one_hot", X=TIES, depth=9, raises="has the size 4, but must have 1"),
    Case("one_hot_v2", X=TIES, depth_tensor=np.array([6]), expect=np.eye(6)[TIES]),
    Case(
        "one_hot_v2",
        X=np.array([-1, 1, 2]),
        depth=2,
        allow_out_of_range=True,
        expect=[[0, 0], [0, 1], [0, 0]],
    ),
    Case("one_hot_v2", X=IDS, depth=2, raises="X holds 2"),
    Case("hash", X=np.zeros((1, 1), "int32"), mod_by=1000, expect=[[[0x3AEFA6FD5CF2DEB4 % 1000]]]),
    Case("hash", X=TIES, mod_by=0, raises="must be positive"),
    Case(
        "shard_index",
        X=np.array([[1], [4], [6]]),
        index_num=7,
        nshards=2,
        shard_id=1,
        expect=[[-1], [0], [2]],
    ),
    Case("shard_index", X=np.array([[7]]), index_num=7, nshards=2, shard_id=1, raises="X holds 7"),
    Case(
        "similarity_focus",
        X=np.array([[[[8.0, 1], [7, 5], [2, 6]], [[0, 9], [1, 1], [3, 0]]]]),
        axis=1,
        indexes=[0, 1],
        expect=[[[[1, 1], [0, 0], [1, 1]]] * 2],
    ),
    Case("similarity_focus", X=randn(1, 2, 2, 2), axis=1, indexes=[2], raises="from 0 to 1"),
    Case(
        "cvm",
        X=np.array([[3.0, 1, 5]]),
        CVM=randn(1, 2),
        expect=[[np.log(4), np.log(0.5), 5]],
        smooth=False,
    ),
    Case("cvm", X=X, CVM=np.zeros((4, 2)), use_cvm=False, expect=X[:, 2:]),
    Case(
        "filter_by_instag",
        Ins=ragged([1, 2, 2]),
        **TAGGED,
        Filter_tag=np.array([2, 9]),
        is_lod=True,
        expect=lambda x, *_: {"Out": x[[0, 3, 4]], "LossWeight": [[1], [1]]},
        lod=[[1, 2]],
    ),
    Case(
        "filter_by_instag",
        Ins=randn(3, 2),
        **TAGGED,
        Filter_tag=np.array([9]),
        is_lod=False,
        out_val_if_empty=7,
        expect={"Out": [[7, 7]], "LossWeight": [[0]]},
    ),
    Case(
        "filter_by_instag",
        Ins=X,
        **TAGGED,
        Filter_tag=IDS,
        is_lod=False,
        raises="4 instances have 3",
    ),
    Case("merge_selected_rows", X=ROWS, expect=[[0], [2], [0], [5], [0]]),
    Case("get_tensor_from_selected_rows", X=ROWS, expect=ROWS.values),
    Case("get_tensor_from_selected_rows", X=X, raises="must be a SELECTED_ROWS"),
]
test_op = table_test(CASES)


@given(arrays("uint8", (3, 7), elements=st.integers(0, 3)), st.integers(1, 7))
def test_top_k_breaks_ties_by_position(x, k):
    _, places = lookup("top_k")({"k": k}).run(x)
    assert places.tolist() == [sorted(range(7), key=lambda i: -row[i])[:k] for row in x.tolist()]


def test_top_k_gives_k_places_among_nans():
    _, places = lookup("top_k")({"k": 2}).run(np.array([[np.nan, 1, np.nan], [1, np.nan, 2]]))
    assert places.tolist() == [[1, 0], [2, 0]]


@pytest.mark.parametrize(
    ("length", "seed", "digest"),
    [
        (0, 0, 0xEF46DB3751D8E999),
        (4, 1, 0x94506F8C7E5870A9),
        (28, 0, 0x1424BB04E9F164FF),
        (32, 3, 0x8FF1C9BC5B135C37),
        (76, 2, 0xE142CA100BC3D60E),
    ],
)
def test_xxh64_agrees_with_the_reference_library(length, seed, digest):
    message = np.arange(length, dtype=np.uint8).view(np.uint32)
    assert xxh64(message[None], np.array([seed])).item() == digest

"""Tensors made from attributes, ranges and diagonals."""

import numpy as np
from op_table import Case, each, ragged, randn, table_test

from refluid.ops.tensor.fill import assign_value

ARRAYS = [np.array([[0.1, 1 / 3]]), np.array([2**40, -1]), np.array([True, False]), np.int8([3])]


def one(value, dtype="int32"):
    return np.array([value], dtype)


def bounds(start, end, step, dtype):
    return {"Start": one(start, dtype), "End": one(end, dtype), "Step": one(step, dtype)}


CASES = [
    Case("fill_constant", shape=[2, 3], value=1.5, expect=np.full((2, 3), 1.5)),
    Case("fill_constant", ShapeTensor=np.array([2, 1]), ValueTensor=one(7), expect=[[7], [7]]),
    Case("fill_constant", ShapeTensorList=[one(1), one(2)], expect=[[0, 0]]),
    Case("fill_constant", shape=[-1, 2], raises="negative size"),
    Case("fill_constant_batch_size_like", Input=randn(3, 2), shape=[-1], value=1, expect=[1] * 3),
    Case("fill_constant_batch_size_like", Input=ragged([1, 4]), shape=[-1], expect=[0, 0]),
    Case(
        "fill_constant_batch_size_like",
        Input=randn(3, 2),
        shape=[1, -1],
        input_dim_idx=1,
        output_dim_idx=1,
        expect=[[0, 0]],
    ),
    Case("fill_any_like", X=ragged([1, 1], width=1), value=2, expect=[[2], [2]], lod=[[1, 1]]),
    Case("fill_any_like", X=randn(2), value=300, dtype="int8", raises="int8 cannot hold 300"),
    Case("fill_zeros_like2", X=randn(2), dtype="int32", expect=[0, 0]),
    Case("assign", X=ragged([2, 1]), expect=lambda x: x, lod=[[2, 1]]),
    Case("cast", X=np.array([1.9, -1.9]), in_dtype="float64", out_dtype="int8", expect=[1, -1]),
    Case("fill_zeros_like", X=ragged([2], width=1), expect=[[0], [0]], lod=[[2]]),
    Case("fill", shape=[2, 1], value=[1, 2], expect=[[1], [2]]),
    Case("fill", shape=[3], value=[1, 2], raises="takes 3 values, not 2"),
    *(Case("assign_value", **assign_value.attrs_for(array), expect=array) for array in ARRAYS),
    Case("range", **bounds(5, 0, -2, "int64"), expect=[5, 3, 1]),
    Case("range", **bounds(0, 0.3, 0.1, "float32"), expect=[0, 0.1, 0.2]),
    Case("range", **bounds(2, 2, 1, "int32"), expect=[]),
    Case("range", **bounds(0, 5, -1, "int32"), raises="never lead from 0 to 5"),
    Case("range", **bounds(0, 5, 0, "int32"), raises="steps of 0"),
    Case("linspace", Start=one(1, "f"), Stop=one(2, "f"), Num=one(3), expect=[1, 1.5, 2]),
    Case("linspace", Start=one(1, "f"), Stop=one(2, "f"), Num=one(0), raises="Num is 0"),
    Case(
        "meshgrid",
        X=[randn(2), randn(3)],
        expect=lambda a, b: [np.outer(a, [1, 1, 1]), np.outer([1, 1], b)],
    ),
    Case(
        "expand_as",
        X=randn(2, 1),
        target_tensor=randn(4, 3),
        expect=lambda x, _: np.tile(x, (2, 3)),
    ),
    Case("expand_as", X=randn(2), target_tensor=randn(5), raises="5 .* no multiple of 2"),
    Case("eye", num_rows=2, num_columns=3, expect=[[1, 0, 0], [0, 1, 0]]),
    Case("eye", num_rows=-2, raises="negative size"),
    Case("diag", Diagonal=randn(3), expect=lambda x: np.eye(3) * x),
    Case("diag_embed", Input=randn(2, 3), offset=-1, expect=lambda x: [np.diag(r, -1) for r in x]),
    Case(
        "diag_embed",
        Input=randn(2, 3),
        offset=1,
        dim1=2,
        dim2=0,
        expect=lambda x: np.stack([np.diag(row, 1).T for row in x], 1),
    ),
    Case("diag_embed", Input=randn(2), dim1=1, raises="different axes"),
    Case(
        "tril_triu", X=randn(2, 3, 4), lower=True, diagonal=1, expect=lambda x: x * np.tri(3, 4, 1)
    ),
    Case("tril_triu", X=randn(3, 3), lower=False, expect=lambda x: x * np.tri(3).T),
    Case("shape", Input=randn(2, 0, 3), expect=[2, 0, 3]),
    Case("size", Input=randn(2, 3), expect=[6]),
    Case("is_empty", X=each(randn(0, 3), randn(1)), expect=lambda x: [x.size == 0]),
]
test_op = table_test(CASES)

import numpy as np
import pytest
from op_table import Case, each, ragged, randn, table_test

from refluid import fluid
from refluid.ops import apply

BOTH = each(False, True)

CASES = [
    Case(
        "matmul",
        X=each(randn(3), randn(2, 3), randn(4, 2, 3)),
        Y=each(randn(3, 5), randn(4, 3, 5)),
        expect=np.matmul,
    ),
    Case("matmul", X=each(randn(2, 3), randn(4, 2, 3)), Y=randn(3), expect=np.matmul),
    Case("matmul", X=randn(3), Y=randn(3), expect=lambda x, y: [x @ y]),
    Case("matmul", X=randn(2), Y=randn(3), transpose_X=True, transpose_Y=True, expect=np.outer),
    Case(
        "matmul",
        X=each(randn(3, 3), randn(2, 3, 3)),
        Y=each(randn(3, 3), randn(2, 3, 3)),
        transpose_X=BOTH,
        transpose_Y=BOTH,
    ),
    Case(
        "matmul",
        X=randn(2, 3, 4),
        Y=randn(5, 3),
        transpose_X=True,
        transpose_Y=True,
        alpha=0.5,
        expect=lambda x, y: x.mT @ y.T / 2,
    ),
    Case("matmul", X=randn(2, 1, 2, 3), Y=randn(4, 3, 2), expect=np.matmul),
    Case("matmul", X=randn(2, 2, 3), Y=randn(1, 2, 3, 2), expect=np.matmul),
    Case("matmul", X=ragged([2, 1]), Y=randn(3, 2), lod=[[2, 1]]),
    Case("matmul", X=randn(0, 2, 3), Y=randn(3, 2), expect=np.matmul),
    Case("matmul", X=randn(2, 3), Y=randn(4, 2), raises="3 columns but Y has 4 rows"),
    Case("matmul", X=randn(2, 1, 1), Y=randn(3, 1, 1), raises=r"batch of \[2\]"),
    Case("bmm", X=randn(2, 3, 4), Y=randn(2, 4, 5), expect=np.matmul),
    Case("bmm", X=randn(3, 4), Y=randn(4, 5), raises="rank 3"),
    Case(
        "addmm",
        Input=each(randn(2, 4), randn(1, 4)),
        X=randn(2, 3),
        Y=randn(3, 4),
        Alpha=2,
        Beta=0.5,
        expect=lambda b, x, y: b / 2 + 2 * x @ y,
    ),
    Case("addmm", Input=randn(2, 4), X=randn(1, 3), Y=randn(3, 4), raises="must broadcast"),
    Case("dot", X=randn(2, 3), Y=randn(2, 3), expect=lambda x, y: np.vecdot(x, y)[:, None]),
    Case("dot", X=np.arange(3), Y=np.arange(3), expect=[5]),
    Case("dot", X=randn(2), Y=randn(3), raises="same shape"),
    Case("cross", X=randn(3, 3), Y=randn(3, 3), expect=lambda x, y: np.cross(x.T, y.T).T),
    Case("cross", X=randn(3, 3), Y=randn(3, 3), dim=-1, expect=np.cross),
    Case("cross", X=randn(2, 4), Y=randn(2, 4), raises="size 3"),
    Case("kron", X=each(randn(2, 3), randn(2)), Y=each(randn(3), randn(2, 1, 2)), expect=np.kron),
    Case("trace", Input=randn(3, 3), expect=lambda x: [np.trace(x)]),
    Case(
        "trace",
        Input=randn(3, 2, 4),
        offset=-1,
        dim1=2,
        dim2=0,
        expect=lambda x: np.trace(x, -1, 2, 0),
    ),
    Case("trace", Input=randn(3, 3), dim1=each(1, 2), raises="two of 2 axes"),
]
test_op = table_test(CASES)


@pytest.mark.parametrize("y_shape, axis", [((2, 4, 3), 1), ((2, 2, 6), 2)])
def test_each_head_multiplies_its_own_share(y_shape, axis):
    x, y = randn(2, 5, 4), randn(*y_shape)
    heads = [a @ b for a, b in zip(np.split(x, 2, 2), np.split(y, 2, axis))]
    with fluid.dygraph.guard():
        x, y = map(fluid.dygraph.to_variable, (x, y))
        x.stop_gradient = False
        out = apply("matmul", X=x, Y=y, head_number=2)
        np.testing.assert_allclose(out.numpy(), np.concatenate(heads, 2))
        with pytest.raises(fluid.core.EnforceNotMet, match="only for inference"):
            out.backward()
        with pytest.raises(fluid.core.EnforceNotMet, match="among 3 heads"):
            apply("matmul", X=x, Y=y, head_number=3)


@pytest.mark.parametrize("x_batch, y_batch", [((2, 1), (2,)), ((4,), (2, 2))])
def test_batches_of_unlike_ranks_and_equal_sizes_are_paired_in_order(x_batch, y_batch):
    x, y = randn(*x_batch, 2, 3), randn(*y_batch, 3, 1)
    with fluid.dygraph.guard():
        right = fluid.dygraph.to_variable(y)
        right.stop_gradient = False
        out = apply("matmul", X=fluid.dygraph.to_variable(x), Y=right)
        np.testing.assert_allclose(out.numpy(), x @ y.reshape(*x_batch, 3, 1), strict=True)
        out.backward()
        np.testing.assert_allclose(right.gradient(), x.sum(-2).reshape(y.shape))

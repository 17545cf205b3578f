import numpy as np
import pytest
from op_table import Case, Sparse, each, integers, ragged, randn, table_test

from refluid import fluid
from refluid.ops import apply_all

LETTERS = np.arange(4.0).reshape(4, 1)
PAIRS = [
    order
    for binary in ("elementwise_add", "elementwise_mul")
    for unary in ("scale", "relu", "tanh", "sigmoid")
    for order in ([binary, unary], [unary, binary])
]
FUSED, FUSED_GRAD = "fused_elemwise_activation", "fused_elemwise_activation_grad"


def d_out(value):
    return {"Out@GRAD": value}


def rows(*indices):
    return LETTERS[list(indices)]


CASES = [
    Case("mul", X=randn(2, 3), Y=randn(3, 4), expect=np.matmul),
    Case("mul", X=ragged([2, 0, 1]), Y=randn(3, 4), expect=np.matmul, lod=[[2, 0, 1]]),
    Case("mul", X=randn(0, 3), Y=randn(3, 4), expect=np.zeros((0, 4))),
    Case(
        "mul",
        X=randn(2, 3, 4, 5),
        Y=randn(4, 5, 2, 3),
        x_num_col_dims=2,
        y_num_col_dims=2,
        expect=lambda x, y: np.tensordot(x, y, 2),
    ),
    Case("mul", X=randn(2, 784), Y=randn(100, 10), raises="784 columns but Y has 100 rows"),
    Case("mul", X=randn(2, 3), Y=randn(3, 4), x_num_col_dims=each(0, 2), raises="x_num_col_dims"),
    Case("mul", X=randn(2, 3), Y=randn(3), raises="y_num_col_dims"),
    Case("mul", X=randn(2, 3), Y=randn(3, 4).astype("float32"), raises="share a dtype"),
    Case(
        "mul_grad",
        X=ragged([1, 1]),
        Y=randn(3, 4),
        **d_out(randn(2, 4)),
        expect=lambda x, y, d: {"X@GRAD": d @ y.T, "Y@GRAD": x.T @ d},
        lod=[[1, 1]],
    ),
    Case("mul_grad", X=randn(2, 3), Y=randn(3, 4), raises="Out@GRAD is not given"),
    Case(
        "mul_grad_grad",
        X=randn(2, 3),
        Y=randn(3, 4),
        DOut=randn(2, 4),
        DDX=randn(2, 3),
        DDY=randn(3, 4),
        expect=lambda x, y, d, ddx, ddy: {
            "DX": d @ ddy.T,
            "DY": ddx.T @ d,
            "DDOut": ddx @ y + x @ ddy,
        },
    ),
    Case(
        "mul_grad_grad",
        X=randn(2, 3),
        Y=randn(3, 4),
        DOut=randn(2, 4),
        DDX=randn(2, 3),
        expect=lambda x, y, d, ddx: {"DDOut": ddx @ y},
    ),
    Case(
        "fc",
        Input=randn(2, 5, 3),
        W=randn(3, 4),
        Bias=each(randn(4), randn(1, 4), None),
        in_num_col_dims=2,
        activation_type=each("", "relu", "tanh"),
    ),
    Case(
        "expand", X=randn(2, 1, 3), expand_times=[2, 3, 1], expect=lambda x: np.tile(x, [2, 3, 1])
    ),
    Case("expand", X=randn(1, 2, 1, 2, 1, 2), expand_times=[2, 1, 2, 2, 1, 3]),
    Case("expand", X=integers(2, 3) > 0, expand_times=[2], expect=lambda x: np.tile(x, 2)),
    Case("expand", X=ragged([2, 1]), expand_times=[1, 2], lod=[[2, 1]]),
    Case("expand", X=ragged([2, 1]), expand_times=[2, 1], lod=[]),
    Case("expand", X=randn(2, 3), ExpandTimes=np.int32([2, 2]), expect=np.tile),
    Case("expand", X=randn(2, 3), expand_times_tensor=[np.int32([1]), np.int32([3])]),
    Case("expand", X=randn(2, 3), expand_times=each([0, 1], [-1, 2]), raises="positive"),
    Case("expand", X=randn(2, 3), expand_times=[1, 2, 3], raises="one count for each axis"),
    Case("expand", X=randn(*[1] * 7), expand_times=[1] * 7, raises="rank from 1 to 6"),
    Case(
        "expand_grad",
        X=randn(2, 3),
        **d_out(randn(4, 3)),
        expand_times=[2, 1],
        expect=lambda x, d: d[:2] + d[2:],
    ),
    Case("expand_grad", X=randn(2, 3), **d_out(randn(2, 3)), expand_times=[2, 1], raises="must be"),
    Case(
        "sequence_expand",
        X=ragged([2, 2], rows=LETTERS),
        Y=ragged([2, 2], [3, 3, 1, 1]),
        ref_level=0,
        expect=rows(0, 1, 0, 1, 2, 3, 2, 3),
        lod=[[2, 2, 2, 2]],
    ),
    Case(
        "sequence_expand",
        X=ragged([1, 0, 3], rows=LETTERS),
        Y=ragged([2, 1, 0]),
        expect=rows(0, 0),
        lod=[[1, 1, 0]],
    ),
    Case("sequence_expand", X=LETTERS[:3], Y=ragged([2, 0, 3]), expect=rows(0, 0, 2, 2, 2), lod=[]),
    Case("sequence_expand", X=randn(3), Y=ragged([1, 1, 1]), raises="rank of 2"),
    Case("sequence_expand", X=randn(3, 2), Y=randn(3, 2), raises="Y has no LoD"),
    Case("sequence_expand", X=randn(2, 2), Y=ragged([1, 1, 1]), raises="2 rows but Y has 3"),
    Case(
        "sequence_expand", X=randn(1, 2), Y=ragged([2]), ref_level=each(1, -2), raises="ref_level"
    ),
    Case("sequence_expand", X=ragged([1], [2]), Y=ragged([2]), raises="at most one LoD level"),
    Case(
        "sequence_expand_grad",
        X=ragged([1, 2]),
        Y=ragged([2, 1]),
        **d_out(randn(4, 3)),
        expect=lambda x, y, d: np.stack([d[0] + d[1], d[2], d[3]]),
        lod=[[1, 2]],
    ),
    Case(FUSED, X=randn(2, 3, 4), Y=randn(3), axis=1, scale=0.5, functor_list=each(*PAIRS)),
    Case(
        FUSED,
        X=randn(4),
        Y=ragged([1, 2], width=4),
        functor_list=each(["elementwise_mul", "tanh"], ["sigmoid", "elementwise_mul"]),
        recomputation=each(True, False),
        lod=[[1, 2]],
    ),
    Case(
        FUSED,
        X=randn(2, 3),
        Y=randn(3),
        functor_list="relu,elementwise_add",
        expect=lambda x, y: np.maximum(x + y, 0),
    ),
    Case(FUSED, X=randn(5, 90, 37), Y=randn(37), scale=0.5, functor_list=each(*PAIRS)),
    Case(
        FUSED, X=randn(2800, 201), Y=each(randn(2800, 201), randn(1, 201)), functor_list=PAIRS[-1]
    ),
    Case("expand", X=randn(51, 1, 257), expand_times=[1, 21, 2]),
    Case(
        FUSED,
        X=randn(2, 3),
        Y=randn(3),
        functor_list=["tanh", "elementwise_mul"],
        expect=lambda x, y: np.tanh(x * y),
    ),
    Case(FUSED, X=randn(3), Y=randn(3), functor_list=["elementwise_add", "exp"], raises="'exp'"),
    Case(FUSED, X=randn(3), Y=randn(3), functor_list=["relu", "tanh"], raises="must have one of"),
    Case(FUSED, X=randn(2, 3), Y=randn(2), functor_list=PAIRS[0], raises="do not broadcast"),
    Case(
        FUSED_GRAD,
        X=randn(2, 3),
        Y=randn(3),
        Out=randn(2, 3),
        **d_out(randn(2, 3)),
        functor_list=["elementwise_add_grad", "scale_grad"],
        scale=2.0,
        smooth=False,
        expect=lambda x, y, out, d: {"X@GRAD": d, "Y@GRAD": 2 * d.sum(0)},
    ),
    Case(
        "sum", X=[ragged([1, 2]), randn(3, 3), randn(3, 3)], expect=lambda *x: sum(x), lod=[[1, 2]]
    ),
    Case("sum", X=[Sparse([2, 0, 2], np.ones((3, 1)), 3), np.ones((3, 1))], expect=[[2], [1], [3]]),
    Case("sum", X=[Sparse([1], np.ones((1, 1)), 2)] * 2, expect=[[0], [2]]),
    Case("sum", X=[randn(2), randn(3)], raises="shapes must be equal"),
    Case("rnn_memory_helper", X=ragged([2, 1]), expect=lambda x: x, lod=[[2, 1]]),
    Case("rnn_memory_helper", raises="X is not given"),
    Case("rnn_memory_helper_grad", X=ragged([2, 1]), expect=np.zeros((3, 3)), lod=[]),
    Case("rnn_memory_helper_grad", X=randn(3, 3), **d_out(ragged([2, 1])), expect=lambda x, d: d),
]

test_op = table_test(CASES)


@pytest.mark.parametrize("functors", PAIRS[2:4])
def test_the_kept_inner_result_is_right_on_the_tuned_path(functors):
    x, y = randn(200, 100).astype("float32"), randn(100).astype("float32")
    with fluid.dygraph.guard():
        operands = dict(zip("XY", map(fluid.dygraph.to_variable, (x, y))))
        outputs = apply_all(FUSED, **operands, functor_list=functors, save_intermediate_out=True)
        inner = outputs["IntermediateOut"].numpy()
    np.testing.assert_array_equal(inner, x + y if functors[0] == "relu" else np.maximum(y, 0))

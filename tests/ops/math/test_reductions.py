import numpy as np
from op_table import Case, Sparse, each, ragged, randn, table_test

REDUCTIONS = {
    "reduce_sum": np.sum,
    "reduce_mean": np.mean,
    "reduce_max": np.max,
    "reduce_min": np.min,
    "reduce_prod": np.prod,
    "frobenius_norm": lambda x, *args, **kwargs: np.sum(x * x, *args, **kwargs) ** 0.5,
}
CUBE, TABLE = randn(2, 3, 4), np.array([[1, 2, 3], [4, 5, 6]])
WITH_ZEROS = np.array([[2.0, 3, 4], [2, 0, 4], [0, 0, 4], [0, 0, 0]])
ROWS = Sparse([2, 0, 2], np.array([[1.0], [3.0], [3.0]]), 3)
ODD = np.array([1, np.inf, np.nan])

CASES = [
    *(
        case
        for op, f in REDUCTIONS.items()
        for case in (
            Case(op, X=CUBE, dim=[-1, 0], expect=f(CUBE, (0, 2))),
            Case(op, X=CUBE, dim=[1], keep_dim=True, expect=f(CUBE, 1, keepdims=True)),
            Case(op, X=CUBE, reduce_all=True, expect=[f(CUBE)]),
        )
    ),
    Case("reduce_sum", X=ragged([2, 1]), dim=[1], lod=[[2, 1]]),
    Case("reduce_sum", X=ragged([2, 1]), dim=[0], lod=[]),
    Case("reduce_sum", X=randn(0, 2), expect=[0, 0]),
    Case("reduce_sum", X=TABLE.astype("int32"), out_dtype="int64", expect=[5, 7, 9]),
    Case("reduce_sum", X=CUBE, dim=[3], raises="axis 3 is out of range"),
    Case("reduce_mean", X=-TABLE, expect=[-2, -3, -4]),
    Case("reduce_max", X=randn(0, 2), dim=[1], expect=np.zeros(0)),
    Case("reduce_max", X=randn(0, 2), raises="is empty"),
    Case("reduce_prod", X=WITH_ZEROS, dim=[1], expect=[24, 0, 0, 0]),
    Case("reduce_all", X=TABLE > 1, dim=[1], expect=[False, True]),
    Case("reduce_any", X=TABLE > 4, dim=[1], expect=[False, True]),
    Case(
        "unreduce", X=randn(3), Like=CUBE, dim=[0, 2], expect=lambda x, like: x[:, None] + 0 * like
    ),
    Case("mean", X=ragged([2, 1]), expect=lambda x: [x.mean()], lod=[]),
    Case(
        "cumsum", X=CUBE, axis=each(0, -1), exclusive=each(False, True), reverse=each(False, True)
    ),
    Case("cumsum", X=TABLE, expect=[[1, 3, 6], [4, 9, 15]]),
    Case("cumsum", X=TABLE, exclusive=True, reverse=True, expect=[[5, 3, 0], [11, 6, 0]]),
    Case("cumsum", X=TABLE, axis=2, raises="axis 2 is out of range"),
    *(Case("isfinite", X=ODD[:n], expect=[n < 2]) for n in (1, 2)),
    *(Case("isinf", X=ODD[:n], expect=[n > 1]) for n in (1, 2)),
    *(Case("isnan", X=ODD[:n], expect=[n > 2]) for n in (2, 3)),
    *(
        Case("allclose", Input=ODD, Other=ODD + 1e-6, equal_nan=b, expect=[b])
        for b in (True, False)
    ),
    Case("allclose", Input=ODD, Other=CUBE, raises="same shape"),
    *(
        case
        for p in (0, 0.5, 1, 2, 3, np.inf, -np.inf)
        for case in (
            Case("p_norm", X=CUBE, porder=p, axis=1, expect=np.linalg.norm(CUBE, p, 1)),
            Case(
                "dist",
                X=CUBE,
                Y=randn(3, 1),
                p=p,
                expect=lambda x, y, p=p: [np.linalg.norm((x - y).ravel(), p)],
            ),
        )
    ),
    Case("l1_norm", X=CUBE, expect=[abs(CUBE).sum()]),
    Case("squared_l2_norm", X=CUBE, expect=[(CUBE**2).sum()]),
    Case("squared_l2_norm", X=ROWS, expect=[25]),
    Case("clip", X=CUBE, min=-0.5, max=1, expect=CUBE.clip(-0.5, 1)),
    Case("clip", X=CUBE, Min=np.float32([0]), expect=CUBE.clip(0)),
    Case("clip", X=ROWS, min=1, max=3.5, expect=[[3], [0], [3.5]]),
    Case("clip", X=CUBE, min=2, max=1, raises="min 2.0 is above max 1.0"),
    Case("strictly_between", X=np.arange(3.0), min=0, max=2, expect=[False, True, False]),
    Case("clip_by_norm", X=CUBE, max_norm=2, expect=CUBE * 2 / np.linalg.norm(CUBE)),
    Case("clip_by_norm", X=CUBE, max_norm=100, expect=CUBE),
    Case("clip_by_norm", X=ROWS, max_norm=1, expect=[[0.6], [0], [0.8]]),
    Case("clip_by_norm", X=CUBE, max_norm=0, raises="must be positive"),
]
test_op = table_test(CASES)

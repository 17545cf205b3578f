import operator

import numpy as np
from op_table import Case, Sparse, each, integers, ragged, randn, table_test, uniform

ARITHMETIC = {
    "elementwise_add": operator.add,
    "elementwise_sub": operator.sub,
    "elementwise_mul": operator.mul,
    "elementwise_div": operator.truediv,
    "elementwise_pow": operator.pow,
    "elementwise_max": np.maximum,
    "elementwise_min": np.minimum,
}
COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
}
LOGIC = {"logical_and": operator.and_, "logical_or": operator.or_, "logical_xor": operator.xor}
CUBE, MIDDLE = uniform(0.5, 2, 2, 3, 4), uniform(0.5, 2, 3)
COLUMN, ROW = uniform(0.5, 2, 3, 1), uniform(0.5, 2, 1, 4)
SEVENS, TWOS = np.array([7, -7, 7, -7]), np.array([2, 2, -2, -2])
ROWS = Sparse([2, 0, 2], np.array([[1.0], [2.0], [3.0]]), 3)

CASES = [
    *(
        case
        for op, f in ARITHMETIC.items()
        for case in (
            Case(op, X=CUBE, Y=MIDDLE, axis=1, expect=f(CUBE, MIDDLE[:, None])),
            Case(op, X=MIDDLE, Y=CUBE, axis=1, expect=f(MIDDLE[:, None], CUBE)),
            Case(op, X=COLUMN, Y=ROW, expect=f),
        )
    ),
    *(Case(op, X=integers(3, 4, 1), Y=integers(3, 5), expect=f) for op, f in COMPARISONS.items()),
    *(Case(op, X=randn(4, 2) > 0, Y=randn(2) > 0, expect=f) for op, f in LOGIC.items()),
    Case("logical_not", X=randn(4) > 0, expect=np.invert),
    Case("logical_and", X=randn(4), Y=randn(4), raises="must hold booleans"),
    Case("minus", X=randn(3), Y=randn(3), expect=operator.sub),
    Case("elementwise_add", X=ragged([2, 1]), Y=randn(3), lod=[[2, 1]]),
    Case("elementwise_add", X=ragged([1]), Y=randn(2, 3), lod=[]),
    Case("elementwise_add", X=randn(0, 3), Y=randn(3), expect=np.zeros((0, 3))),
    Case("elementwise_add", X=CUBE, Y=MIDDLE, raises="4 meets 3"),
    Case("elementwise_add", X=CUBE, Y=MIDDLE, axis=3, raises="from axis 3"),
    Case("elementwise_add", X=CUBE, Y=np.arange(4), raises="share a dtype"),
    Case("elementwise_mul", X=ROWS, Y=np.array([2.0]), expect=[[4], [0], [8]]),
    Case("elementwise_mul", X=ROWS, Y=np.array([1.0, 2.0]), expect=[[2, 4], [0, 0], [4, 8]]),
    Case("elementwise_div", X=SEVENS, Y=TWOS, expect=[3, -3, -3, 3]),
    Case("elementwise_div", X=SEVENS, Y=TWOS * 0, raises="holds a zero"),
    Case("elementwise_floordiv", X=SEVENS, Y=TWOS, expect=[3, -3, -3, 3]),
    Case("elementwise_floordiv", X=SEVENS * 1.0, Y=TWOS * 1.0, expect=[3, -3, -3, 3]),
    Case("elementwise_mod", X=SEVENS, Y=TWOS, expect=[1, -1, 1, -1]),
    Case("elementwise_mod", X=SEVENS * 1.0, Y=TWOS * 1.0, expect=[1, 1, -1, -1]),
    Case("elementwise_mod", X=SEVENS, Y=TWOS * 0, raises="holds a zero"),
    Case("elementwise_pow", X=SEVENS, Y=TWOS, expect=[49, 49, 0, 0]),
    Case(
        "equal",
        X=np.array([0, np.inf, np.nan]),
        Y=np.array([1e-9, np.inf, np.nan]),
        expect=[1, 1, 0],
    ),
    Case("equal_reduce", X=SEVENS, Y=SEVENS, expect=[True]),
    Case("equal_reduce", X=SEVENS, Y=np.array([7]), expect=[False]),
    Case("scale", X=CUBE, scale=2, bias=1, expect=CUBE * 2 + 1),
    Case("scale", X=CUBE, scale=2, bias=1, bias_after_scale=False, expect=CUBE * 2 + 2),
    Case("scale", X=CUBE, ScaleTensor=np.float32([3]), expect=CUBE * 3),
    Case("scale", X=SEVENS, scale=2.5, bias=0.7, expect=SEVENS * 2),
    Case("scale", X=ROWS, scale=2, expect=[[4], [0], [8]]),
    Case("increment", X=each(np.array([3]), np.array([3.0])), step=2, expect=[5]),
    Case("increment", X=SEVENS, raises="one number, not 4"),
    Case("sum_like", X=CUBE, Like=MIDDLE, axis=1, expect=CUBE.sum((0, 2))),
    Case("broadcast_like", X=ROW, Like=CUBE, expect=ROW + 0 * CUBE),
    Case("reshape_like", X=COLUMN, Like=MIDDLE, expect=COLUMN[:, 0]),
]
test_op = table_test(CASES)

import numpy as np
from op_table import Case, each, integers, ragged, randn, table_test, uniform


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def binary_entropy(p, label):
    return -label * np.log(p) - (1 - label) * np.log(1 - p)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def huber(gap, delta):
    return np.where(abs(gap) < delta, gap**2 / 2, delta * (abs(gap) - delta / 2))


def row_sums(x):
    return x.reshape(len(x), -1).sum(1, keepdims=True)


def by_paths(x, w, bias, paths, depth):
    def cost(row, path):
        costs = [binary_entropy(sigmoid(row @ w[n] + bias[n, 0]), bit) for n, bit in path]
        return [sum(costs) + np.log(2) * (depth - len(path))]

    return list(map(cost, x, paths))


X, LABEL = randn(4, 3), np.array([[2], [0], [1], [2]])
P, SOFT, CUBE = softmax(X), softmax(randn(4, 3)), randn(2, 3, 4)
PICKED = np.take_along_axis(P, LABEL, 1)
YES, SCORES, WEIGHTS = np.array([[1.0], [0], [0], [1]]), randn(4, 1) * 2, uniform(1, 2, 3)
W, BIAS, CENTERS = randn(4, 3), randn(4, 1), randn(3, 3)
SWCE, SCE = "softmax_with_cross_entropy", "sigmoid_cross_entropy_with_logits"
TREE = {"X": X, "W": W, "Label": LABEL, "Bias": BIAS}
PATHS = {
    "PathTable": np.array([[0, 1], [3, -1], [0, 2], [-1, 2]]),
    "PathCode": np.array([[1, 0], [1, -1], [0, 1], [0, 1]]),
}
CENTERED = {"X": X, "Centers": CENTERS, "CenterUpdateRate": np.float32([0.5]), "cluster_num": 3}

CASES = [
    *(
        case
        for op in ("cross_entropy", "cross_entropy2")
        for case in (
            Case(op, X=ragged([3, 1], rows=P), Label=LABEL, expect=-np.log(PICKED), lod=[[3, 1]]),
            Case(
                op,
                X=P,
                Label=LABEL[:, 0],
                ignore_index=2,
                expect=(-np.log(PICKED) * (LABEL != 2))[:, 0],
            ),
            Case(op, X=P[:0], Label=LABEL[:0], expect=np.zeros((0, 1))),
            Case(op, X=P, Label=each(LABEL + 1, LABEL - 1), raises="there are 3 classes"),
        )
    ),
    Case("cross_entropy", X=P, Label=SOFT, soft_label=True, expect=-row_sums(SOFT * np.log(P))),
    Case("cross_entropy", X=np.eye(2), Label=np.array([0, 0]), expect=[0, 1e20], smooth=False),
    Case("cross_entropy", X=P, Label=SOFT, raises="set soft_label"),
    Case("cross_entropy", X=P, Label=LABEL[:2], raises=r"shape \[4, 1\]"),
    Case(SWCE, Logits=X, Label=LABEL, expect={"Softmax": P, "Loss": -np.log(PICKED)}),
    Case(
        SWCE, Logits=X, Label=LABEL, ignore_index=0, expect={"Loss": -np.log(PICKED) * (LABEL != 0)}
    ),
    Case(
        SWCE,
        Logits=X,
        Label=SOFT * 2,
        soft_label=True,
        expect={"Loss": -row_sums(2 * SOFT * np.log(P))},
    ),
    Case(
        SWCE,
        Logits=CUBE,
        Label=integers(3, 2, 1, 4),
        axis=1,
        expect=lambda x, label: {"Loss": -np.log(np.take_along_axis(softmax(x, 1), label, 1))},
    ),
    Case(SWCE, Logits=X[:0], Label=LABEL[:0], expect={"Loss": np.zeros((0, 1))}),
    Case(
        SWCE,
        Logits=np.array([[0, 1e3]]),
        Label=np.array([[0]]),
        expect={"Loss": [[64]]},
        smooth=False,
    ),
    Case(SWCE, Logits=X, Label=-LABEL, raises="Label holds -2"),
    Case(
        "one_hot_like",
        Label=LABEL,
        Like=X,
        ignore_index=0,
        expect=(np.arange(3) == LABEL) * (LABEL != 0),
    ),
    Case("nll_loss", X=P, Label=LABEL[:, 0], reduction="none", expect=-PICKED[:, 0]),
    Case(
        "nll_loss",
        X=P,
        Label=LABEL[:, 0],
        reduction="sum",
        ignore_index=2,
        expect=[-PICKED[1:3].sum()],
    ),
    Case(
        "nll_loss",
        X=P,
        Label=LABEL[:, 0],
        Weight=WEIGHTS,
        expect=[-np.average(PICKED, weights=WEIGHTS[LABEL])],
    ),
    Case(
        "nll_loss", X=randn(2, 3, 2, 2), Label=integers(3, 2, 2, 2), reduction=each("none", "mean")
    ),
    Case("nll_loss", X=P, Label=LABEL[:, 0], reduction="max", raises="reduction is 'max'"),
    Case("bpr_loss", X=X, Label=LABEL, expect=(row_sums(np.log1p(P / PICKED)) - np.log(2)) / 2),
    Case("bpr_loss", X=X, Label=LABEL + 1, raises="Label holds 3"),
    Case("label_smooth", X=P, epsilon=0.25, expect=P * 0.75 + 0.25 / 3),
    Case("label_smooth", X=P, PriorDist=SOFT[:1], epsilon=0.25, expect=P * 0.75 + SOFT[0] / 4),
    Case("label_smooth", X=P, PriorDist=SOFT, raises="each of 3 classes"),
    Case(
        "center_loss",
        **CENTERED,
        Label=LABEL,
        need_update=False,
        expect={"Loss": row_sums((X - CENTERS[LABEL[:, 0]]) ** 2) / 2, "CentersOut": CENTERS},
    ),
    Case(
        "center_loss",
        **CENTERED,
        Label=LABEL * 0,
        need_update=True,
        expect={"CentersOut": CENTERS + np.eye(3)[:, :1] * (X - CENTERS[0]).sum(0) / 10},
    ),
    Case("center_loss", **CENTERED, Label=-LABEL, need_update=True, raises="Label holds -2"),
    Case(SCE, X=X, Label=SOFT, expect=binary_entropy(sigmoid(X), SOFT)),
    Case(
        SCE,
        X=SCORES,
        Label=YES,
        ignore_index=0,
        normalize=True,
        expect=-np.log(sigmoid(SCORES)) * YES / 2,
    ),
    Case(SCE, X=X, Label=YES, raises=r"Label must have the shape \[4, 3\]"),
    Case("log_loss", Predicted=PICKED, Labels=YES, epsilon=1e-9, expect=binary_entropy),
    Case("bce_loss", X=P, Label=SOFT, expect=binary_entropy),
    Case("bce_loss", X=YES, Label=YES * 0, expect=YES * 100, smooth=False),
    Case("bce_loss", X=P + 1, Label=SOFT, raises="must hold probabilities"),
    Case(
        "teacher_student_sigmoid_loss",
        X=SCORES,
        Label=np.array([[-2], [-1], [0.25], [1.5]]),
        expect=binary_entropy(sigmoid(SCORES), np.c_[[0, 1, 0, 1]])
        + binary_entropy(sigmoid(SCORES), np.c_[[0, 0, 0.25, 0.5]]) * np.c_[[0, 0, 1, 1]],
    ),
    Case(
        "hinge_loss",
        Logits=SCORES,
        Labels=YES,
        expect=np.where(YES, 1 - SCORES, 1 + SCORES).clip(0),
    ),
    Case(
        "modified_huber_loss", X=np.c_[[-2, 0.5, -3, 0.5]], Y=YES, expect=[[8], [2.25], [0], [0.25]]
    ),
    Case("modified_huber_loss", X=SCORES, Y=YES * 2, raises="only 0 and 1"),
    Case("huber_loss", X=X, Y=P, delta=0.5, expect=huber(X - P, 0.5)),
    *(
        Case(
            "kldiv_loss",
            X=X,
            Target=SOFT,
            reduction=how,
            expect=[(SOFT * (np.log(SOFT) - X)).sum() / n],
        )
        for how, n in {"sum": 1, "batchmean": 4, "mean": 12}.items()
    ),
    Case("kldiv_loss", X=SCORES, Target=YES, reduction="none", expect=-SCORES * YES),
    Case("kldiv_loss", X=X, Target=SOFT, reduction="max", raises="reduction is 'max'"),
    Case(
        "rank_loss",
        Label=YES,
        Left=SCORES[:, 0],
        Right=BIAS,
        expect=binary_entropy(sigmoid(SCORES - BIAS), YES),
    ),
    Case("rank_loss", Label=YES, Left=X, Right=BIAS, raises="Left must hold one number"),
    Case(
        "margin_rank_loss",
        X1=SCORES,
        X2=BIAS,
        Label=YES * 2 - 1,
        margin=0.5,
        expect=lambda a, b, y: (0.5 - y * (a - b)).clip(0),
    ),
    Case("row_sums", X=CUBE, expect=CUBE.sum((1, 2))[:, None]),
    Case(
        "squared_l2_distance",
        X=CUBE,
        Y=each(randn(2, 3, 4), randn(1, 3, 4)),
        expect=lambda x, y: row_sums((x - y) ** 2),
    ),
    Case(
        "cos_sim",
        X=CUBE,
        Y=each(randn(2, 3, 4), randn(1, 3, 4)),
        expect=lambda x, y: row_sums(x * y) / (row_sums(x * x) * row_sums(y * y)) ** 0.5,
    ),
    Case("cos_sim", X=X * 0, Y=P, expect=YES * 0, smooth=False),
    Case("cos_sim", X=X, Y=P[:2], raises="1 row or 4"),
    Case("smooth_l1_loss", X=CUBE, Y=CUBE * 0, sigma=2, expect=row_sums(huber(CUBE, 0.25) * 4)),
    Case(
        "smooth_l1_loss",
        X=X,
        Y=P,
        InsideWeight=W,
        OutsideWeight=SOFT,
        expect=row_sums(huber((X - P) * W, 1) * SOFT),
    ),
    Case(
        "hierarchical_sigmoid",
        **TREE,
        num_classes=3,
        expect=by_paths(
            X, W, BIAS, [[(1, 1), (0, 0)], [(0, 1)], [(1, 0), (0, 0)], [(1, 1), (0, 0)]], 2
        ),
    ),
    Case(
        "hierarchical_sigmoid",
        **TREE,
        **PATHS,
        is_sparse=each(False, True),
        expect=by_paths(X, W, BIAS, [[(0, 1), (1, 0)], [(3, 1)], [(0, 0), (2, 1)], []], 2),
    ),
    Case(
        "hierarchical_sigmoid",
        X=X[:0],
        W=W,
        Label=LABEL[:0],
        num_classes=5,
        expect=np.zeros((0, 1)),
    ),
    Case("hierarchical_sigmoid", **TREE, num_classes=2, raises="Label holds 2"),
    Case("hierarchical_sigmoid", **TREE, num_classes=9, raises="8 inner nodes"),
    Case("hierarchical_sigmoid", X=X, W=W[:2], Label=LABEL, **PATHS, raises="PathTable holds 3"),
]
test_op = table_test(CASES)

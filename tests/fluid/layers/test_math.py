"""Each layer hands its arguments to the right places, in both modes."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers

X = np.array([[0.25, -0.5, 0.75], [-0.125, 0.625, 0.375]])
Y = np.array([[0.25, 2.0, 0.5], [1.5, 0.5, 3.0]])
ODD = np.array([1.0, np.inf])
LABEL, YES = np.array([[2], [0]]), np.array([[1.0], [0.0]])
P, LEFT, RIGHT = Y / Y.sum(1, keepdims=True), X[:, :1], Y[:, 1:2]
HOT, A, B = np.eye(3)[[2, 0]], X > 0, X > 0.3


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softplus(x):
    return np.log1p(np.exp(x))


def row(layer, *arguments, gives, **keywords):
    return pytest.param(layer, arguments, keywords, gives, id=layer.__name__)


def rows(x):
    return x.sum(1, keepdims=True)


ROWS = [
    row(layers.abs, X, gives=abs(X)),
    row(layers.acos, X, gives=np.arccos(X)),
    row(layers.asin, X, gives=np.arcsin(X)),
    row(layers.atan, X, gives=np.arctan(X)),
    row(layers.ceil, X, gives=np.ceil(X)),
    row(layers.cos, X, gives=np.cos(X)),
    row(layers.erf, YES, gives=YES * 0.8427008),
    row(layers.exp, X, gives=np.exp(X)),
    row(layers.floor, X, gives=np.floor(X)),
    row(layers.gelu, YES, True, gives=YES * 0.841192),
    row(layers.log, Y, gives=np.log(Y)),
    row(layers.log1p, X, gives=np.log1p(X)),
    row(layers.logsigmoid, X, gives=-softplus(-X)),
    row(layers.reciprocal, X, gives=1 / X),
    row(layers.relu, X, gives=X * A),
    row(layers.round, X, gives=X.round()),
    row(layers.rsqrt, Y, gives=Y**-0.5),
    row(layers.sigmoid, X, gives=sigmoid(X)),
    row(layers.sign, X, gives=np.sign(X)),
    row(layers.sin, X, gives=np.sin(X)),
    row(layers.softplus, X, gives=softplus(X)),
    row(layers.softsign, Y, gives=Y / (1 + Y)),
    row(layers.sqrt, Y, gives=Y**0.5),
    row(layers.square, X, gives=X * X),
    row(layers.tanh, X, gives=np.tanh(X)),
    row(layers.tanh_shrink, X, gives=X - np.tanh(X)),
    row(layers.pow, X, 3, gives=X**3),
    row(layers.pow, X, np.float32([2]), gives=X**2),
    row(layers.elu, -Y, 2, gives=2 * np.expm1(-Y)),
    row(layers.selu, X, 2, 0, gives=2 * X * A),
    row(layers.leaky_relu, -Y, 0.5, gives=-Y / 2),
    row(layers.relu6, X, 0.5, gives=X.clip(0, 0.5)),
    row(layers.brelu, Y, 1, 2, gives=Y.clip(1, 2)),
    row(layers.soft_relu, Y, 1, gives=softplus(Y.clip(0, 1))),
    row(layers.thresholded_relu, X, 0.3, gives=X * B),
    row(layers.hard_shrink, X, 0.3, gives=X * (abs(X) > 0.3)),
    row(layers.softshrink, Y, 1, gives=(Y - 1).clip(0)),
    row(layers.hard_sigmoid, X, 2, 0.25, gives=(2 * X + 0.25).clip(0, 1)),
    row(layers.hard_swish, Y, 3, 2, 1, gives=Y * (Y + 1).clip(0, 3) / 2),
    row(layers.swish, X, 2, gives=X * sigmoid(2 * X)),
    row(layers.mish, X, gives=X * np.tanh(softplus(X))),
    row(layers.stanh, X, 2, 3, gives=3 * np.tanh(2 * X)),
    row(layers.clip, X, 0, 0.5, "clipped", gives=X.clip(0, 0.5)),
    row(layers.clamp, X, max=0.5, gives=np.minimum(X, 0.5)),
    row(layers.clamp, X, np.float32([0]), gives=X * A),
    row(layers.clip_by_norm, Y, 1.0, gives=Y / np.linalg.norm(Y)),
    row(layers.scale, X, 2, -0.25, False, "relu", gives=(2 * X - 0.5).clip(0)),
    row(layers.elementwise_add, X, LEFT[:, 0], 0, "tanh", gives=np.tanh(X + LEFT)),
    row(layers.elementwise_sub, X, Y, gives=X - Y),
    row(layers.elementwise_mul, X, Y, gives=X * Y),
    row(layers.elementwise_div, X, Y, gives=X / Y),
    row(layers.elementwise_floordiv, LABEL + 5, LABEL + 2, gives=[[1], [2]]),
    row(layers.elementwise_mod, X, Y, gives=X % Y),
    row(layers.elementwise_pow, Y, X, gives=Y**X),
    row(layers.elementwise_max, X, Y, gives=np.maximum(X, Y)),
    row(layers.elementwise_min, X, Y, gives=np.minimum(X, Y)),
    row(layers.elementwise_equal, X, Y, gives=X == Y),
    row(layers.equal, X, Y, gives=X == Y),
    row(layers.not_equal, X, Y, gives=X != Y),
    row(layers.less_than, X, Y, gives=X < Y),
    row(layers.less_equal, X, Y, gives=X <= Y),
    row(layers.greater_than, X, Y, gives=X > Y),
    row(layers.greater_equal, X, Y, gives=X >= Y),
    row(layers.logical_and, A, B, gives=A & B),
    row(layers.logical_or, A, B, gives=A | B),
    row(layers.logical_xor, A, B, gives=A ^ B),
    row(layers.logical_not, A, gives=~A),
    row(layers.increment, LABEL[0], 3, False, gives=[5]),
    row(layers.addcmul, X, Y, P, 2.0, gives=X + 2 * Y * P),
    row(layers.sum, X, gives=X),
    row(layers.mean, X, gives=[X.mean()]),
    row(layers.reduce_sum, X, 1, True, gives=rows(X)),
    row(layers.reduce_mean, X, (0, 1), gives=[X.mean()]),
    row(layers.reduce_prod, X, [], gives=[X.prod()]),
    row(layers.reduce_max, X, gives=[X.max()]),
    row(layers.reduce_min, X, 0, gives=X.min(0)),
    row(layers.reduce_all, A, 0, gives=A.all(0)),
    row(layers.reduce_any, B, [0], gives=B.any(0)),
    row(layers.logsumexp, X, 1, True, gives=np.log(rows(np.exp(X)))),
    row(layers.cumsum, X, 0, gives=X.cumsum(0)),
    row(layers.dist, X, Y, 1, gives=[abs(X - Y).sum()]),
    row(layers.allclose, X, X + 0.1, atol=0.2, gives=[True]),
    row(layers.isfinite, ODD, gives=[False]),
    row(layers.has_inf, ODD, gives=[True]),
    row(layers.has_nan, ODD, gives=[False]),
    row(layers.matmul, X, Y, True, False, 2, gives=2 * X.T @ Y),
    row(layers.mul, X[None], Y.T, 2, gives=[X @ Y.T]),
    row(layers.bmm, X[None], Y.T[None], gives=[X @ Y.T]),
    row(layers.addmm, LEFT, X, Y.T, 2, 3, gives=3 * LEFT + 2 * X @ Y.T),
    row(layers.dot, X, Y, gives=rows(X * Y)),
    row(layers.cross, X, Y, gives=np.cross(X, Y)),
    row(layers.kron, X, Y, gives=np.kron(X, Y)),
    row(layers.trace, X, 1, gives=[np.trace(X, 1)]),
    row(layers.cross_entropy, P, LABEL, gives=-rows(HOT * np.log(P))),
    row(layers.cross_entropy, P, Y, True, gives=-rows(Y * np.log(P))),
    row(layers.softmax_with_cross_entropy, np.log(Y), LABEL, gives=-rows(HOT * np.log(P))),
    row(layers.sigmoid_cross_entropy_with_logits, X, HOT, 1, gives=softplus(X) * (1 - HOT)),
    row(layers.log_loss, P, HOT, 0.5, gives=-np.log(np.where(HOT, P, 1 - P) + 0.5)),
    row(layers.teacher_student_sigmoid_loss, LEFT, YES - 2, gives=softplus(LEFT) - LEFT * YES),
    row(layers.kldiv_loss, X, P, "none", gives=P * (np.log(P) - X)),
    row(layers.label_smooth, HOT, P[:1], 0.5, gives=(HOT + P[0]) / 2),
    row(layers.square_error_cost, X, Y, gives=(X - Y) ** 2),
    row(layers.mse_loss, X, Y, gives=[((X - Y) ** 2).mean()]),
    row(layers.huber_loss, LEFT, RIGHT, 0.5, gives=(RIGHT - LEFT - 0.25) / 2),
    row(layers.smooth_l1, X, X * 0, X * 0 + 0.5, Y, gives=rows(X * X * Y) / 8),
    row(layers.cos_sim, Y, -P, gives=[[-1], [-1]]),
    row(layers.bpr_loss, X[:, :2], LABEL * 0, gives=softplus(X[:, 1:2] - LEFT)),
    row(layers.rank_loss, YES * 0, LEFT, RIGHT, gives=softplus(LEFT - RIGHT)),
    row(layers.margin_rank_loss, YES * 2 - 1, LEFT, RIGHT, 0.5, gives=[[2.25], [0]]),
    row(layers.dice_loss, P, LABEL, 0.0, gives=[1 - rows(P * HOT).mean()]),
    row(layers.npair_loss, np.eye(2), np.eye(2), LABEL[:, 0], 1.0, gives=[0.5 + softplus(-1)]),
    row(layers.accuracy, X, LABEL, 2, gives=[0.5]),
]


def run(fetches, **feed):
    return fluid.Executor(fluid.CPUPlace()).run(feed=feed, fetch_list=fetches)


def start():
    fluid.Executor(fluid.CPUPlace()).run(fluid.default_startup_program())


def declared(**arrays):
    return [fluid.data(name, [None, *a.shape[1:]], a.dtype) for name, a in arrays.items()]


@pytest.mark.parametrize(("layer", "arguments", "keywords", "expected"), ROWS)
def test_a_layer_gives_its_formula(layer, arguments, keywords, expected):
    feed = {f"x{i}": a for i, a in enumerate(arguments) if isinstance(a, np.ndarray)}
    variables = dict(zip(feed, declared(**feed)))
    out = layer(*(variables.get(f"x{i}", a) for i, a in enumerate(arguments)), **keywords)
    with fluid.dygraph.guard():
        variables = {name: fluid.dygraph.to_variable(array) for name, array in feed.items()}
        eager = layer(*(variables.get(f"x{i}", a) for i, a in enumerate(arguments)), **keywords)
    for got in (run([out], **feed)[0], eager.numpy()):
        assert got.shape == np.shape(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-7)


def test_results_are_named_as_in_fluid():
    (x,) = declared(x=X)
    results = [
        layers.has_nan(x),
        layers.clamp(x, 0.0),
        layers.clip(x, 0, 1, name="whole"),
        layers.relu(x, name="stem"),
        layers.square_error_cost(x, x),
        layers.smooth_l1(x, x),
    ]
    assert [result.name for result in results] == [
        "isnan_0.tmp_0",
        "clamp_0.tmp_0",
        "whole",
        "stem.tmp_0",
        "square_error_cost_0.tmp_1",
        "smooth_l1_loss_0.tmp_1",
    ]


def test_results_go_to_the_variables_given():
    count, limit = (layers.fill_constant([1], "int64", n) for n in (1, 2))
    going = layers.less_than(count, limit)
    assert going.stop_gradient
    assert layers.increment(count) is count
    assert layers.less_than(count, limit, cond=going) is going
    assert layers.sums([count, limit], out=limit) is limit
    assert layers.addcmul(count, count, limit, 2, out=count) is count
    assert [result.item() for result in run([count, limit, going])] == [18, 4, False]


def test_sign_takes_an_array():
    assert run([layers.sign(np.float32([-2, 0, 3]))])[0].tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("error", "build"),
    [
        (TypeError, lambda x: layers.relu(X)),
        (TypeError, lambda x: layers.less_than(x, x, x)),
        (AssertionError, lambda x: layers.elementwise_add(x, None)),
        (AssertionError, lambda x: layers.matmul(x, layers.ones([2, 2], "float64"))),
        (AssertionError, lambda x: layers.clamp(x)),
        (AssertionError, lambda x: layers.mish(x, 0)),
        (ValueError, lambda x: layers.label_smooth(x, epsilon=2)),
        (ValueError, lambda x: layers.hsigmoid(x, x, 1)),
        (ValueError, lambda x: layers.hsigmoid(x, x, 4, is_custom=True)),
    ],
)
def test_a_mistake_raises_the_class_that_fluid_does(error, build):
    with pytest.raises(error):
        build(*declared(x=X))


def test_the_softmax_that_a_loss_returns_has_a_gradient():
    x, label = declared(x=X, label=LABEL)
    x.stop_gradient = False
    _, softmax = layers.softmax_with_cross_entropy(x, label, return_softmax=True)
    (d_x,) = run(fluid.gradients(layers.log(softmax), x), x=np.log(Y), label=LABEL)
    np.testing.assert_allclose(d_x, 1 - 3 * P)


def test_centers_move_towards_their_rows():
    zeros = fluid.ParamAttr(initializer=fluid.initializer.Constant(0))
    loss = layers.center_loss(*declared(x=X, label=LABEL), 3, 1.0, zeros)
    start()
    for gap in (X, X / 2, X / 4):
        np.testing.assert_allclose(run([loss], x=X, label=LABEL)[0], rows(gap * gap) / 2)


@pytest.mark.parametrize("custom", [False, True])
def test_a_hierarchical_sigmoid_learns(custom):
    feed = {
        "x": X,
        "label": LABEL,
        "table": np.array([[0, 1], [0, 2]]),
        "code": np.eye(2, dtype=int),
    }
    x, label, table, code = declared(**feed)
    tree = {"path_table": table, "path_code": code, "is_custom": True, "is_sparse": True}
    loss = layers.mean(layers.hsigmoid(x, label, 4, **tree if custom else {}))
    fluid.optimizer.SGD(2.0).minimize(loss)
    start()
    losses = [run([loss], **feed)[0] for _ in range(30)]
    assert losses[-1] < losses[0] / 5


def test_auc_follows_all_batches_and_the_last_two():
    scores = np.array([[0.75], [0.25]])
    overall, recent, _ = layers.auc(*declared(p=scores, label=LABEL), slide_steps=2)
    start()
    areas = [run([overall, recent], p=scores, label=label) for label in (LABEL, *[2 - LABEL] * 2)]
    np.testing.assert_allclose(np.squeeze(areas), [[1, 1], [0.5, 0.5], [1 / 3, 0]])


def test_metrics_give_their_counts():
    x, label = declared(x=X, label=LABEL)
    correct, total = (layers.create_tensor("int32") for _ in range(2))
    layers.accuracy(x, label, correct=correct, total=total)
    fetches = [correct, total, *layers.mean_iou(label * 0, label, 3)]
    results = [result.tolist() for result in run(fetches, x=X, label=LABEL)]
    assert results == [[1], [2], [0.25], [1, 0, 1], [1, 0, 0]]


def test_layers_with_state_run_in_imperative_mode():
    zeros = fluid.ParamAttr(initializer=fluid.initializer.Constant(0))
    with fluid.dygraph.guard():
        x, label = map(fluid.dygraph.to_variable, (X, LABEL))
        np.testing.assert_allclose(layers.hsigmoid(x, label, 4, zeros).numpy(), np.log(4))
        centered = layers.center_loss(x, label, 3, 0.5, zeros)
        np.testing.assert_allclose(centered.numpy(), rows(X * X) / 2)
        assert layers.auc(layers.abs(x[:, :1]), label)[0].numpy() == 1

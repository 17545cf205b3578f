"""The layers that make, move, pick and draw tensors, in both modes."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import contrib
from refluid.fluid import layers as L

X = np.array([[3, 1, 2], [4, 6, 5]], "float32")
IDS = np.array([[1], [0]])


def v(values, dtype=None):
    return L.assign(np.array(values, dtype))


def two():
    return v([2], "int32")


# Each row is a call on the variable that holds X, and its result or list of results.
CALLS = {
    "fill_constant": (lambda x: L.fill_constant([1, two()], "float32", x[0, 0]), [[3, 3]]),
    "fill_constant, all digits": (lambda x: L.fill_constant([1], "int64", 2**60 + 1) % 10, [7]),
    "batch_size_like": (lambda x: L.fill_constant_batch_size_like(x, [-1], "int32", 4), [4, 4]),
    "zeros, ones": (lambda x: (L.zeros([1], "bool"), L.ones([2], "int64")), ([0], [1, 1])),
    "zeros_like, ones_like": (lambda x: (L.zeros_like(x), L.ones_like(x)), (0 * X, X / X)),
    "full": (lambda x: (L.full([1], 2.5), L.full_like(x, 2, dtype="int32")), ([2.5], 0 * X + 2)),
    "assign": (lambda x: L.assign(x, L.create_tensor("float32")), X),
    "create_global_var": (lambda x: L.create_global_var([2], 1.5, "float32", True), [1.5, 1.5]),
    "cast": (lambda x: L.cast(x / 2, "int32"), X // 2),
    "range": (lambda x: (L.range(0, two(), 1, "int64"), L.arange(1, 2, 0.5)), ([0, 1], [1, 1.5])),
    "linspace": (lambda x: L.linspace(0, 1, 3, "float64"), [0, 0.5, 1]),
    "meshgrid": (lambda x: L.meshgrid([v([1, 2]), v([7])]), ([[1], [2]], [[7], [7]])),
    "eye": (lambda x: L.eye(2, batch_shape=[3]), [np.eye(2)] * 3),
    "diag": (lambda x: (L.diag(X[0]), L.diag_embed(x[0], 1)), (np.diag(X[0]), np.diag(X[0], 1))),
    "tril, triu": (lambda x: (L.tril(x), L.triu(x, 1)), (np.tril(X), np.triu(X, 1))),
    "shape, rank, size": (lambda x: (L.shape(x), L.rank(x), L.size(x)), ([2, 3], [2], [6])),
    "is_empty": (lambda x: (L.is_empty(x), L.is_empty(x[2:])), ([False], [True])),
    "reshape": (lambda x: L.reshape(x - 3, [-1, two()], act="relu"), [[0, 0], [0, 1], [3, 2]]),
    "reshape, actual_shape": (lambda x: L.reshape(x, [-1, 1], v([1, 6])), X.reshape(1, 6)),
    "squeeze": (lambda x: L.squeeze(L.unsqueeze(x, [two(), 0]), [0]), X[..., None]),
    "unsqueeze": (lambda x: (L.unsqueeze(x, 0), L.unsqueeze(x, two())), (X[None], X[..., None])),
    "flatten": (lambda x: L.flatten(x, 2), X.reshape(6, 1)),
    "transpose, t": (lambda x: (L.transpose(x, [1, 0]), L.t(x), L.t(x[0])), (X.T, X.T, X[0])),
    "expand": (lambda x: L.expand(x, [two(), 1]), [*X, *X]),
    "expand_as": (lambda x: L.expand_as(x[:1], x), X[[0, 0]]),
    "concat, stack": (lambda x: (L.concat([x, x]), L.stack([x, x])), ([*X, *X], [X, X])),
    "split": (lambda x: L.split(x, [two(), -1]), (X[:, :2], X[:, 2:])),
    "split, unstack": (lambda x: L.split(x, 2, 0) + L.unstack(x), (X[:1], X[1:], *X)),
    "flip, reverse": (lambda x: (L.flip(x, [0]), L.reverse(x, 1)), (X[::-1], X[:, ::-1])),
    "roll": (lambda x: (L.roll(x, 1), L.roll(x, 1, 0)), ([[5, 3, 1], [2, 4, 6]], X[::-1])),
    "slice": (lambda x: L.slice(x, [1], [1], two()), X[:, 1:2]),
    "strided_slice": (lambda x: L.strided_slice(x, [1], [0], [3], [two()]), X[:, ::2]),
    "crop": (lambda x: (L.crop(x, x[:1]), L.crop(x, [1, 1], v([1, 1]))), (X[:1], [[6]])),
    "crop_tensor": (lambda x: L.crop_tensor(x, [-1, two()], [1, 0]), X[1:, :2]),
    "pad": (lambda x: L.pad(x[0], [1, 0], 9), [9, 3, 1, 2]),
    "pad2d": (lambda x: L.pad2d(x[None, None, :1], [0, 0, 1, 0], "reflect"), [[[[1, 3, 1, 2]]]]),
    "pad_constant_like": (lambda x: L.pad_constant_like(x, x[:1]), X * [[1], [0]]),
    "gather": (lambda x: (L.gather(x, v(IDS)), L.gather_nd(x, v([[1, 2]]))), (X[::-1], [5])),
    "index_select": (lambda x: L.index_select(x, two(), 1), X[:, 2:]),
    "index_sample": (lambda x: L.index_sample(x, v(IDS)), [[1], [4]]),
    "multiplex": (lambda x: L.multiplex([x, -x], v(IDS)), X * [[-1], [1]]),
    "scatter": (lambda x: L.scatter(x, v([0]), x[1:]), X[[1, 1]]),
    "scatter_nd": (lambda x: L.scatter_nd(v([[1], [1], [0]]), x[0], [3]), [2, 4, 0]),
    "scatter_nd_add": (lambda x: L.scatter_nd_add(x, v(IDS), x), X + X[::-1]),
    "argmax, argmin": (lambda x: (L.argmax(x, 1), L.argmin(x)), ([0, 1], [0, 0, 0])),
    "argsort": (lambda x: L.argsort(x), (np.sort(X), [[1, 2, 0], [0, 2, 1]])),
    "topk": (lambda x: L.topk(x, two()), ([[3, 2], [6, 5]], [[0, 2], [1, 2]])),
    "where": (lambda x: L.where(x > 4), [[1, 1], [1, 2]]),
    "nonzero": (lambda x: L.nonzero(v([[[0, 7]]]), True), ([[0]], [[0]], [[1]])),
    "unique": (lambda x: L.unique(v([5, 2, 5])), ([5, 2], [0, 1, 0])),
    "unique_with_counts": (
        lambda x: L.unique_with_counts(v([5, 2, 5])),
        ([5, 2], [0, 1, 0], [2, 1]),
    ),
    "one_hot": (lambda x: L.one_hot(v(IDS), two()), [[0, 1], [1, 0]]),
    "fluid.one_hot": (lambda x: fluid.one_hot(v(IDS), 2), [[[0, 1]], [[1, 0]]]),
    "hash": (lambda x: L.hash(v([[0]], "int32"), 1000), [[[0x3AEFA6FD5CF2DEB4 % 1000]]]),
    "shard_index": (lambda x: L.shard_index(v(IDS), 2, 2, 1), [[0], [-1]]),
    "similarity_focus": (lambda x: L.similarity_focus(x[None, None], 1, [0])[0, 0], np.eye(2, 3)),
    "continuous_value_model": (lambda x: L.continuous_value_model(x, x, False), X[:, 2:]),
    "partial_concat": (lambda x: contrib.layers.partial_concat([x, x], 2), X[:, [2, 2]]),
    "partial_sum": (lambda x: contrib.layers.partial_sum([x, x], 0, 1), 2 * X[:, :1]),
    "shuffle_batch": (lambda x: L.argsort(contrib.layers.shuffle_batch(x), 0)[0], X),
    "random_crop": (lambda x: L.random_crop(x * 0, [2]), np.zeros((2, 2))),
    "dropout": (lambda x: L.dropout(x, 0.5, is_test=True), X / 2),
    "uniform_random": (lambda x: L.uniform_random([two()], min=4, max=4), [4, 4]),
    "gaussian_random": (lambda x: L.gaussian_random(L.shape(x), 1.0, 0.0), X / X),
    "uniform like": (lambda x: L.uniform_random_batch_size_like(x, [-1], min=1), [1, 1]),
    "gaussian like": (lambda x: L.gaussian_random_batch_size_like(x, [-1], std=0), [0, 0]),
    "randn": (lambda x: L.randn([2]) != L.randn([2]), [True, True]),
    "randint": (lambda x: (L.randint(1), L.randint(4, 5, [2])), ([0], [4, 4])),
    "randperm": (lambda x: L.argsort(L.randperm(4))[0], [0, 1, 2, 3]),
    "sampling_id": (lambda x: L.sampling_id(L.one_hot(v(IDS), 3)), [1, 0]),
}


def run(fetches, **feed):
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=fetches, return_numpy=False)


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


@pytest.mark.parametrize("name", CALLS)
def test_layer_in_both_modes(name):
    call, expected = CALLS[name]
    static = run(listed(call(fluid.data("x", X.shape))), x=X)
    with fluid.dygraph.guard():
        eager = [each.numpy() for each in listed(call(fluid.dygraph.to_variable(X)))]
    expected = expected if isinstance(expected, tuple) else [expected]
    for *results, want in zip(static, eager, expected, strict=True):
        for got in results:
            assert np.array(got).tolist() == np.array(want).tolist()


REFUSALS = [
    (AssertionError, "one -1", lambda x: L.reshape(x, [-1, -1])),
    (AssertionError, "no 2 equal parts", lambda x: L.split(x, 2)),
    (AssertionError, "must be positive", lambda x: L.expand(x, [1, 0])),
    (AssertionError, "mode is 'wrap'", lambda x: L.pad2d(x, mode="wrap")),
    (AssertionError, "needs custom_dist", lambda x: L.nce(x, x, 5, sampler="custom_dist")),
    (TypeError, "must be a Variable", lambda x: L.cast(X, "int32")),
    (TypeError, "must be a Variable", lambda x: L.concat([x, X])),
    (TypeError, "not a shape", lambda x: L.eye(-1)),
    (TypeError, "shape must be", lambda x: L.crop_tensor(x)),
    (ValueError, "each of the 2 axes", lambda x: L.transpose(x, [0, 2])),
    (ValueError, "from 0 to 2", lambda x: L.flatten(x, 3)),
    (ValueError, "pass num", lambda x: L.unstack(x)),
    (ValueError, "lists, tuples or Variables", lambda x: L.slice(x, [0], 0, 1)),
    (ValueError, "has 3 axes", lambda x: L.t(x[None])),
    (ValueError, "is a vector", lambda x: L.tril(x[0])),
    (ValueError, "less than high", lambda x: L.randint(0)),
    (ValueError, "sampler is 'zipf'", lambda x: L.nce(x, x, 5, sampler="zipf")),
]


@pytest.mark.parametrize(("error", "message", "call"), REFUSALS)
def test_bad_arguments_raise_what_fluid_raises(error, message, call):
    with pytest.raises(error, match=message):
        call(fluid.data("x", [-1, 3]))


def test_names_and_gradient_flags_are_fluids():
    x = fluid.data("x", [-1, 3])
    made = [L.transpose(x, [1, 0]), L.reshape(x, [-1]), L.zeros_like(x), L.topk(x, 1)[0], x[0]]
    assert [(each.name, each.stop_gradient) for each in made] == [
        ("transpose_0.tmp_0", False),
        ("reshape2_0.tmp_0", False),
        ("zeros_like_0.tmp_0", True),
        ("top_k_0.tmp_0", True),
        ("x_slice_0", False),
    ]


def test_sizes_from_tensors_leave_the_rank_known():
    x = fluid.data("x", [-1, 3])
    assert L.unsqueeze(x, v([0, 1])).shape == (-1,) * 4
    assert L.crop_tensor(x, [two(), -1], [0, 1]).shape == (-1, 2)


def test_roll_keeps_a_shape_that_only_the_run_knows():
    (rolled,) = run([L.roll(fluid.data("x", [-1, -1]), -1)], x=X)
    assert np.array(rolled).tolist() == [[1, 2, 4], [6, 5, 3]]


def test_a_parameter_keeps_every_digit_of_a_float64_array():
    array = np.array([1 / 3, 1e-300])
    initializer = fluid.initializer.NumpyArrayInitializer(array)
    parameter = L.create_parameter([2], "float64", "w", default_initializer=initializer)
    assert parameter.name == "w"
    assert np.array(run([parameter])[0]).tolist() == array.tolist()


def test_an_array_is_joined_and_sliced():
    array = L.array_write(v(X), v([0]))
    L.array_write(v(2 * X), v([1]), array)
    results = run([L.concat(array, 1), L.stack(array), array[-1], L.concat(array[:1])])
    for got, want in zip(results, [np.hstack([X, 2 * X]), [X, 2 * X], 2 * X, X]):
        np.testing.assert_array_equal(got, want)


def test_sparse_gradients_are_merged_and_read():
    looked_up = L.embedding(v([[3], [1], [3]]), [5, 1], is_sparse=True, param_attr="table")
    ((_, gradient),) = fluid.backward.append_backward(L.reduce_sum(looked_up))
    (rows,) = run([L.get_tensor_from_selected_rows(L.merge_selected_rows(gradient))])
    assert np.array(rows).tolist() == [[1], [2]]


def test_instances_are_filtered_by_tag():
    tags = fluid.create_lod_tensor(np.array([[1], [2], [3]]), [[1, 2]], fluid.CPUPlace())
    outputs = L.filter_by_instag(v(X), fluid.data("tags", [-1, 1], "int64", 1), v([3]), False)
    assert [np.array(each).tolist() for each in run(outputs, tags=tags)] == [[[4, 6, 5]], [[1]]]


def test_the_counts_of_cvm_come_back_as_its_gradient():
    x = fluid.data("x", [-1, 3], lod_level=1)
    x.stop_gradient = False
    gradients = fluid.gradients(L.continuous_value_model(x, v([[7, 8]], "float32")), x)
    (d_x,) = run(gradients, x=fluid.create_lod_tensor(X, [[2]], fluid.CPUPlace()))
    assert np.array(d_x).tolist() == [[7, 8, 1]] * 2


@pytest.mark.parametrize("random_seed", [0, 5])
def test_dropout_repeats_its_mask_only_under_a_seed(random_seed):
    fluid.default_main_program().random_seed = random_seed
    dropped = L.dropout(L.ones([200], "float32"), 0.5)
    assert np.array_equal(run([dropped])[0], run([dropped])[0]) == bool(random_seed)


def test_a_seeded_shuffle_moves_on_from_run_to_run_and_repeats_in_a_fresh_scope():
    shuffled = contrib.layers.shuffle_batch(v(np.arange(30)[:, None]), seed=3)
    first, second = run([shuffled]), run([shuffled])
    with fluid.scope_guard(fluid.Scope()):
        again = run([shuffled])
    assert np.array_equal(first[0], again[0])
    assert not np.array_equal(first[0], second[0])


@pytest.mark.parametrize("sampler", ["uniform", "log_uniform", "custom_dist"])
def test_nce_learns_each_inputs_class(sampler):
    ids = np.arange(6)[:, None]
    options = {"sampler": sampler, "custom_dist": [0.2] * 4 + [0.1, 0.1, 0], "is_sparse": True}
    cost = L.nce(L.eye(6), v(ids), 7, num_neg_samples=20, seed=1, **options)
    fluid.optimizer.SGD(5.0).minimize(L.reduce_sum(cost))
    fluid.default_startup_program().random_seed = 1
    run([])
    for _ in range(60):
        weight, bias = fluid.Executor().run(fetch_list=["nce_0.w_0", "nce_0.b_0"])
    assert (weight + bias)[:6].argmax(0).tolist() == list(range(6))


def test_nce_with_no_weights_costs_the_same_whatever_is_sampled():
    zeros = fluid.initializer.Constant(0)
    cost = L.nce(v(X), v(IDS), 4, param_attr=zeros, num_neg_samples=6)
    odds = 0.5 / (6 / 4)  # a sigmoid of zero, against how often a class is drawn
    expected = (np.log(1 + 1 / odds) + 6 * np.log(1 + odds)) / 7
    np.testing.assert_allclose(run([cost])[0], [[expected]] * 2, rtol=1e-5)


def test_randn_is_standard():
    fluid.default_main_program().random_seed = 1
    drawn = np.array(run([L.randn([40_000])])[0])
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [0, 1], atol=0.02)


@pytest.mark.parametrize("num_true", [1, 2])
def test_sampled_softmax_over_every_class_is_the_whole_softmax(num_true):
    samples = np.tile([2, 0, 1], (2, 1))
    loss = L.sampled_softmax_with_cross_entropy(
        v(X),
        v(samples[:, :num_true]),
        3 - num_true,
        num_true,
        use_customized_samples=True,
        customized_samples=v(samples),
        customized_probabilities=v(X / X),
    )
    expected = np.log(np.exp(X).sum(1)) - X[:, samples[0, :num_true]].mean(1)
    np.testing.assert_allclose(run([loss])[0], expected[:, None], rtol=1e-5)

"""Uses of layers that are rare, and that Fluid allowed."""

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.dygraph import jit, nn, to_variable
from refluid.fluid.layers.control_flow import select_input, select_output

CPU = fluid.CPUPlace()
X = np.arange(6, dtype="float32").reshape(3, 2) - 2


def run(feed, *fetches, **options):
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return executor.run(feed=feed, fetch_list=list(fetches), **options)


def test_an_imperative_variable_can_stand_for_any_number():
    with fluid.dygraph.guard():
        x, half, one = map(to_variable, (X, np.array([0.5]), np.array([1])))
        assert layers.leaky_relu(x, half).numpy()[0].tolist() == [-1, -0.5]
        assert layers.reduce_sum(x, one).numpy().tolist() == [-3, 1, 5]
        assert layers.transpose(x, [one, 0]).shape == [2, 3]
    with pytest.raises(TypeError, match="plain numbers"):
        layers.leaky_relu(fluid.data("x", [2]), fluid.data("alpha", [1]))


@pytest.mark.parametrize("index", [0, 2])
def test_a_value_and_its_gradient_pass_through_the_selected_output(index):
    x, mask = fluid.data("x", [3, 2]), fluid.data("mask", [1], "int32")
    x.stop_gradient = False
    outputs = select_output(x, [x.block.create_var() for _ in range(3)], mask)
    y = select_input(outputs, mask)
    feed = {"x": X, "mask": np.array([index], "int32")}
    value, gradient = run(feed, outputs[index], *fluid.gradients(y * y, x))
    assert (value.tolist(), gradient.tolist()) == (X.tolist(), (2 * X).tolist())
    assert not np.size(run(feed, outputs[1])[0])


def test_resizing_and_a_transposed_convolution_drop_the_lod():
    x = fluid.data("x", [None, 1, 1, 2], lod_level=1)
    made = layers.resize_nearest(x, scale=2), layers.conv2d_transpose(x, 1, filter_size=2)
    feed = {"x": fluid.create_lod_tensor(X.reshape(3, 1, 1, 2), [[1, 2]], CPU)}
    assert [array.shape for array in run(feed, *made)] == [(3, 1, 2, 4), (3, 1, 2, 3)]


def test_the_sequence_convolutions_as_classes_match_the_functions():
    x, one = fluid.data("x", [None, 2], lod_level=1), fluid.initializer.Constant(1)
    results = run(
        {"x": fluid.create_lod_tensor(X, [[1, 2]], CPU)},
        nn.RowConv("row", 1, one)(x),
        nn.SequenceConv("sequence", 1, param_attr=one, bias_attr=one, act="relu")(x),
        return_numpy=False,
    )
    assert np.array(results[0]).tolist() == [[-2, -1], [2, 4], [2, 3]]
    assert np.array(results[1]).tolist() == [[0], [7], [7]]


def test_an_array_may_grow_in_an_imperative_loop():
    def body(i, array):
        return i + 1, layers.array_write(i * 2, i, array)

    with fluid.dygraph.guard():
        start = [layers.zeros([1], "int64"), layers.create_array("int64")]
        _, array = layers.while_loop(lambda i, _: i < 3, body, start)
        assert list(map(int, jit.extract_vars([array, "text"]))) == [0, 2, 4]
        with pytest.raises(ValueError, match="1 results for 2"):
            layers.while_loop(lambda i, _: i < 3, lambda i, _: i, start)


def test_an_index_declared_as_float64_may_be_fed_integers():
    out = layers.gather(fluid.data("x", [3, 2]), layers.data("index", [1], dtype="float64"))
    assert run({"x": X, "index": np.array([2])}, out)[0].tolist() == [[2, 3]]


def test_what_cannot_be_meant_is_a_type_error():
    ids = layers.data("ids", [2, 2], dtype="int64")
    with pytest.raises(TypeError, match="parents"):
        layers.gather_tree(ids, layers.data("parents", [2, 2]))
    with pytest.raises(TypeError, match="initial states"):
        layers.rnn(layers.GRUCell(2), layers.data("x", [2, 2]), X)
    with pytest.raises(TypeError, match="dtype"):
        layers.LSTMCell(2, dtype="int32")
    with pytest.raises(TypeError, match="mask"):
        select_input([ids], 0)


def test_a_tensor_passes_through_dlpack():
    capsule = fluid.create_lod_tensor(X, [[3]], CPU)._to_dlpack()
    assert np.array(fluid.core.from_dlpack(capsule)).tolist() == X.tolist()


def test_an_array_that_was_taken_from_the_scope_sees_later_writes():
    array = layers.array_write(layers.assign(X), layers.zeros([1], "int64"))
    array.persistable = True
    held = fluid.global_scope().var(array.name).get_lod_tensor_array()
    run({})
    assert np.array(held[0]).tolist() == X.tolist()


def test_sparse_rows_without_a_height_are_as_high_as_they_need():
    rows = fluid.core.SelectedRows([1])
    rows.get_tensor().set(X[:1], CPU)
    assert np.array(rows).tolist() == [[0, 0], [-2, -1]]


def test_views_of_one_declaration_are_equal():
    x = fluid.data("x", [1])
    assert {x.desc} == set(x.block.desc.all_vars())


def test_fsp_matrix_and_rank_attention():
    maps, rows = fluid.data("maps", [None, 2, 1, 2]), fluid.data("rows", [None, 1])
    ranks, twice = fluid.data("ranks", [None, 3], "int32"), fluid.initializer.Constant(2.0)
    products = fluid.layers.fsp_matrix(maps, maps)
    mixed = fluid.contrib.layers.rank_attention(rows, ranks, [1, 1], twice, max_rank=1)
    feed = {"maps": np.float32([[[[1, 2]], [[3, 4]]]]), "rows": np.float32([[1], [5]])}
    feed["ranks"] = np.int32([[1, 1, 1], [1, -1, 0]])
    fluid.Executor().run(fluid.default_startup_program())
    found = fluid.Executor().run(feed=feed, fetch_list=[products, mixed])
    assert [each.tolist() for each in found] == [[[[2.5, 5.5], [5.5, 12.5]]], [[10], [0]]]

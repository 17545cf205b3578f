"""What Fluid accepted or did beyond its documentation. The values are Fluid 1.8.5's."""

import pickle

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.layers import layer_function_generator
from refluid.fluid.layers.device import get_places
from refluid.ops import Context, lookup
from refluid.ops.control import callbacks

ALSO_COVERS = ["get_places"]
SCORES, IDS = np.float32([[0.25, 0.75], [0.5, 0.125]]), np.int64([[1], [0]])


def run(*fetches, **feed):
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    results = executor.run(feed=feed, fetch_list=list(fetches), return_numpy=False)
    return [np.array(result) for result in results]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (layers.cross_entropy, [0.287682, 0.693147]),
        (lambda x, y: layers.cross_entropy(x, layers.reshape(y, [-1, 1])), [0.287682, 0.693147]),
        (layers.softmax_with_cross_entropy, [0.474077, 0.523123]),
        (layers.accuracy, [1]),
        (layers.gather, [0.5, 0.125, 0.25, 0.75]),
        (lambda x, y: layers.one_hot(y, 2), [0, 1, 1, 0]),
        (lambda x, y: layers.equal(y, layers.topk(x, 1)[1]), [1, 1]),
    ],
)
def test_integers_may_be_declared_as_floats(layer, expected):
    out = layer(layers.data("x", [2]), layers.data("y", [1]))
    np.testing.assert_allclose(run(out, x=SCORES, y=IDS)[0].ravel(), expected, 1e-5)


def test_a_label_may_be_declared_with_other_sizes():
    out = layers.cross_entropy(layers.data("x", [2]), layers.data("y", [5], dtype="int64"))
    assert run(out, x=SCORES, y=IDS)[0].shape == (2, 1)


def test_a_wrong_dtype_is_refused_once_it_is_certain():
    x = layers.data("x", [2])
    with pytest.raises(TypeError, match="class numbers"):
        layers.cross_entropy(x, fluid.data("checked", [None, 1]))
    out = layers.cross_entropy(x, layers.data("y", [1]))
    with pytest.raises(TypeError, match="class numbers"):
        run(out, x=SCORES, y=np.float32(IDS))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda x, two: layers.fill_constant([two], "int64", two), [2, 2]),
        (lambda x, two: layers.create_global_var([1], two, "float32", True), [2]),
        (lambda x, two: layers.scale(x, two, "1e-1"), [-5.9]),
        (lambda x, two: layers.leaky_relu(x, two / 4), [-1.5]),
        (lambda x, two: layers.pad(x, [0, 1], two), [-3, 2]),
        (lambda x, two: layers.increment(x, two, False), [-1]),
    ],
)
def test_an_array_of_one_element_stands_for_a_number(layer, expected):
    out = layer(layers.fill_constant([1], "float32", -3), np.array([2]))
    np.testing.assert_allclose(run(out)[0], expected, 1e-6)


@pytest.mark.parametrize("layer", [layers.pow, layers.clamp])
def test_a_variable_given_for_a_number_stops_training(layer):
    number = layers.create_parameter([1], "float32")
    layer(fluid.data("x", [2]), number)
    assert number.stop_gradient


def test_an_operand_of_equal_rank_lines_up_from_the_axis():
    x, column = layers.zeros([2, 2], "int64"), layers.assign(IDS)
    sums = run(*(layers.elementwise_add(x, column, axis) for axis in (1, 0, -1)))
    assert [each.tolist() for each in sums] == [[[1, 0], [1, 0]], *[[[1, 1], [0, 0]]] * 2]


def test_arange_keeps_the_dtype_of_its_variables():
    bounds = [layers.fill_constant([1], "int32", n) for n in (0, 3, 1)]
    assert run(layers.arange(*bounds))[0].dtype == np.int32


def test_a_loop_body_may_return_an_array():
    first = [layers.zeros([1], "int64"), layers.zeros([1], "float32")]
    _, last = layers.while_loop(lambda i, x: i < 1, lambda i, x: (i + 1, np.float32([7])), first)
    assert run(last)[0].tolist() == [7]


def test_accuracy_takes_scores_with_an_axis_of_one():
    out = layers.accuracy(layers.assign(SCORES[:, None]), layers.assign(IDS))
    assert run(out)[0].tolist() == [1]


def test_imperative_layers_leave_gradients_on():
    with fluid.dygraph.guard():
        x = fluid.dygraph.to_variable(SCORES)
        x.stop_gradient = False
        layers.reduce_sum(layers.label_smooth(x, epsilon=0.5) + layers.argsort(x)[0]).backward()
        assert x.gradient().tolist() == [[1.5, 1.5]] * 2


def test_an_imperative_condition_may_be_a_number():
    with fluid.dygraph.guard():
        assert layers.cond(layers.zeros([1], "int64"), lambda: "yes", lambda: "no") == "no"


def test_auc_counts_may_be_cleared_with_floats():
    auc, _, counts = layers.auc(fluid.data("x", [2, 2]), fluid.data("y", [2, 1], "int64"))
    run(auc, x=SCORES, y=1 - IDS)
    for count in counts:
        tensor = fluid.global_scope().find_var(count.name).get_tensor()
        tensor.set(np.zeros(count.shape, "float32"), fluid.CPUPlace())
    area, kept = fluid.Executor().run(feed={"x": SCORES, "y": IDS}, fetch_list=[auc, counts[2]])
    assert (area.tolist(), kept.dtype, kept.sum()) == ([1], np.int64, 1)


def test_the_auc_metric_forgives_rounding_past_one():
    metric = fluid.metrics.Auc("auc")
    metric.update(np.float32([[0, 1.0000001], [1, -1e-8]]), IDS)
    assert metric.eval() == 1


@pytest.mark.parametrize("kind", ["Auc", "Precision", "Recall"])
def test_metrics_leave_out_predictions_without_a_label(kind):
    metric, chances = getattr(fluid.metrics, kind)(kind), np.c_[[0.9, 0.1, 0.8]]
    metric.update(np.c_[1 - chances, chances] if kind == "Auc" else chances, IDS)
    assert metric.eval() == 1


def test_imperative_concat_of_one_variable_joins_its_rows():
    with fluid.dygraph.guard():
        assert layers.concat(fluid.dygraph.to_variable(SCORES)).shape == [4]


def test_imperative_fill_constant_keeps_the_dtype_of_out():
    with fluid.dygraph.guard():
        out = layers.fill_constant([2], "float32", 2.5, out=fluid.dygraph.to_variable(IDS))
        assert out.numpy().tolist() == [2, 2]


def test_a_sum_of_sparse_gradients_has_each_row_once():
    ids = fluid.data("ids", [1], "int64")
    a, b = (fluid.embedding(ids, [4, 1], is_sparse=True, param_attr="table") for _ in range(2))
    ((_, gradient),) = fluid.backward.append_backward(layers.mean(a + b))
    assert run(layers.get_tensor_from_selected_rows(gradient), ids=IDS[0])[0].tolist() == [[2]]


def test_py_func_calls_only_the_function_that_it_was_given(monkeypatch):
    def register(function):
        monkeypatch.setattr(callbacks, "FUNCTIONS", [])  # as in another process
        with fluid.program_guard(program := fluid.Program()):
            out = program.global_block().create_var(name="out", shape=[1])
            layers.py_func(function, layers.ones([1], "float32"), out)
        return program

    program = pickle.loads(pickle.dumps(register(lambda x: np.array(x) * 2)))
    register(lambda x: np.array(x) * 100)
    with pytest.raises(fluid.core.EnforceNotMet, match="process that built it"):
        fluid.Executor().run(program, fetch_list=["out"])
    register(lambda x: np.array(x) * 2)
    assert fluid.Executor().run(program, fetch_list=["out"])[0].tolist() == [2]


def test_py_func_passes_nothing_to_a_function_without_parameters():
    out = fluid.default_main_program().global_block().create_var(name="out", shape=[1])
    layers.py_func(lambda: np.float32([3]), layers.ones([1], "float32"), out)
    assert run(out)[0].tolist() == [3]


def test_get_places_lists_places():
    places = get_places(2, "CPU")
    assert places.type == fluid.core.VarDesc.VarType.PLACE_LIST
    operator = lookup("get_places")(places.block.ops[-1].all_attrs())
    assert [type(place) for place in operator.run(Context()).data] == [fluid.CPUPlace] * 2
    with pytest.raises(fluid.core.EnforceNotMet, match="device_type"):
        get_places(device_type="TPU")


def test_layers_are_generated_from_operators():
    scale = layer_function_generator.generate_layer_fn("scale")
    absolute = layer_function_generator.generate_activation_fn("abs")
    x = layers.assign(np.float32([-1, 2]))
    results = run(scale(x, scale=3.0, act="relu"), scale(x=x, bias=1.0), absolute(x))
    assert np.array(results).tolist() == [[0, 6], [0, 3], [1, 2]]

    @layer_function_generator.templatedoc("sum")
    def documented():
        """${comment} ${x_comment}"""

    assert documented.__doc__.strip() == "Add tensors of one shape."

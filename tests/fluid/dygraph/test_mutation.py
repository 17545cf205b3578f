"""Arrays that change: the user's own, parameters, and variables that are assigned into."""

import copy
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from refluid import fluid
from refluid.fluid import dygraph, layers
from refluid.fluid.core import EnforceNotMet
from refluid.fluid.dygraph import to_variable
from refluid.runtime import profiling

pytestmark = pytest.mark.usefixtures("imperative")
seeded = settings(max_examples=40, derandomize=True, deadline=None)


def leaf(values, dtype="float32"):
    variable = to_variable(np.array(values, dtype))
    variable.stop_gradient = False
    return variable


def randn(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


@pytest.mark.parametrize(
    "compute",
    [
        layers.assign,
        layers.flatten,
        lambda x: x[0],
        lambda x: x.astype("float32"),
        lambda x: x.detach(),
        lambda x: layers.split(x, 2, 0)[0],
        lambda x: layers.unstack(x)[0],
        lambda x: layers.concat([x]),
        lambda x: layers.sums([x]),
        lambda x: layers.expand(x, [1, 1]),
        lambda x: layers.transpose(x, [0, 1]),
        lambda x: layers.dropout(x, 0.0, dropout_implementation="upscale_in_train"),
        lambda x: x.numpy(),
        lambda x: np.asarray(x.value().get_tensor()),
        lambda x: dygraph.grad((y := leaf(np.ones((2, 2)))) + y.detach(), y, x)[0],
        copy.copy,
    ],
)
def test_a_result_does_not_follow_the_users_array(compute):
    array = np.ones((2, 2), "float32")
    result = compute(to_variable(array))
    array[:] = 7
    assert (np.asarray(result) == 1).all()


def test_the_tape_keeps_what_the_users_array_held():
    weight, state, total = leaf([1]), np.zeros(1, "float32"), 0
    variable = to_variable(state)
    for step in (1, 2, 2, 3):
        state[:] = step
        total = total + weight * variable
    assert pickle.loads(pickle.dumps(variable)).numpy() == [3]
    total.backward()
    assert weight.gradient() == [8]


def test_a_shared_array_is_shared_both_ways():
    array = np.float32([1, 2])
    variable = to_variable(array)
    before = layers.assign(variable)
    variable.set_value(np.float32([3, 4]))
    assert array.tolist() == [3, 4]
    layers.assign(variable * 2, variable)
    array[0] = 0
    assert (variable.numpy().tolist(), before.numpy().tolist()) == ([0, 8], [1, 2])
    layers.assign(np.float32([5]), variable)
    assert (array.tolist(), variable.numpy().tolist()) == ([0, 8], [5])


def test_handles_stay_current():
    x = leaf([1, 2])
    handle = x.value().get_tensor()
    (x * 2).backward()
    gradient = x._grad_ivar()
    (x * 3).backward()
    x.set_value(np.float32([5, 6]))
    handle.set_lod([[0, 2]])
    assert (np.array(handle).tolist(), gradient.numpy().tolist()) == ([5, 6], [3, 3])
    handle.set(np.float32([1, 2, 3]), fluid.CPUPlace())
    assert (x.shape, x.lod_level, handle.shape()) == ([3], 0, [3])


def step(layer, output):
    output.backward()
    fluid.optimizer.SGD(0.1, parameter_list=layer.parameters()).minimize(output)


def interrupted_step(layer, output):
    def interrupt(step, *_):
        if step.op.type == "sgd":
            raise KeyboardInterrupt

    profiling.observers.append(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            step(layer, output)
    finally:
        profiling.observers.remove(interrupt)


@pytest.mark.parametrize(
    "update",
    [
        step,
        interrupted_step,
        lambda layer, _: layer.set_dict({"weight": randn(128, 128)}),
        lambda layer, _: layer.weight.value().get_tensor().set(randn(128, 128)),
        lambda layer, _: layers.assign(randn(128, 128), layer.weight),
        lambda layer, _: layer.weight.__setitem__(0, 3.0),
    ],
)
def test_an_update_drops_packed_weights(update):
    layer, x = dygraph.Linear(128, 128, bias_attr=False), randn(64, 128)
    output, before = layer(to_variable(x)), layer.weight.numpy()
    layer.weight.tensor.cache["packed"] = before
    update(layer, output)
    assert (layer.weight.numpy() != before).any() and not layer.weight.tensor.cache
    np.testing.assert_allclose(layer(to_variable(x)), x @ layer.weight.numpy(), atol=1e-2)


def test_a_backward_pass_after_a_step_reads_the_new_weights():
    layer, x = dygraph.Linear(128, 128, bias_attr=False), leaf(randn(64, 128))
    earlier = layer(x)
    for _ in range(2):
        step(layer, layer(x))
        earlier.backward(retain_graph=True)
        np.testing.assert_allclose(x.gradient()[0], layer.weight.numpy().sum(1), atol=1e-2)


def test_stop_gradient_outlasts_an_assignment():
    x, stopped, plain = leaf([1]), layers.zeros([1], "float32"), to_variable(np.float32([0]))
    for target, expected in ((stopped, 3), (plain, 6)):
        layers.assign(x * 3, target)
        (target * x).backward()
        assert x.gradient() == [expected]


@pytest.mark.parametrize("read", [lambda h, t: h[:, t], lambda h, t: layers.reduce_sum(h, 1)])
def test_many_readers_take_linear_memory(read):
    x = leaf(np.ones((8, 100, 64)))
    h = x * 2
    total = sum(read(h, t) for t in range(100))
    tracemalloc.start()
    try:
        total.backward()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 15 * x.numpy().nbytes and len(np.unique(x.gradient())) == 1


@seeded
@given(st.lists(basic_indices((3, 4), allow_newaxis=True), min_size=1, max_size=8), st.booleans())
def test_the_gradients_of_slices_add_up(indices, create_graph):
    x, expected = leaf(randn(3, 4)), np.ones((3, 4))
    h = x * 1
    outputs = [h]
    for weight, index in enumerate(indices):
        expected[index] += weight
        outputs.append(h[index] * weight)
    np.testing.assert_array_equal(dygraph.grad(outputs, x, create_graph=create_graph)[0], expected)


@seeded
@given(
    basic_indices((3, 4), allow_newaxis=True)
    | st.sampled_from([[0, 2, 0], ([1, 1], [2, 2]), randn(3, 4) > 0]),
    st.booleans(),
)
def test_item_assignment_and_its_gradient(index, broadcast):
    start, weights = randn(3, 4).astype("float64"), np.arange(12.0).reshape(3, 4)
    shape = () if broadcast else start[index].shape
    update = np.arange(np.prod(shape), dtype="float64").reshape(shape) + 0.5

    def loss(start, update):
        result = start.copy()
        result[index] = update
        return (result * weights).sum()

    def differences(function, at):
        steps = np.eye(at.size).reshape(at.size, *at.shape)
        return [function(at + each) - function(at) for each in steps]

    x, value = leaf(start, "float64"), leaf(update, "float64")
    y = layers.assign(x)
    y[index] = value
    total = layers.reduce_sum(y * to_variable(weights))
    total.backward()
    np.testing.assert_allclose(total, [loss(start, update)])
    for variable, expected in (
        (x, differences(lambda a: loss(a, update), start)),
        (value, differences(lambda a: loss(start, a), update)),
    ):
        found = np.zeros(len(expected)) if variable.gradient() is None else variable.gradient()
        np.testing.assert_allclose(np.ravel(found), expected, atol=1e-9)


def test_filling_a_buffer_in_a_loop():
    x, buffer = leaf([1, 2]), layers.zeros([2, 3], "float32")
    for t in range(3):
        buffer[:, to_variable(np.int64([t]))] = x * t
    buffer[buffer > 3] = -1
    buffer.backward()
    assert buffer.numpy().tolist() == [[0, 1, 2], [0, 2, -1]] and x.gradient().tolist() == [3, 1]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16"])
def test_item_assignment_keeps_the_dtype(dtype):
    x = to_variable(np.zeros(3, dtype))
    x[0], x[1:2] = 1, to_variable(np.float32([1]))
    assert x.numpy().dtype == dtype and x.numpy().tolist() == [1, 1, 0]


def test_item_assignment_to_a_parameter():
    weight = dygraph.Layer().create_parameter([2], is_bias=True)
    weight[1] = 3
    (weight * weight).backward()
    assert weight.persistable and weight.gradient().tolist() == [0, 6]
    with pytest.raises(EnforceNotMet, match="detach"):
        weight[0] = leaf([1])
    with pytest.raises(IndexError, match="out of bounds"):
        weight[2] = 0
    with pytest.raises(ValueError, match="broadcast"):
        weight[:] = [1, 2, 3]
    assert weight.numpy().tolist() == [0, 3]


def fail_in_a_guard(x):
    with dygraph.guard(), dygraph.no_grad():
        layers.matmul(x, x)


@pytest.mark.parametrize(
    "fail",
    [
        fail_in_a_guard,
        lambda x: dygraph.Linear(5, 1)(x),
        lambda x: layers.gather(x, to_variable(np.int64([9]))),
        lambda x: x[7],
        lambda x: x.__setitem__(7, 0),
        lambda x: dygraph.grad(x * 2, leaf([1])),
        lambda x: dygraph.declarative(lambda x: layers.matmul(x, x))(x),
        lambda x: dygraph.TracedLayer.trace(dygraph.Linear(5, 1), x),
        lambda x: dygraph.load_dygraph("no such model"),
        lambda x: dygraph.Layer().missing,
    ],
)
def test_a_caught_error_frees_the_callers_frame(fail):
    def caller():
        local = np.zeros(1)
        try:
            fail(leaf(np.ones((2, 3))))
        except (EnforceNotMet, RuntimeError, AttributeError):
            return weakref.ref(local)

    gc.disable()
    try:
        assert caller()() is None
    finally:
        gc.enable()


def test_a_sum_of_slices_that_is_passed_on_is_not_added_to():
    x = leaf([1, 1])
    first = x[0]
    y = layers.assign(x)
    (first + y[1]).backward()
    assert (x.gradient().tolist(), y.gradient().tolist()) == ([1, 1], [0, 1])


def test_a_trace_does_not_return_the_users_array():
    class Flatten(dygraph.Layer):
        def forward(self, x):
            return layers.reshape(x, [-1])

    array = np.ones((1, 2), "float32")
    _, traced = dygraph.TracedLayer.trace(Flatten(), to_variable(array))
    [output] = traced([to_variable(array)])
    array[:] = 7
    assert output.tolist() == [1, 1]


@pytest.mark.parametrize("persistable", [False, True])
def test_writing_into_a_cleared_gradient_leaves_the_next_clearing_at_zero(persistable):
    with fluid.dygraph.guard():
        weight = fluid.dygraph.Linear(2, 3).weight
        (weight * weight).backward()
        weight._grad_ivar().persistable = persistable
        weight.clear_gradient()
        weight._grad_ivar()[0] = 5.0
        assert weight.gradient().tolist() == [[5] * 3, [0] * 3]
        weight.clear_gradient()
        assert not weight.gradient().any()

import copy
import gc
import inspect
import pickle
import weakref

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import dygraph, layers
from refluid.fluid.core import EnforceNotMet
from refluid.fluid.dygraph import to_variable

pytestmark = pytest.mark.usefixtures("imperative")


def leaf(*values):
    variable = to_variable(np.float32(values))
    variable.stop_gradient = False
    return variable


def test_sharing_and_copying():
    array = np.float32([1, 2])
    shared, copied = to_variable(array), to_variable(array, zero_copy=False)
    detached = shared.detach()
    array[0] = shared.numpy()[1] = 9
    assert [np.array(x).tolist() for x in (shared, copied, detached)] == [[9, 2], [1, 2], [1, 2]]
    with pytest.raises(TypeError, match="not a list"):
        to_variable([1])


def test_conversions():
    x = to_variable(np.int64([[2], [-1]]), name="x")
    assert (len(x), [int(row) for row in x], float(x[0]), "abc"[x[0]]) == (2, [2, -1], 2.0, "c")
    assert x[0] and not x[1]
    assert str(x).startswith("name x, dtype: VarType.INT64 shape: [2, 1]\n[[ 2]")
    with pytest.raises(AssertionError, match="reduce it"):
        bool(x)
    z = to_variable(np.complex64([1 + 2j]), name="z")
    assert (z.numpy(), z.dtype, z.shape, z.name["imag"]) == ([1 + 2j], "complex64", [1], "z.imag")


def test_setting_a_value():
    x = leaf(1, 2)
    x.set_value(np.float32([3, 4]))
    assert np.array(x.value().get_tensor()).tolist() == [3, 4]
    x.value().get_tensor().set(np.float32([5, 6, 7]), fluid.CPUPlace())
    x.value().get_tensor().set_lod([[0, 1, 3]])
    assert layers.sequence_pool(x, "sum").numpy().tolist() == [5, 13]
    with pytest.raises(AssertionError, match=r"float64\[3\]"):
        x.set_value(np.zeros(3))


def test_backward_replaces_gradients():
    x = leaf(1, 2)
    assert x.gradient() is None
    middle = x * x
    loss = middle * 3
    loss.backward(dygraph.BackwardStrategy())
    loss.backward()  # finds nothing left to do
    assert (x.gradient().tolist(), middle.gradient().tolist()) == ([6, 12], [3, 3])
    (x * 5).backward()
    assert x._grad_ivar().numpy().tolist() == [5, 5]
    x.clear_gradient()
    assert x.gradient().tolist() == [0, 0]
    with pytest.raises(EnforceNotMet, match="retain_graph"):
        (middle + 1).backward()


def test_a_variable_that_is_overwritten_leaves_its_graph():
    x = leaf(1)
    y = x * 2
    layers.assign(np.float32([4]), y)
    (y * x).backward()
    assert x.gradient() == [4]


def test_a_parameter_shares_its_array_with_nothing():
    weight, source = dygraph.Layer().create_parameter([2]), leaf(1, 2)
    layers.assign(source, weight)
    view = layers.reshape(weight, [1, 2])
    loss = layers.reduce_sum(weight)
    loss.backward()
    fluid.optimizer.SGD(1.0, parameter_list=[weight]).minimize(loss)
    assert [x.numpy().ravel().tolist() for x in (weight, source, view)] == [[0, 1], [1, 2], [1, 2]]


def test_no_grad():
    x = leaf(1)
    with pytest.raises(KeyError), dygraph.no_grad():
        assert (x * 2).stop_gradient
        raise KeyError
    assert dygraph.no_grad(lambda: x * 2)().stop_gradient and not (x * 2).stop_gradient


def test_grad():
    x, unused = leaf(2), leaf(1)
    [first] = dygraph.grad(x * x * x, x, leaf(10), create_graph=True)
    second, nothing = dygraph.grad([first], [x, unused], allow_unused=True)
    assert (float(first), float(second), nothing, x.gradient()) == (120, 120, None, None)
    middle = x * 3
    assert float(dygraph.grad(middle * x, x, no_grad_vars=middle)[0]) == 6
    with pytest.raises(EnforceNotMet, match="allow_unused"):
        dygraph.grad(x * 2, unused)


@pytest.mark.parametrize("how", ["backward", "forgetting"])
def test_a_graph_is_freed_without_the_collector(how):
    gc.disable()
    try:
        x = leaf(1, 2)
        middle = layers.tanh(x)
        buffer, loss = weakref.ref(middle.tensor.data), layers.mean(middle * middle)
        del middle
        assert buffer() is not None
        if how == "backward":
            loss.backward()
        else:
            del loss
        assert buffer() is None
    finally:
        gc.enable()


def test_a_weight_that_is_used_often_sums_its_gradients():
    weight, total = leaf(2), leaf(0)
    for step in range(11):
        total = total + weight * weight * step
    [first] = dygraph.grad([total, weight], weight, create_graph=True)
    first.backward()
    assert (float(first), weight.gradient()) == (221, [110])


def test_a_long_graph_needs_no_recursion():
    x = y = leaf(1)
    for _ in range(5000):
        y = y + 1
    y.backward(retain_graph=True)
    del y
    assert x.gradient() == [1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_layer_is_independent(duplicate):
    layer = dygraph.Linear(2, 1)
    twin = duplicate(layer)
    np.testing.assert_array_equal(twin.weight, layer.weight)
    twin(leaf(1, 2)).backward()
    assert twin.weight.gradient().tolist() == [[1], [2]] and layer.weight.gradient() is None
    assert duplicate(leaf(3) * 2).numpy() == [6]


def test_enabling_and_disabling():
    with dygraph.base.using(fluid.framework.BlockTracer()):
        fluid.enable_dygraph()
        assert dygraph.enabled()
        fluid.disable_dygraph()
        assert not dygraph.enabled()


@pytest.mark.parametrize("decorator", [dygraph.no_grad, dygraph.declarative])
def test_a_decorated_function_keeps_its_parameters(decorator):
    assert inspect.getfullargspec(decorator(lambda x, k=2: x * k)).args == ["x", "k"]


def test_backward_needs_a_value():
    with pytest.raises(EnforceNotMet, match="no value yet"):
        layers.create_tensor("float32").backward()


def test_backward_does_not_ignore_a_gradient():
    with pytest.raises(TypeError, match="takes no gradient"):
        (leaf(1) * 2).backward(leaf(3))
    ((x := leaf(1)) * 2).backward(np.ones(1))
    assert x.gradient() == 2


def test_a_declarative_function_takes_arrays_by_keyword():
    add = dygraph.declarative(lambda x, y=None: x + y)
    assert add(np.float32([1]), y=np.float32([2])).numpy() == [3]

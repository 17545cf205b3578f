import numpy as np
import pytest
from differences import check_gradients, variable

from refluid import fluid
from refluid.fluid import layers
from refluid.ops import REGISTRY, Op, apply


def run(*fetches, **feed):
    return [value.tolist() for value in fluid.Executor().run(feed=feed, fetch_list=list(fetches))]


def test_a_program_shows_grad_operators_and_variables():
    loss = layers.mean(layers.fc(fluid.data("x", [None, 2]), 1, act="relu"))
    pairs = fluid.backward.append_backward(loss)
    ops = fluid.default_main_program().global_block().ops
    assert [op.type for op in ops[5:]] == [
        "mean_grad",
        "relu_grad",
        "elementwise_add_grad",
        "mul_grad",
    ]
    assert [(p.name, g.name, g.shape) for p, g in pairs] == [
        ("fc_0.w_0", "fc_0.w_0@GRAD", (2, 1)),
        ("fc_0.b_0", "fc_0.b_0@GRAD", (1,)),
    ]


def test_derivatives_of_any_order():
    x = variable("x", [1, 1])
    y, derivatives = layers.mul(x * x, layers.mul(x, x)), []
    for _ in range(4):
        (y,) = fluid.gradients(y, x)
        derivatives.append(y)
    assert np.ravel(run(*derivatives, x=[[2]])).tolist() == [32, 48, 48, 24]


def test_a_variable_that_is_written_many_times():
    x = variable("x", [2, 3])
    y = layers.assign(x)
    for _ in range(3):
        apply("elementwise_mul", X=y, Y=y, out=y)
        apply("tanh", X=y, out=y)
        layers.reshape(y, [3, 2], inplace=True)
    check_gradients(y, [{"x": np.random.default_rng(0).random((2, 3)) + 0.5}])


def test_stop_gradient_is_read_when_the_pass_is_built():
    x = variable("x", [1])
    frozen = x * 2
    y, frozen.stop_gradient = frozen * x, True
    (stopped,) = fluid.gradients(y, x)
    frozen.stop_gradient = False
    (free,), (barred,) = fluid.gradients(y, x), fluid.gradients(y, x, no_grad_set={frozen.name})
    assert run(stopped, free, barred, x=[3]) == [[6], [12], [6]]


def test_an_unrelated_input_has_no_gradient():
    x, other = variable("x", [1]), variable("other", [1])
    assert fluid.gradients(x * 2, [other]) == [None]


def test_a_fetched_gradient_has_its_variable_s_lod():
    x = variable("x", [None, 1], lod_level=1)
    feed = {"x": fluid.create_lod_tensor(np.ones((3, 1)), [[1, 2]], fluid.CPUPlace())}
    fetches = fluid.gradients(layers.mean(x) + layers.mean(x * x), x)
    (found,) = fluid.Executor().run(None, feed, fetches, return_numpy=False)
    assert found.lod() == [[0, 1, 3]]


def test_callbacks_see_each_operator_and_can_add_their_own():
    x, seen = variable("x", [1]), []

    def double(block, context):
        seen.append(block.ops[-1].type)
        if "x@GRAD" in context:
            block.append_op("scale", {"X": "x@GRAD"}, {"Out": "x@GRAD"}, {"scale": 2.0})

    fluid.backward.append_backward(x * 3, callbacks=[double])
    assert (seen, run("x@GRAD", x=[1])) == (["fill_constant", "scale_grad"], [[6]])


def test_a_missing_derivative_is_an_error_that_names_the_operator(monkeypatch):
    monkeypatch.setitem(REGISTRY, "cube", None)

    class cube(Op):
        def infer(self, x):
            return x

        def run(self, x):
            return x**3

        def backward(self, x, d_out):
            return 3 * x**2 * d_out

    x = variable("x", [1])
    (derivative,) = fluid.gradients(apply("cube", X=x), x)
    assert run(derivative, x=[2]) == [[12]]
    with pytest.raises(NotImplementedError, match="cube has no second derivative"):
        fluid.gradients(derivative, x)
    REGISTRY.pop("cube_backward")

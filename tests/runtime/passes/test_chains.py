import numpy as np

from refluid import fluid
from refluid.fluid import layers
from refluid.ops import Context
from refluid.runtime.plan import Plan
from refluid.values import dense


def run(*fetches):
    """The optimized plan's operators, once it has been compared with the plain one."""
    fluid.Executor().run(fluid.default_startup_program())
    feed = {"x": dense(np.random.default_rng(0).standard_normal((2, 3, 40, 40), np.float32))}
    program, names = fluid.default_main_program().ir, [v.name for v in fetches]
    plans = [Plan(program, ["x"], names, optimize) for optimize in (True, False)]
    for fast, plain in zip(*(plan.run(feed, Context(fluid.global_scope())) for plan in plans)):
        np.testing.assert_allclose(fast.data, plain.data, atol=1e-5)
    return [node.op.type for node in plans[0].graph.nodes]


def features():
    bias = fluid.ParamAttr(initializer=fluid.initializer.Normal())
    return layers.conv2d(fluid.data("x", [None, 3, 40, 40]), 4, 1, bias_attr=bias)


def rescaled(x):
    return layers.create_parameter([1], "float32") * x + layers.create_parameter([1], "float32")


def test_bias_scalars_and_hard_swish_become_one_step():
    assert run(rescaled(layers.hard_swish(rescaled(features())))) == ["conv2d", "channel_chain"]


def test_another_hard_swish_is_left_alone():
    assert "channel_chain" not in run(layers.hard_swish(features(), offset=1.0))


def test_a_fetched_value_ends_the_chain():
    inner = rescaled(features())
    assert run(inner, layers.hard_swish(inner)) == ["conv2d", "channel_chain", "hard_swish"]


def test_gradients_are_unchanged():
    loss = layers.mean(rescaled(layers.hard_swish(rescaled(features()))))
    assert run(*[gradient for _, gradient in fluid.backward.append_backward(loss)])

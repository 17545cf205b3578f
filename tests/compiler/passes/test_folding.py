import numpy as np
import pytest

from refluid import fluid
from refluid.compiler.fusion.evaluation import leaves
from refluid.fluid import layers
from refluid.ops import Context
from refluid.runtime.plan import Plan
from refluid.values import dense

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.standard_normal((2, 4, 4, 4), np.float32)


def network(layout="NCHW", norm_layout=None, is_test=True, **settings):
    features = layers.conv2d(
        fluid.data("x", [None, 4, 4, 4]), 4, 3, padding=1, data_format=layout, **settings
    )
    return features, layers.batch_norm(features, "relu", is_test, data_layout=norm_layout or layout)


def plan(fetches, optimize=True):
    return Plan(fluid.default_main_program().ir, ["x"], [v.name for v in fetches], optimize)


def is_folded(*fetches):
    return "batch_norm" not in [node.op.type for node in leaves(plan(fetches).graph.nodes)]


@pytest.mark.parametrize(
    "settings",
    [{}, {"bias_attr": False}, {"layout": "NHWC"}, {"groups": 4, "use_cudnn": False}],
    ids=str,
)
def test_folded_filter_follows_every_parameter(settings):
    _, y = network(**settings)
    assert is_folded(y)
    fluid.Executor().run(fluid.default_startup_program())
    scope, plans = fluid.global_scope(), (plan([y]), plan([y], optimize=False))
    for parameter in fluid.default_main_program().all_parameters() * 2:
        value = RANDOM.uniform(0.5, 2, parameter.shape).astype("float32")
        scope.find_var(parameter.name).get_tensor().set(value, fluid.CPUPlace())
        folded, plain = (each.run({"x": dense(IMAGES)}, Context(scope))[0].data for each in plans)
        np.testing.assert_allclose(folded, plain, atol=1e-4)


def test_not_folded_while_it_trains():
    assert not is_folded(network(is_test=False)[1])


def test_not_folded_across_layouts():
    assert not is_folded(network(norm_layout="NHWC")[1])


def test_not_folded_if_the_convolution_is_fetched():
    assert not is_folded(*network())

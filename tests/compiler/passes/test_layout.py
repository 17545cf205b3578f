"""Channels last gives what channels first does."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid import fluid
from refluid.fluid import layers
from refluid.ops import Context
from refluid.runtime.plan import Plan
from refluid.values import dense

ALSO_COVERS = ["to_channels_first"]

WIDTH = 16
IMAGES = np.random.default_rng(0).standard_normal((2, WIDTH, WIDTH, WIDTH), np.float32)


def vector(size=WIDTH):
    return layers.create_parameter([size], "float32")


def squeeze_and_excite(x):
    gates = layers.conv2d(layers.pool2d(x, pool_type="avg", global_pooling=True), WIDTH, 1)
    return layers.elementwise_mul(x, layers.hard_sigmoid(gates), axis=0)


# Every size is the same, so a wrong axis gives wrong values and no error.
STEPS = {
    "3x3": lambda x: layers.conv2d(x, WIDTH, 3, padding=1, act="relu"),
    "1x1": lambda x: layers.batch_norm(layers.conv2d(x, WIDTH, 1), "swish", is_test=True),
    "dilated": lambda x: layers.conv2d(x, WIDTH, 3, padding=2, dilation=2, bias_attr=False),
    "depthwise": lambda x: layers.conv2d(x, WIDTH, 5, padding=2, groups=WIDTH, use_cudnn=False),
    "grouped": lambda x: layers.conv2d(x, WIDTH, 3, padding=1, groups=4),
    "NHWC": lambda x: layers.conv2d(x, WIDTH, 3, padding=1, data_format="NHWC"),
    "residual": lambda x: layers.relu(x + layers.conv2d(x, WIDTH, 1)),
    "sum": lambda x: layers.sums([x, layers.conv2d(x, WIDTH, 1)]),
    "excite": squeeze_and_excite,
    "norm": lambda x: layers.batch_norm(x, is_test=True),
    "affine": lambda x: layers.affine_channel(x, vector(), vector()),
    "scalar": lambda x: layers.elementwise_add(x, vector(1)) * 0.5,
    "scalar first": lambda x: layers.elementwise_mul(vector(1), x),
    "by column": lambda x: layers.elementwise_add(x, vector()),
    "by line": lambda x: layers.elementwise_add(x, vector(), axis=2),
    "pool": lambda x: layers.pool2d(x, [3, 1], "max", pool_padding=[1, 0]),
    "resize": lambda x: layers.resize_nearest(layers.pool2d(x, 2, "avg", 2), scale=2.0),
    "concat": lambda x: layers.conv2d(layers.concat([x, layers.tanh(x)], 1), WIDTH, 1),
    "softmax": lambda x: layers.softmax(x, axis=1),
    "centre": lambda x: x - layers.reduce_sum(x, 3, keep_dim=True) / WIDTH,
    "prelu": lambda x: layers.prelu(x, "channel"),
    "dropout": lambda x: layers.dropout(x, 0.3, is_test=True),
}


def started(steps):
    values = [layers.conv2d(fluid.data("x", [None, *IMAGES.shape[1:]]), WIDTH, 1)]
    for name in steps:
        values.append(STEPS[name](values[-1]))
    fluid.Executor().run(fluid.default_startup_program())
    return values


def plan(fetches, optimize=True):
    return Plan(fluid.default_main_program().ir, ["x"], [v.name for v in fetches], optimize)


def run(plan, images=IMAGES):
    return plan.run({"x": dense(images)}, Context(fluid.global_scope()))


@settings(max_examples=40)
@given(st.lists(st.sampled_from([*STEPS]), min_size=2, max_size=6), st.booleans())
def test_any_network_gives_the_same(forced, steps, fetches_inside):
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        fetches = started(steps)[-2 if fetches_inside else -1 :]
        for got, want in zip(run(plan(fetches)), run(plan(fetches, False))):
            np.testing.assert_allclose(got.data, want.data, atol=1e-4 * abs(want.data).max())


@pytest.mark.reaches("product_with_epilogue", "pooling_across_channels")
def test_the_layout_is_kept_between_layers(forced):
    made = plan(started(["3x3", "pool", "residual", "depthwise", "excite", "concat"])[-1:])
    run(made)
    assert [node.op.type for node in made.graph.nodes].count("to_channels_first") == 1


def test_a_filter_is_packed_once(monkeypatch):
    from refluid.backends.cpu.gemm import matmul

    made = plan(started(["1x1"])[-1:])
    run(made)
    monkeypatch.delattr(matmul, "pack")
    assert run(made, IMAGES[:1])[0].spec.shape == (1, *IMAGES.shape[1:])


def test_a_filter_that_trains_is_left_alone():
    loss = layers.mean(started(["3x3"])[-1])
    fluid.optimizer.SGD(0.1).minimize(loss)
    assert "to_channels_first" not in [node.op.type for node in plan([loss]).graph.nodes]

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import clip, layers, regularizer

SLOPES = {"a": np.float32([3, -4]), "b": np.float32([0, 12])}


def model(**attrs):
    """Two parameters of twos, whose gradients are SLOPES."""
    start = fluid.initializer.Constant(2)
    params = [
        layers.create_parameter(
            [2], "float32", attr=fluid.ParamAttr(name, start, **attrs.get(name, {}))
        )
        for name in SLOPES
    ]
    return params, sum(layers.reduce_sum(p * layers.assign(SLOPES[p.name])) for p in params)


def static_step(params, loss, **options):
    fluid.optimizer.SGD(1.0, **options).minimize(loss)
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return 2 - np.array(executor.run(fetch_list=params))


@pytest.mark.parametrize(
    ("options", "step"),
    [
        ({"grad_clip": clip.GradientClipByValue(3.5)}, [[3, -3.5], [0, 3.5]]),
        ({"grad_clip": clip.GradientClipByValue(2, min=1)}, [[2, 1], [1, 2]]),
        ({"grad_clip": clip.GradientClipByNorm(6)}, [[3, -4], [0, 6]]),
        ({"grad_clip": clip.GradientClipByGlobalNorm(6.5)}, [[1.5, -2], [0, 6]]),
        ({"grad_clip": clip.GradientClipByGlobalNorm(14)}, [[3, -4], [0, 12]]),
        (
            {"grad_clip": clip.GradientClipByGlobalNorm(1, need_clip=lambda p: p.name == "a")},
            [[0.6, -0.8], [0, 12]],
        ),
        ({"regularization": regularizer.L1Decay(0.5)}, [[3.5, -3.5], [0.5, 12.5]]),
        (
            {"regularization": regularizer.L2Decay(0.5), "grad_clip": clip.GradientClipByValue(1)},
            [[2, 0], [1, 2]],
        ),
    ],
)
def test_the_step_in_both_modes(options, step):
    np.testing.assert_allclose(static_step(*model(), **options), step, atol=1e-6)
    with fluid.dygraph.guard():
        params, loss = model()
        loss.backward()
        fluid.optimizer.SGD(1.0, parameter_list=params, **options).minimize(loss)
        np.testing.assert_allclose([2 - param.numpy() for param in params], step, atol=1e-6)
        np.testing.assert_array_equal(params[0].gradient(), SLOPES["a"])


def test_a_parameters_own_regularizer_comes_first():
    built = model(a={"regularizer": regularizer.L1Decay(1)})
    assert static_step(*built, regularization=regularizer.L2Decay(1)).tolist() == [[4, -3], [2, 14]]


def test_set_gradient_clip_reaches_only_the_parameters_that_it_names():
    built = model()
    clip.set_gradient_clip(clip.GradientClipByValue(1), ["b"])
    assert static_step(*built).tolist() == [[3, -4], [0, 1]]
    with pytest.warns(UserWarning, match="earlier minimize"):
        clip.set_gradient_clip(clip.GradientClipByValue(1))


def test_clips_of_one_group_share_a_norm():
    built = model()
    for name in SLOPES:
        clip.set_gradient_clip(clip.GradientClipByGlobalNorm(6.5), [name])
    assert static_step(*built).tolist() == [[1.5, -2], [0, 6]]
    built[0][0].gradient_clip_attr = clip.GradientClipByGlobalNorm(1)
    with pytest.raises(ValueError, match="two values of clip_norm"):
        clip.append_gradient_clip_ops([(param, param) for param in built[0]])


def test_an_error_clip_bounds_what_flows_back():
    params, loss = model()
    loss._set_error_clip(clip.ErrorClipByValue(2))
    np.testing.assert_array_equal(static_step(params, loss * -10), [[-6, 8], [0, -24]])


@pytest.mark.parametrize(
    ("dim", "axes"), [(None, (0, 1, 2)), (0, (1, 2)), (1, (0, 2)), (-1, (0, 1))]
)
def test_weight_norm_trains_a_length_and_a_direction(dim, axes):
    start = np.random.default_rng(0).standard_normal((2, 3, 4), "float32")
    attr = fluid.WeightNormParamAttr(dim, "w", fluid.initializer.NumpyArrayInitializer(start))
    w = layers.create_parameter(start.shape, "float32", attr=attr)
    fluid.optimizer.SGD(0.25).minimize(layers.reduce_sum(w * w))
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    before, g, v = executor.run(fetch_list=[w, "w_g", "w_v"])
    np.testing.assert_allclose([before, v], [start, start], atol=1e-5)
    np.testing.assert_allclose(g, np.sqrt((start**2).sum(axes, keepdims=True)) / 2, rtol=1e-5)

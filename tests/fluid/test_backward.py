import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import backward, clip, layers, optimizer


def parameter(name, value=1.0, **options):
    attr = fluid.ParamAttr(name, fluid.initializer.Constant(value), **options)
    return layers.create_parameter([1], "float32", attr=attr)


def fetch(*targets):
    fluid.Executor().run(fluid.default_startup_program())
    return [each.item() for each in fluid.Executor().run(fetch_list=targets)]


@pytest.mark.parametrize(
    ("differentiate", "expected"),
    [
        (lambda loss, w: optimizer.SGD(0.1).minimize(loss), 1),
        (lambda loss, w: backward.append_backward(loss, callbacks=[clip.error_clip_callback]), 1),
        (lambda loss, w: backward.append_backward(loss), 6),
        (fluid.gradients, 6),
    ],
)
def test_an_error_clip_needs_its_callback(differentiate, expected):
    w = parameter("w")
    hidden = w * 2
    hidden._set_error_clip(clip.ErrorClipByValue(0.5))
    differentiate(hidden * 3, w)
    assert fetch("w@GRAD") == [expected]


def test_calc_gradient_gives_one_gradient_without_a_list():
    v, w = parameter("v", 2), parameter("w", 3)
    assert fetch(backward.calc_gradient(v * w, v).name) == [3]
    assert fetch(*backward.calc_gradient(v * w, [v, w])) == [3, 2]


def test_a_frozen_parameter_gets_no_gradient_and_the_others_are_labelled():
    loss = parameter("w") * parameter("frozen", trainable=False)
    [(_, gradient)] = optimizer.SGD(0.1).backward(loss, parameter_list=["w", "frozen"])
    assert not loss.block.has_var("frozen@GRAD")
    assert gradient.op.attr("op_role_var") == ["w", "w@GRAD"]


def test_gradients_in_imperative_mode():
    with fluid.dygraph.guard():
        x, unused, stopped = (fluid.dygraph.to_variable(np.array([3.0])) for _ in range(3))
        x.stop_gradient = unused.stop_gradient = False
        y = x * x * x * stopped
        first, *others = fluid.gradients(y, [x, stopped, unused])
        assert (first.numpy(), others) == (81, [None, None])
        assert fluid.gradients(first, x, stopped)[0].numpy() == 162
        with pytest.raises(AssertionError, match=r"loss\.backward"):
            backward.append_backward(y)


def test_every_operator_of_a_training_program_infers_its_shapes_again():
    hidden = layers.fc(fluid.data("x", [None, 2]), 4, param_attr="w", bias_attr="b", act="relu")
    costs = layers.cross_entropy(
        layers.softmax(hidden + hidden), fluid.data("y", [None, 1], "int64")
    )
    optimizer.SGD(0.1).minimize(layers.mean(costs))
    layers.cond(
        layers.mean(costs) > 0,
        lambda: layers.ones([1], "int64"),
        lambda: layers.zeros([1], "int64"),
    )
    block = hidden.block
    block.var("w").desc.set_shape([2, 3])
    block.var("b").desc.set_shape([3])
    for op in block.ops:
        op.desc.check_attrs()
        op.desc.infer_shape(block.desc)
    shapes = [block.var(name + "@GRAD").shape for name in ("w", "b", hidden.name)]
    assert shapes == [(2, 3), (3,), (-1, 3)]


ONE = np.array([0.5], "float32")


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: optimizer.SGD(ONE), 0),
        (lambda: optimizer.SGD(1.0, grad_clip=clip.GradientClipByValue(ONE)), 0.5),
        (lambda: optimizer.SGD(1.0, grad_clip=clip.GradientClipByNorm(ONE)), 0.5),
        (lambda: optimizer.SGD(1.0, grad_clip=clip.GradientClipByGlobalNorm(ONE)), 0.5),
        (lambda: optimizer.SGD(1.0, grad_clip=clip.GradientClipByGlobalNorm(np.inf)), -1),
        (lambda: optimizer.SGD(1.0, regularization=fluid.regularizer.L2Decay(ONE)), -1.5),
        (lambda: optimizer.Momentum(1.0, ONE, use_nesterov=True), -2),
    ],
)
def test_settings_may_be_arrays_of_one_element_or_infinite(make, expected):
    make().minimize(parameter("w", ONE * 2) * 2)
    assert fetch("w") == pytest.approx([expected])


def test_a_parameter_without_a_gradient_still_has_its_accumulators():
    method, idle = optimizer.Momentum(1.0, 0.5), parameter("idle")
    method.apply_gradients([*method.backward(parameter("w") * 2), (idle, None)])
    assert fetch("w", idle, method._get_accumulator(method._velocity_acc_str, idle)) == [-1, 1, 0]


def test_callbacks_follow_each_gradient_operator():
    seen = []

    def note(block, context):
        seen.append((block.ops[-1].type, context["w@GRAD"]))

    backward.append_backward(layers.mean(layers.square(parameter("w"))), callbacks=[note])
    assert seen[1:] == [("mean_grad", "w"), ("square_grad", "w")]


def test_the_gradient_of_a_sequence_can_be_fetched_as_an_array():
    x = fluid.data("x", [None, 1], lod_level=1)
    x.stop_gradient = False
    feed = {"x": fluid.create_lod_tensor(np.ones((3, 1), "float32"), [[1, 2]], fluid.CPUPlace())}
    (gradient,) = fluid.Executor().run(None, feed, fluid.gradients(layers.reduce_sum(x * 2), x))
    assert gradient.tolist() == [[2]] * 3


def test_one_name_is_no_parameter_list():
    with pytest.raises(TypeError, match="takes a list"):
        optimizer.SGD(0.1).minimize(parameter("weight") * 2, parameter_list="weight")


def test_weight_decay_joins_the_program_of_the_gradient():
    pairs = backward.append_backward(parameter("w", regularizer=fluid.regularizer.L2Decay(3)) * 2)
    with fluid.program_guard(fluid.Program()):
        [(_, decayed)] = optimizer.append_regularization_ops(pairs)
    assert fetch(decayed) == [5]

import tracemalloc

import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import dygraph, layers, optimizer

START = np.float32([[1, -2], [3, 0.5]])
METHODS = {
    "SGD": ({}, []),
    "Momentum": ({"momentum": 0.5}, ["velocity"]),
    "LarsMomentum": ({"momentum": 0.5}, ["velocity"]),
    "Adagrad": ({}, ["moment"]),
    "DecayedAdagrad": ({}, ["moment"]),
    "Adadelta": ({}, ["_avg_squared_grad", "_avg_squared_update"]),
    "RMSProp": ({"centered": True}, ["momentum", "mean_square", "mean_grad"]),
    "Ftrl": ({}, ["squared", "linear"]),
    "Dpsgd": ({"sigma": 0.0}, []),
    "Adam": ({}, ["moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc"]),
    "Lamb": ({}, ["moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc"]),
    "Adamax": ({}, ["moment", "inf_norm", "beta1_pow_acc"]),
}


def weight(name="w", **options):
    start = fluid.initializer.NumpyArrayInitializer(START)
    return layers.create_parameter([2, 2], "float32", attr=fluid.ParamAttr(name, start, **options))


def loss_of(w):
    """Its gradient is w."""
    return layers.reduce_sum(w * w) / 2


def trained(steps, *fetches):
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return [executor.run(fetch_list=fetches) for _ in range(steps)][-1]


def take_steps(method, w, steps):
    for _ in range(steps):
        loss = loss_of(w)
        loss.backward()
        method.minimize(loss)
        method.clear_gradients()
    return w.numpy()


@pytest.mark.parametrize("name", METHODS)
def test_both_modes_descend_alike_with_fluids_accumulators(name):
    kind, (options, accumulators) = getattr(optimizer, name), METHODS[name]
    assert kind is getattr(optimizer, f"{name}Optimizer")
    method = kind(0.1, **options)
    ops, pairs = method.minimize(loss_of(weight()))
    assert ops[0].type == method.type
    assert [(param.name, grad.name) for param, grad in pairs] == [("w", "w@GRAD")]
    assert method.get_opti_var_name_list() == [f"w_{each}_0" for each in accumulators]
    (static,) = trained(3, "w")
    assert (abs(static) < abs(START)).all()
    with dygraph.guard():
        w = weight()
        imperative = take_steps(kind(0.1, **options, parameter_list=[w]), w, 3)
    np.testing.assert_allclose(imperative, static, rtol=1e-5)


def test_a_parameter_may_have_its_own_rate_or_be_frozen():
    params = (
        weight("slow", learning_rate=0.5),
        weight("frozen", trainable=False),
        weight("unlisted"),
    )
    optimizer.SGD(0.2).minimize(sum(map(loss_of, params)), parameter_list=params[:2])
    np.testing.assert_allclose(trained(1, *params), [0.9 * START, START, START])


def test_a_clone_for_testing_does_not_train():
    loss = loss_of(weight(regularizer=fluid.regularizer.L2Decay(0.1)))
    forward = [op.type for op in loss.block.ops]
    clip = fluid.clip.GradientClipByGlobalNorm(1)
    optimizer.Adamax(layers.piecewise_decay([2], [1, 2]), grad_clip=clip).minimize(loss)
    optimizer.ExponentialMovingAverage().update()
    assert [op.type for op in loss.block.program.clone(True).global_block().ops] == forward


def test_a_subclass_may_bring_its_own_operators():
    class SignDescent(optimizer.Optimizer):
        def _append_optimize_op(self, block, param_and_grad):
            param, grad = param_and_grad
            layers.assign(param - layers.sign(grad) * self._create_param_lr(param_and_grad), param)

    SignDescent(0.25).minimize(loss_of(weight()))
    np.testing.assert_allclose(trained(1, "w")[0], START - np.sign(START) / 4)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "Adam"])
def test_a_sparse_step_takes_no_memory_for_the_whole_table(name):
    rows = layers.embedding(fluid.data("ids", [None, 1], "int64"), [100_000, 8], is_sparse=True)
    options = {"lazy_mode": True} if name == "Adam" else {}
    clip = fluid.clip.GradientClipByGlobalNorm(0.1)
    getattr(optimizer, name)(0.1, grad_clip=clip, **options).minimize(layers.mean(rows))
    executor, feed = fluid.Executor(), {"ids": np.array([[5], [9], [5]])}
    executor.run(fluid.default_startup_program())
    (before,) = executor.run(feed=feed, fetch_list=["embedding_0.w_0"])
    executor.run(feed=feed)
    tracemalloc.start()
    executor.run(feed=feed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < before.nbytes / 10
    after = np.array(fluid.global_scope().find_var("embedding_0.w_0").get_tensor())
    assert np.flatnonzero((after != before).any(1)).tolist() == [5, 9]


@pytest.mark.parametrize("steps_before_loading", [0, 1])
def test_training_goes_on_from_a_state_dict(steps_before_loading):
    def build():
        w = weight()
        return optimizer.Adam(dygraph.ExponentialDecay(0.1, 1, 0.5), parameter_list=[w]), w

    with dygraph.guard():
        method, w = build()
        halfway, state = take_steps(method, w, 2), method.state_dict()
        state = {k: v if k == "LR_Scheduler" else v.numpy() for k, v in state.items()}
        end = take_steps(method, w, 2)
    with dygraph.guard():
        method, w = build()
        take_steps(method, w, steps_before_loading)
        w.set_value(halfway)
        method.set_dict(state)
        assert method.state_dict().keys() == state.keys()
        np.testing.assert_array_equal(take_steps(method, w, 2), end)
        with pytest.raises(AssertionError, match=r"w_moment2_0.*float32\[1\]"):
            method.set_dict(state | {"w_moment2_0": np.float32([1])})


def test_a_constant_rate_can_be_read_and_set():
    with dygraph.guard():
        w = weight()
        method = optimizer.SGD(0.1, parameter_list=iter([w, w]))
        assert method.current_step_lr() == 0.1
        take_steps(method, w, 1)
        method.set_lr(0.5)
        assert method.current_step_lr() == 0.5
        np.testing.assert_allclose(take_steps(method, w, 1), START * 0.9 * 0.5)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="learning rate"):
        optimizer.SGD("0.1")
    with pytest.raises(TypeError, match="grad_clip"):
        optimizer.SGD(0.1, grad_clip=5)
    with pytest.raises(AssertionError, match=r"layers\.mean"):
        optimizer.SGD(0.1).minimize(weight())
    with pytest.raises(AssertionError, match=r"dygraph\.guard"):
        optimizer.SGD(0.1).state_dict()
    with dygraph.guard(), pytest.raises(AttributeError, match="parameter_list"):
        optimizer.SGD(0.1)
    with pytest.warns(UserWarning, match="ignores l2"):
        optimizer.Ftrl(0.1, l1=0.1, l2=0.2)


def test_a_branch_chooses_the_optimizer():
    loss, step = loss_of(weight()), layers.autoincreased_step_counter()

    def descend(rate, loss):
        optimizer.SGD(rate).minimize(loss)

    layers.cond(step < 2, lambda: descend(0.5, loss), lambda: descend(0.25, loss))
    np.testing.assert_allclose(trained(2, "w")[0], START * 0.5 * 0.75)

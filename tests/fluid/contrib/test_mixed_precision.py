import numpy as np
import pytest

from refluid import fluid
from refluid.fluid import layers
from refluid.fluid.contrib import AutoMixedPrecisionLists, decorate
from refluid.fluid.incubate.fleet.base import role_maker
from refluid.fluid.incubate.fleet.collective import DistributedStrategy, fleet

X = np.random.default_rng(0).standard_normal((4, 3)).astype("float32")
IDS = np.array([[1], [3], [1], [0]])
OVERFLOWING = X * np.inf


def weights():
    names = ["table", "fc_0.w_0", "fc_0.b_0"]
    return np.concatenate([np.ravel(fluid.global_scope().find_var(n).get_tensor()) for n in names])


def model():
    fluid.default_startup_program().random_seed = 1
    ids = fluid.data("ids", [None, 1], "int64")
    rows = layers.embedding(ids, [5, 3], is_sparse=True, param_attr="table")
    return layers.mean(layers.square(layers.fc(rows * fluid.data("x", [None, 3]), 2) - 1))


def step(x, fetches=(), ids=IDS):
    return fluid.Executor().run(feed={"x": x, "ids": ids}, fetch_list=fetches)


def trained(make_optimizer):
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
    ):
        loss = model()
        make_optimizer().minimize(loss)
        fluid.Executor().run(fluid.default_startup_program())
        for shift in range(3):
            step(X, ids=(IDS + shift) % 5)
        return weights()


def clipped_and_decayed():
    clip, decay = fluid.clip.GradientClipByGlobalNorm(0.1), fluid.regularizer.L2Decay(0.1)
    return fluid.optimizer.Momentum(0.1, 0.9, regularization=decay, grad_clip=clip)


def lazy():
    return fluid.optimizer.Adam(0.1, lazy_mode=True)


def decoupled():
    kind = fluid.contrib.extend_with_decoupled_weight_decay(fluid.optimizer.SGD)
    return kind(weight_decay=0.1, learning_rate=0.1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("make", [clipped_and_decayed, lazy, decoupled])
def test_scaling_leaves_the_training_as_it_was(make, dynamic):
    options = {"incr_every_n_steps": 1, "use_dynamic_loss_scaling": dynamic}
    np.testing.assert_allclose(trained(lambda: decorate(make(), **options)), trained(make), 1e-5)


def test_an_overflow_zeroes_the_step_and_in_time_lowers_the_scale():
    loss = model()
    optimizer = decorate(fluid.optimizer.SGD(0.1), None, 8.0, 2, 1, 2.0, 0.25)
    optimizer.apply_gradients(optimizer.backward(loss))
    fluid.Executor().run(fluid.default_startup_program())
    plain, scaled = step(X, [loss, optimizer.get_scaled_loss()])
    assert scaled == 8 * plain
    scales = [step(X, [optimizer.get_loss_scaling()]) for _ in range(2)]
    before = weights()
    scales += [step(OVERFLOWING, [optimizer.get_loss_scaling()]) for _ in range(2)]
    assert np.ravel(scales).tolist() == [8, 16, 16, 4]
    np.testing.assert_array_equal(weights(), before)
    test = fluid.default_main_program().clone(for_test=True)
    assert "next_loss_scale" not in [op.type for op in test.global_block().ops]


def test_fleet_scales_the_loss_when_asked():
    def distributed():
        fleet.init(role_maker.UserDefinedCollectiveRoleMaker(0, ["127.0.0.1:0"]))
        strategy = DistributedStrategy()
        strategy.use_amp, strategy.amp_loss_scaling = True, 64.0
        return fleet.distributed_optimizer(clipped_and_decayed(), strategy)

    np.testing.assert_allclose(trained(distributed), trained(clipped_and_decayed), 1e-5)
    assert fleet._origin_program.global_block().has_var("loss_scaling_0")


def test_an_operator_is_in_one_list():
    lists = AutoMixedPrecisionLists({"exp"}, {"mul", "relu"})
    assert lists.white_list == {"conv2d", "matmul", "exp"}
    assert {"mul", "relu"} <= lists.black_list - lists.gray_list and "exp" not in lists.black_list
    with pytest.raises(ValueError, match="exp"):
        AutoMixedPrecisionLists({"exp"}, {"exp"})

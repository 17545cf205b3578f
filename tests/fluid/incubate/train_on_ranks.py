"""Trains small models on however many ranks there are, and saves each rank's weights."""

import os
import sys

import numpy as np
from paddle import fluid
from paddle.fluid import dygraph, layers
from paddle.fluid.incubate.fleet.base.role_maker import PaddleCloudRoleMaker
from paddle.fluid.incubate.fleet.collective import DistributedStrategy, TrainStatus, fleet

RANK = int(os.environ.get("PADDLE_TRAINER_ID", 0))
COUNT = int(os.environ.get("PADDLE_TRAINERS_NUM", 1))
STEPS = 4


def batch(step):
    """This rank's share of twelve examples."""
    random = np.random.default_rng(step)
    whole = {"ids": random.integers(0, 20, (12, 3)), "y": random.random((12, 1), np.float32)}
    return {name: np.split(array, COUNT)[RANK] for name, array in whole.items()}


def attr(seed):
    """Each rank draws other weights, so all depends on their getting rank 0's."""
    return fluid.ParamAttr(initializer=fluid.initializer.Normal(seed=seed + 10 * RANK))


def static_loss():
    ids, y = fluid.data("ids", [None, 3], "int64"), fluid.data("y", [None, 1])
    x = fluid.embedding(ids, [20, 4], is_sparse=True, param_attr=attr(1))
    x = layers.fc(layers.fc(x, 5, act="tanh", param_attr=attr(2)), 1, param_attr=attr(3))
    return layers.mean(layers.square(x - y))


def momentum():
    clip, decay = fluid.clip.GradientClipByGlobalNorm(0.5), fluid.regularizer.L2Decay(0.01)
    return fluid.optimizer.Momentum(0.1, 0.9, regularization=decay, grad_clip=clip)


def with_fleet(optimizer, **options):
    strategy = DistributedStrategy()
    vars(strategy).update(options)
    fleet.distributed_optimizer(optimizer, strategy).minimize(static_loss())
    return fleet.main_program


def in_two_halves():
    optimizer = fleet.distributed_optimizer(fluid.optimizer.Adam(0.01))
    optimizer.apply_gradients(optimizer.backward(static_loss()))
    return fluid.default_main_program()


def with_num_trainers():
    fluid.optimizer.SGD(0.1).minimize(loss := static_loss())
    strategy = fluid.BuildStrategy()
    strategy.num_trainers, strategy.trainer_id = COUNT, RANK
    compiled = fluid.CompiledProgram(fluid.default_main_program())
    return compiled.with_data_parallel(loss.name, strategy, places=fluid.cpu_places(2))


def train_static(build, checkpoints=None, steps=STEPS):
    main, startup, executor = fluid.Program(), fluid.Program(), fluid.Executor()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        program = build()
    with fluid.scope_guard(scope := fluid.Scope()):
        executor.run(startup)
        status = checkpoints and fleet.load_check_point(executor, checkpoints, RANK)
        for step in range(status.next() if status else 0, steps):
            executor.run(program, batch(step))
            if checkpoints:
                fleet.save_check_point(executor, checkpoints, TrainStatus(step))
        if checkpoints:
            fleet.save_persistables(executor, f"{checkpoints}/persistables")
    return [np.array(scope.find_var(p.name).get_tensor()) for p in main.all_parameters()]


def resumed():
    folder = f"checkpoints{RANK}"  # so rank 0's files are as if on a disk that the others lack
    train_static(lambda: with_fleet(momentum()), folder, steps=2)
    return train_static(lambda: with_fleet(momentum()), folder)


class Model(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.table = dygraph.Embedding([20, 4], is_sparse=True, param_attr=attr(1))
        self.dense = dygraph.Linear(12, 1, attr(2))
        self.extra = dygraph.Linear(1, 1, attr(3))

    def forward(self, ids, y):
        error = self.dense(layers.reshape(self.table(ids), [-1, 12])) - y
        total = layers.reduce_sum(layers.square(error))
        if RANK == 0:  # a layer that only the first example uses
            total += layers.reduce_sum(self.extra(error[:1]))
        return total / len(y)


def imperative():
    with dygraph.guard():
        model = dygraph.DataParallel(Model(), dygraph.prepare_context())
        optimizer = fluid.optimizer.Adam(0.01, parameter_list=model.parameters())
        for step in range(STEPS):
            loss = model.scale_loss(model(*map(dygraph.to_variable, batch(step).values())))
            loss.backward()
            model.apply_collective_grads()
            optimizer.minimize(loss)
            model.clear_gradients()
        return [parameter.numpy() for parameter in model.state_dict().values()]


fleet.init(PaddleCloudRoleMaker(is_collective=True))
assert (fleet.worker_index(), len(fleet.worker_endpoints())) == (RANK, COUNT)
assert fleet._role_maker.all_gather(RANK) == list(range(COUNT))
weights = {
    "fleet": train_static(lambda: with_fleet(momentum())),
    "halves": train_static(in_two_halves),
    "local_sgd": train_static(lambda: with_fleet(fluid.optimizer.SGD(0.1), use_local_sgd=True)),
    "num_trainers": train_static(with_num_trainers),
    "resumed": resumed(),
    "imperative": imperative(),
}
assert ("mpi4py" in sys.modules) == (COUNT > 1)
np.savez(f"rank{RANK}", **{k: np.concatenate(arrays, axis=None) for k, arrays in weights.items()})

"""Trains as a script for parameter servers does, on however many ranks there are.

The first rank alone saves each model, in a folder of its name. With an argument, the script only
resumes from that folder.
"""

import os
import sys
from functools import partial

import numpy as np
from paddle import fluid
from paddle.fluid import clip, initializer, layers, optimizer
from paddle.fluid.incubate.fleet.base import role_maker
from paddle.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet

from refluid.distributed import messages
from refluid.formats import blocks

messages.MAX_BYTES, blocks.BLOCK_BYTES = 40, 100  # so that everything goes in parts
fleet.init(role_maker.PaddleCloudRoleMaker())
RANK, COUNT, HEIGHT = fleet.worker_index(), fleet.worker_num(), 31
BATCHES = [5, 2, 0]  # of each rank, where they are unequal
executor = fluid.Executor()


def batch(step, sharers=3):
    """This rank's part of four examples for each of `sharers` ranks."""
    random = np.random.default_rng(step)
    whole = {name: random.integers(0, HEIGHT, (12, 1)) for name in "ab"}
    whole["y"], whole["a"][::3] = random.random((12, 1), np.float32), HEIGHT - 2
    if step == 1:  # two shards get no gradient
        whole["a"], whole["b"] = whole["a"] // 3 * 3, whole["b"] // 3 * 3
    return {k: np.split(v[: 4 * sharers], min(COUNT, sharers))[RANK] for k, v in whole.items()}


def build(make_optimizer, first=None, **options):
    """The loss, the prediction, and a clone from before the transpiler."""
    table = fluid.ParamAttr("table", first or initializer.Uniform(seed=1))
    options = {"is_sparse": True, "is_distributed": True, "param_attr": table} | options
    a, b = (fluid.data(name, [None, 1], "int64") for name in "ab")
    x = layers.embedding(a, [HEIGHT, 3], **options)
    x *= layers.reshape(fluid.embedding(b, [HEIGHT, 3], **options), [-1, 3])
    weight = fluid.ParamAttr("w", initializer.Normal(seed=2 + RANK))  # all must get rank 0's
    out = layers.fc(x, 1, param_attr=weight)
    early = fluid.default_main_program().clone(for_test=True)
    loss = layers.mse_loss(out, fluid.data("y", [None, 1]))
    fleet.distributed_optimizer(make_optimizer()).minimize(loss)
    executor.run(fleet.startup_program)
    return loss, out, early


def held(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def save(folder):
    if fleet.is_first_worker():
        fleet.save_persistables(executor, folder)
    np.savez(f"{folder}.{RANK}", **{var.name: held(var.name) for var in stored()})


def stored():
    return fluid.io.get_program_persistable_vars(fleet.main_program)


def train(folder, make_optimizer, steps=range(4), **options):
    build(make_optimizer, **options)
    for step in steps:
        executor.run(fleet.main_program, batch(step))
    save(folder)


def scheduled_adam(**options):
    return optimizer.Adam(layers.piecewise_decay([1, 3], [0.1, 0.05, 0.01]), **options)


def unequal(folder):
    build(partial(scheduled_adam, grad_clip=clip.GradientClipByGlobalNorm(0.05)))
    for step in range(BATCHES[RANK]):
        executor.run(fleet.main_program, batch(step, sum(step < n for n in BATCHES)))
    fleet.stop_worker()
    save(folder)


def resumed(folder, source):
    build(scheduled_adam, initializer.Constant(0))
    fluid.io.load_persistables(executor, source, fleet.main_program)
    for step in (2, 3):
        executor.run(fleet.main_program, batch(step))
    save(folder)


def from_initial_model(folder, source):
    os.environ["REFLUID_INIT_MODEL"] = source
    train(folder, scheduled_adam, (2, 3))
    del os.environ["REFLUID_INIT_MODEL"]


def set_and_pickled(folder):
    build(partial(optimizer.Adagrad, 0.1))
    table = np.linspace(-1, 1, HEIGHT * 3, dtype=np.float32).reshape(HEIGHT, 3)
    fluid.global_scope().find_var("table").get_tensor().set(table, fluid.CPUPlace())
    executor.run(fleet.main_program, batch(0))
    fluid.save(fleet.main_program, f"{folder}_{RANK}")
    fluid.io.save_persistables(executor, ".", fleet.main_program, f"{folder}_{RANK}.combined")
    executor.run(fleet.main_program, batch(1))
    fluid.load(fleet.main_program, f"{folder}_{RANK}")
    executor.run(fleet.main_program, batch(2))
    fluid.io.load_persistables(executor, ".", fleet.main_program, f"{folder}_{RANK}.combined")
    executor.run(fleet.main_program, batch(3))
    save(folder)


def on_two_places(folder):
    loss, *_ = build(partial(optimizer.SGD, 0.1))
    compiled = fluid.CompiledProgram(fleet.main_program)
    compiled.with_data_parallel(loss.name, places=fluid.cpu_places(2))
    for step in range(2):
        executor.run(compiled, batch(step))
    save(folder)


def served(folder):
    _, out, early = build(partial(optimizer.SGD, 0.1))
    executor.run(fleet.main_program, batch(0))
    save(folder)
    if fleet.is_first_worker():  # while the others go on to their end
        ids = np.arange(HEIGHT)[:, None]
        np.save("predicted", executor.run(early, {"a": ids, "b": ids[::-1]}, [out])[0])
        fleet.save_inference_model(executor, "model", ["a", "b"], [out])


SGD, DECAY = partial(optimizer.SGD, 0.1), fluid.regularizer.L2Decay(0.1)
TRAINED = {
    "sgd": (SGD, {}),
    "adam": (scheduled_adam, {}),
    "half": (scheduled_adam, {"steps": (0, 1)}),
    "lazy": (partial(scheduled_adam, lazy_mode=True), {"first": initializer.Normal(seed=3)}),
    "adagrad": (partial(optimizer.Adagrad, 0.1), {"first": initializer.TruncatedNormal(seed=3)}),
    "padded": (scheduled_adam, {"padding_idx": -2}),
    "dense": (scheduled_adam, {"padding_idx": -2, "is_sparse": False}),
    "decayed": (
        partial(optimizer.Momentum, 0.1, 0.9, regularization=DECAY),
        {"first": initializer.NumpyArrayInitializer(np.cos(np.arange(93.0)).reshape(HEIGHT, 3))},
    ),
    "clipped": (partial(SGD, grad_clip=clip.GradientClipByNorm(0.02)), {}),
    "whole_copies": (scheduled_adam, {"is_distributed": False}),
    "whole_lamb": (partial(optimizer.Lamb, 0.1), {}),
}
JOBS = {name: partial(train, make_optimizer=make, **rest) for name, (make, rest) in TRAINED.items()}
JOBS |= {job.__name__: job for job in (unequal, set_and_pickled, on_two_places, served)}
if sys.argv[1:]:
    JOBS = {job.__name__: partial(job, source=sys.argv[1]) for job in (resumed, from_initial_model)}
for name, job in JOBS.items():
    programs = fluid.program_guard(fluid.Program(), fluid.Program())
    with programs, fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        job(name)

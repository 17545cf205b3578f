"""A step of each network gives the CPU's result, within a budget of launches and transfers."""

import runpy
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from fake_cupy import counts

from refluid import fluid

NETWORKS = runpy.run_path(str(Path(__file__).with_name("networks.py")))
ADAM, SGD = partial(fluid.optimizer.Adam, 1e-4), partial(fluid.optimizer.SGD, 1e-2)
MOMENTUM = partial(fluid.optimizer.Momentum, 1e-6, 0.9)
STEPS = 5

BUDGETS = [  # launches and uploads
    ("tagger", None, 30, 3),
    ("tagger", ADAM, 120, 5),
    ("lstm", ADAM, 60, 5),
    ("textcnn", ADAM, 50, 5),
    ("attention", ADAM, 2500, 20),
    ("deepfm", SGD, 70, 5),
    ("resnet", MOMENTUM, 200, 2),
    ("transformer", ADAM, 200, 2),
    ("resnet50", None, 130, 1),
    ("bert", None, 220, 1),
    ("bert", ADAM, 900, 2),
    ("resnet50", MOMENTUM, 900, 2),
]


def check(steps, gpu, launches, uploads):
    with closing(steps(fluid.CPUPlace())) as on_cpu:
        expected = [*islice(on_cpu, STEPS)]
    with closing(steps(gpu)) as on_gpu:
        for want in expected:
            counts.clear()
            np.testing.assert_allclose(next(on_gpu), want, rtol=2e-3, atol=1e-5)
    assert counts["launches"] <= launches and counts["uploads"] <= uploads
    assert counts["downloads"] <= 2  # the result, and the record of faults


@pytest.mark.parametrize(
    "name, optimizer, launches, uploads",
    BUDGETS,
    ids=[f"{name}-{'train' if trains else 'infer'}" for name, trains, *_ in BUDGETS],
)
def test_a_program(gpu, name, optimizer, launches, uploads):
    fluid.default_startup_program().random_seed = 1
    out, feed = NETWORKS[name](bool(optimizer))
    if optimizer:
        optimizer().minimize(out := fluid.layers.mean(out))
    program = fluid.default_main_program().clone(for_test=not optimizer)

    def steps(place):
        executor, rng = fluid.Executor(place), np.random.default_rng(0)
        fluid.Executor().run(fluid.default_startup_program())
        while True:
            given = {k: v for k, v in feed(rng).items() if program.global_block().has_var(k)}
            yield np.array(executor.run(program, given, [out], return_numpy=False)[0])

    check(steps, gpu, launches, uploads)
    assert counts["replays"] == (name in ("bert", "resnet", "resnet50", "transformer"))


def test_imperative_mode(gpu):
    check(NETWORKS["imperative_lstm"], gpu, 700, 5)

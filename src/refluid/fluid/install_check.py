"""A quick check of an installation."""

import numpy as np

from refluid.fluid import layers, unique_name
from refluid.fluid.data import data
from refluid.fluid.executor import Executor
from refluid.fluid.framework import Program, program_guard
from refluid.fluid.optimizer import SGD
from refluid.values import Scope


def run_check() -> None:
    """Train a tiny model for two steps, and say that it worked or raise an exception."""
    main, startup, scope, executor = Program(), Program(), Scope(), Executor()
    with program_guard(main, startup), unique_name.guard():
        loss = layers.mean(layers.fc(data("x", [2, 2]), 3))
        SGD(0.1).minimize(loss)
    executor.run(startup, scope=scope)
    feed = {"x": np.ones((2, 2), np.float32)}
    before, after = (executor.run(main, feed, [loss], scope=scope)[0].item() for _ in range(2))
    if not after < before:
        raise RuntimeError(f"a step of training took the loss from {before} to {after}")
    print("refluid is installed successfully: it has trained a small model on the CPU.")

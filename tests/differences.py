"""Checking a whole program's gradients against finite differences, in float64."""

import numpy as np
import pytest

from refluid import fluid
from refluid.ops import Context
from refluid.runtime.feeding import feed_value
from refluid.runtime.plan import Plan
from refluid.values import Tensor


def variable(name, shape, lod_level=0):
    """A float64 input that takes a gradient."""
    made = fluid.data(name, shape, "float64", lod_level)
    made.stop_gradient = False
    return made


def sequences(rng, *lengths, width=3):
    rows = rng.standard_normal((sum(lengths[-1]), width))
    return fluid.create_lod_tensor(rows, lengths, fluid.CPUPlace())


def check_gradients(out, feeds):
    """For each feed: by every parameter and differentiable input, with and without passes."""
    program, scope, rng = (
        fluid.default_main_program(),
        fluid.global_scope(),
        np.random.default_rng(0),
    )
    loss = fluid.layers.reduce_sum(fluid.layers.sin(out + 0.5))
    varied = [
        v
        for v in program.global_block().vars.values()
        if isinstance(v, fluid.framework.Parameter) or (v.is_data and not v.stop_gradient)
    ]
    gradients = fluid.gradients(loss, varied)
    assert all(gradient is not None for gradient in gradients)
    fluid.Executor().run(fluid.default_startup_program())
    start = {
        v.name: feed_value(v.name, rng.uniform(-0.7, 0.7, v.shape), None)
        for v in varied
        if v.persistable
    }

    for feed in feeds:
        values = start | {name: feed_value(name, value, None) for name, value in feed.items()}

        def run(fetches, optimize, given):
            plan = Plan(program.ir, list(given), [v.name for v in fetches], optimize)
            return [tensor.data for tensor in plan.run(given, Context(scope))]

        found = [run(gradients, optimize, values) for optimize in (True, False)]
        for index, name in enumerate(v.name for v in varied):
            data, spec, _ = values[name]
            step = rng.standard_normal(data.shape)
            up, down = (
                run([loss], False, values | {name: Tensor(data + distance * step, spec)})[0].item()
                for distance in (1e-6, -1e-6)
            )
            for gradient in (each[index] for each in found):
                dense = gradient.to_dense() if hasattr(gradient, "to_dense") else gradient
                assert dense.shape == data.shape, name
                assert (dense * step).sum() == pytest.approx((up - down) / 2e-6, 1e-5, 1e-7), name

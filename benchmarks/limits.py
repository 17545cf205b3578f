"""How refluid's speed holds up at odd sizes, and how its costs grow. Prints Markdown tables."""

import gc
import tracemalloc
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from refluid import fluid
from refluid.fluid import layers


@contextmanager
def fresh():
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
        yield


def seconds(call, repeats=1):
    times = []
    for _ in range(repeats):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)


def runner(out, feed):
    executor = fluid.Executor()
    executor.run(fluid.default_startup_program())
    return lambda: executor.run(feed=feed, fetch_list=[out], return_numpy=False)


def gru_layer(width, lengths, training=False):
    """A projection and a GRU: the call that runs them, and its floating-point operations."""
    x = fluid.data("x", [None, width], lod_level=1)
    out = layers.dynamic_gru(layers.fc(x, 3 * width), width)
    if training:
        out = layers.mean(out)
        fluid.optimizer.SGD(1e-3).minimize(out)
    rows = np.random.default_rng(0).random((sum(lengths), width), "float32")
    feed = {"x": fluid.create_lod_tensor(rows, [lengths], fluid.CPUPlace())}
    return runner(out, feed), (30 if training else 12) * width**2 * sum(lengths)


def odd_sizes():
    print("| Width | Sequences x steps | Inference, GFLOP/s | Training, GFLOP/s |")
    print("|---|---|---|---|")
    widths = [(width, 64, 20) for width in (128, 96, 100, 200, 513)]
    for width, count, steps in [
        *widths,
        (128, 1, 20),
        (128, 3, 20),
        (128, 500, 20),
        (128, 1, 5000),
    ]:
        rates = []
        for training in (False, True):
            with fresh():
                run, operations = gru_layer(width, [steps] * count, training)
                rates.append(f"{operations / seconds(run, 15) / 1e9:.0f}")
        print(f"| {width} | {count} x {steps} | {' | '.join(rates)} |")


def tokens(scale):
    return gru_layer(128, [20] * 100 * scale, training=True)[0]


def operators(scale):
    y = fluid.data("x", [None, 8])
    for _ in range(100 * scale):
        y = layers.fc(y, 8, act="tanh")
    return trainer(y, {"x": np.ones((4, 8), "float32")})


def loop_steps(scale):
    x, rnn = fluid.data("x", [None, 8], lod_level=1), layers.DynamicRNN()
    with rnn.block():
        now, state = rnn.step_input(x), rnn.memory(shape=[8])
        new = layers.fc([now, state], 8, act="tanh")
        rnn.update_memory(state, new)
        rnn.output(new)
    rows = np.ones((1000 * scale, 8), "float32")
    return trainer(rnn(), {"x": fluid.create_lod_tensor(rows, [[500 * scale] * 2], None)})


def trainer(out, feed):
    loss = layers.mean(out)
    fluid.optimizer.SGD(1e-3).minimize(loss)
    return runner(loss, feed)


def costs(make, scale):
    """Seconds to build, to plan and run once, and to run again; and the peak bytes of it all."""
    times = []
    for _ in range(3):
        gc.collect()
        with fresh():
            start, run = perf_counter(), make(scale)
            times.append([perf_counter() - start, seconds(run), seconds(run, 2)])
    with fresh():
        tracemalloc.start()
        make(scale)()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return np.array([*np.min(times, 0), peak])


def growth():
    print("| Ten times the | Building | First run | Later runs | Memory |")
    print("|---|---|---|---|---|")
    for make in (tokens, operators, loop_steps):
        ratios = " | ".join(f"{ratio:.1f}" for ratio in costs(make, 10) / costs(make, 1))
        print(f"| {make.__name__.replace('_', ' ')} | {ratios} |")


if __name__ == "__main__":
    odd_sizes()
    print()
    growth()

"""Sharing, forking, pickling and long runs."""

import copy
import gc
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from refluid import fluid
from refluid.backends.cpu import board, gemm
from refluid.backends.cpu import pool as kernel_pool
from refluid.fluid import layers
from refluid.values import Level


def batch(*lengths):
    rows = np.arange(sum(lengths)).reshape(-1, 1) % 50
    return {"words": fluid.create_lod_tensor(rows, [lengths], fluid.CPUPlace())}


@pytest.fixture
def loss():
    """Wide enough for the tuned kernels and their threads, with a loop after the recurrence."""
    embedded = layers.embedding(fluid.data("words", [None, 1], "int64", 1), [50, 96])
    rnn, states = layers.DynamicRNN(), layers.dynamic_gru(layers.fc(embedded, 288), 96)
    with rnn.block():
        rnn.output(layers.tanh(rnn.step_input(states)))
    result = layers.mean(rnn())
    fluid.Executor().run(fluid.default_startup_program())
    return result


def in_forked_child(function):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(function()), daemon=True)
    child.start()
    try:
        assert ours.poll(60), "the child hangs"
        return ours.recv()
    finally:
        child.kill()


def test_threads_share_an_executor_a_program_and_a_scope(loss):
    executor = fluid.Executor()

    def run(n):
        return executor.run(feed=batch(n % 7 + 1, n % 30), fetch_list=[loss])[0].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(120))) == list(map(run, range(120)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("places", [None, 2], ids=["plain", "data_parallel"])
def test_a_forked_child_works_while_the_parent_s_threads_are_busy(loss, places):
    program, done = fluid.default_main_program(), threading.Event()
    if places:
        program = fluid.CompiledProgram(program).with_data_parallel(places=fluid.cpu_places(places))

    def run():
        return fluid.Executor().run(program, batch(*[30] * 20), [loss])[0].tolist()

    def keep_busy():
        while not done.is_set():
            run()

    expected, busy = run(), threading.Thread(target=keep_busy)
    busy.start()
    try:
        assert [in_forked_child(run) for _ in range(3)] == [expected] * 3
    finally:
        done.set()
        busy.join()


FORK_DURING_FIRST_USE = """
import os, signal, sys, threading, time
import numpy as np
from refluid.backends.cpu import gemm

def product():
    x = np.ones((40, 40), "float32")
    return gemm.matmul.matmul(x, x, x[0])[0, 0]

def compile_slowly():
    import numba
    with numba.core.compiler_lock.global_compiler_lock:
        reached.set()
        time.sleep(0.2)

def notice_import(event, arguments):
    if event == "import" and arguments[0] == "numba.core.types":
        reached.set()

reached = threading.Event()
if sys.argv[1] == "import":
    sys.addaudithook(notice_import)
else:
    import numba
    njit = numba.njit
    numba.njit = lambda *a, **k: compile_slowly() or setattr(numba, "njit", njit) or njit(*a, **k)
threading.Thread(target=product).start()
reached.wait()
if not os.fork():
    signal.alarm(200)
    os._exit(int(product()))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.parametrize("stage", ["import", "compile"])
def test_a_forked_child_works_while_another_thread_loads_a_kernel(stage):
    command = [sys.executable, "-c", FORK_DURING_FIRST_USE, stage]
    assert subprocess.run(command, timeout=300).returncode == 41


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_works_while_another_thread_derives_from_a_lod():
    inside, done = threading.Event(), threading.Event()

    class Stalled(Level):
        def __init__(self):
            pass

        @property
        def offsets(self):
            inside.set()
            done.wait()
            return np.arange(2)

    threading.Thread(target=lambda: Stalled().lengths).start()
    try:
        inside.wait()
        assert in_forked_child(lambda: Level([0, 2, 5]).lengths.tolist()) == [2, 3]
    finally:
        done.set()


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_a_long_product_between_its_parts(threads, monkeypatch):
    x, out = np.ones((2000, 100), "float32"), np.zeros((2000, 100), "float32")

    def interrupted(function):
        return lambda *arguments: (function(*arguments), signal.raise_signal(signal.SIGINT))

    monkeypatch.setattr(kernel_pool, "_configured", lambda: threads)
    monkeypatch.setattr(kernel_pool, "LONGEST", 1_000_000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if threads == 1:
            patch.setattr(gemm.matmul, "product", interrupted(gemm.matmul.product))
        else:
            patch.setattr(board, "launcher", lambda k, make=board.launcher: interrupted(make(k)))
        gemm.matmul.matmul(x, x[:100], x[0], out=out)
    assert 0 < out.any(1).sum() < len(x) / 4
    assert (gemm.matmul.matmul(x, x[:100], x[0]) == 101).all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_everything_that_has_run_can_be_duplicated(loss, duplicate):
    parts = fluid.Executor(fluid.CPUPlace()), loss, fluid.global_scope(), batch(30, 20)
    results = []
    for _ in range(2):
        executor, out, scope, feed = parts
        results += executor.run(out.block.program, feed, [out], scope=scope)
        parts = duplicate(parts)
    assert results[0] == results[1]


def test_memory_is_flat_over_changing_lengths_and_a_huge_batch_is_let_go():
    out = layers.sequence_pool(
        layers.embedding(fluid.data("words", [None, 1], "int64", 1), [50, 4]), "sum"
    )
    executor, rng = fluid.Executor(), np.random.default_rng(0)
    executor.run(fluid.default_startup_program())

    def held_after(batches):
        while batches:
            executor.run(feed=batch(*batches.pop(0)), fetch_list=[out])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after([[9] * 50_000])  # loads the tuned kernels
    tracemalloc.start()
    try:
        warm = held_after([[n] for n in range(1, 60)] * 2)  # a second sighting is recorded
        later = held_after(
            [*rng.integers(1, 60, (500, 1)), [9] * 50_000, *rng.integers(0, 60, (500, 3))]
        )
    finally:
        tracemalloc.stop()
    assert later - warm < 100_000

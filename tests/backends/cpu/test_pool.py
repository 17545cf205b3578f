import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from refluid.backends.cpu import board, pool
from refluid.backends.cpu.jit import OutIndices, Part, kernel, portion


def python(code, **variables):
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "-c", "from refluid.backends.cpu import pool\n" + code]
    return subprocess.check_output(command, env=env | variables, text=True, timeout=120).strip()


@pytest.mark.parametrize(
    "variables, expected",
    [
        ({"REFLUID_NUM_THREADS": "3", "OMP_NUM_THREADS": "5"}, "3"),
        ({"REFLUID_NUM_THREADS": "many", "OMP_NUM_THREADS": "5,2"}, "5"),
    ],
)
def test_the_environment_sets_the_thread_count(variables, expected):
    assert python("print(pool.threads())", **variables) == expected


def test_importing_starts_no_thread_and_no_compiler():
    code = "import sys, threading; print(threading.active_count(), 'numba' in sys.modules)"
    assert python(code) == "1 False"


def test_a_limit_holds_inside_its_call_only(monkeypatch):
    def inside():
        assert (pool.shares(100 * pool.GRAIN), pool.shares(pool.GRAIN)) == (2, 1)
        pool.set_limit(3)
        return pool.threads()

    monkeypatch.setattr(pool, "_configured", lambda: 4)
    assert pool.limited(2, inside) == 3
    assert pool.threads() == 4


def test_tasks_run_at_the_same_time():
    barrier = threading.Barrier(3, timeout=60)
    pool.run([barrier.wait] * 3)
    assert not barrier.broken


def test_a_forked_child_gets_threads_of_its_own():
    code = """
import os, threading
meet = lambda: pool.run([threading.Barrier(2, timeout=60).wait] * 2)
meet()
if not os.fork():
    meet()
    os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(code) == "7"


def test_many_callers_each_get_every_task_run_once():
    def call(_):
        done = []
        pool.run([partial(done.append, i) for i in range(7)], 3)
        return sorted(done)

    with ThreadPoolExecutor(4) as callers:
        assert all(done == list(range(7)) for done in callers.map(call, range(300)))


def test_an_error_in_a_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        pool.run([int, lambda: 1 / 0])


def test_a_slow_task_leaves_the_others_to_the_thread_that_is_free():
    finished = threading.Event()
    pool.run([partial(finished.wait, 60), int, finished.set], 2)
    assert finished.is_set()


def test_idle_workers_use_no_processor_and_let_the_process_end():
    code = """
import threading, time
meet = lambda: pool.run([threading.Barrier(3, timeout=60).wait] * 3)
meet(), time.sleep(0.2)
before = time.process_time()
time.sleep(0.5)
print(time.process_time() - before < 0.05)
meet()
"""
    assert python(code, OPENBLAS_NUM_THREADS="1") == "True"


@pytest.mark.parametrize("size", [0, 1, 7, 100, 1541])
@pytest.mark.parametrize("work", [0, 10**7, 10**9, 10**11])
def test_tapering_slices_cover_the_range(size, work, monkeypatch):
    monkeypatch.setattr(pool, "_configured", lambda: 3)
    slices = pool.tapering(size, work, 6)
    assert [i for part in slices for i in range(size)[part]] == list(range(size))
    assert all(part.start % 6 == 0 for part in slices)


def test_aligned_arrays_start_on_the_widest_vector():
    assert {pool.empty_aligned(3, size).ctypes.data % 128 for size in range(1, 40)} == {0}


@kernel
def count_visits(visits: OutIndices, failing: int, part: Part) -> None:
    if part[0] == failing:
        raise IndexError("that part")
    for i in portion(len(visits), part, 1):
        visits[i] += 1


@pytest.mark.parametrize("callers", [1, 4])
def test_each_part_of_a_shared_kernel_runs_once_whoever_else_calls(callers, monkeypatch):
    def call(count):
        visits = np.zeros(20_000, np.int64)
        pool.share(count_visits, 1, visits, -1, count=count % 9 + 1)
        halves = np.split(visits, 2)
        pool.run([partial(pool.share, count_visits, 1, half, -1, count=2) for half in halves])
        return (visits == 2).all()

    monkeypatch.setattr(pool, "_configured", lambda: 3)
    with ThreadPoolExecutor(callers) as executor:
        assert all(executor.map(call, range(1500)))


@pytest.mark.parametrize("failing", range(5))
def test_an_error_in_any_part_reaches_the_caller(failing, threads):
    with pytest.raises(IndexError, match="that part"):
        pool.share(count_visits, 1, np.zeros(9, np.int64), failing, count=5)
    pool.share(count_visits, 1, visits := np.zeros(9, np.int64), -1, count=5)
    assert visits.tolist() == [1] * 9


@kernel
def meet(arrived: OutIndices, part: Part) -> None:
    arrived[part[0]] = 1
    for _ in range(50_000_000):
        if board._read(arrived, 1 - part[0]):
            arrived[2 + part[0]] = 1
            break
        board._yield_core()


def test_a_sleeping_worker_wakes_to_run_a_part_at_the_same_time(monkeypatch):
    monkeypatch.setattr(pool, "_configured", lambda: 2)
    for _ in range(2):
        time.sleep(0.1)
        pool.share(meet, 1, arrived := np.zeros(4, np.int64), count=2)
        assert arrived.all()


def test_the_address_of_any_array_is_numpys():
    whole = np.arange(24.0).reshape(4, 6)
    for array in whole, whole[1:, ::-2], whole[:0], np.frombuffer(b"1234", np.uint8):
        assert pool.address(array) == array.ctypes.data

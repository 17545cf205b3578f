"""What the back end does to the whole process is a setting, and importing does none of it."""

import ast
import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import refluid
from refluid.backends.cpu import settings


def python(code, **variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("REFLUID_", "MALLOC_"))}
    command = [sys.executable, "-c", code]
    return json.loads(subprocess.check_output(command, env=env | variables, timeout=300))


BLAS = """
import numpy
from threadpoolctl import threadpool_info, threadpool_limits
threadpool_limits(2, "blas")
count = lambda: [p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"]
from refluid import fluid
from refluid.backends.cpu import pool
before = count()
pool.run([int, int])
print([before[:1], count()[:1]])
"""


@pytest.mark.parametrize("value, threads", [("", 1), ("0", 2)])
def test_blas_is_limited_once_the_pool_starts(value, threads):
    before, after = python(BLAS, REFLUID_LIMIT_BLAS=value)
    if not before:
        pytest.skip("this BLAS has no threads to limit")
    assert (before, after) == ([2], [threads])


# Whether glibc maps fresh pages for a large block. Nothing so large is freed before the last look.
MEMORY = """
import ctypes, json
from refluid import fluid
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.POINTER(ctypes.c_size_t)
is_mapped = lambda: bool(libc.malloc(30 << 20)[-1] & 2)
before = is_mapped()
fluid.Executor().run(fetch_list=[fluid.layers.ones([1], "float32")])
print(json.dumps([before, is_mapped()]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
@pytest.mark.parametrize("value, is_mapped", [("", False), ("0", True)])
def test_freed_memory_is_retained_from_the_first_run_on(value, is_mapped):
    assert python(MEMORY, REFLUID_RETAIN_MEMORY=value) == [True, is_mapped]


def test_a_setting_that_is_no_number_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("REFLUID_LIMIT_BLAS", "no")
    with pytest.raises(ValueError, match="REFLUID_LIMIT_BLAS is 'no'; set it to a whole number"):
        settings.limits_blas()


NETWORK = """
import json, sys
import numpy as np
from refluid import fluid
from refluid.fluid import layers
from refluid.runtime.explanation import Report

report, fluid.default_startup_program().random_seed = Report(), 1
states = layers.dynamic_gru(layers.fc(fluid.data("x", [None, 64], lod_level=1), 192), 64)
images = layers.conv2d(layers.reshape(states, [-1, 16, 16, 16]), 16, 3, act="swish")
loss = layers.mean(layers.softmax(layers.fc(images, 64, act="tanh")) ** 2)
fluid.optimizer.Adam().minimize(loss)
fluid.Executor().run(fluid.default_startup_program())
rows = np.random.default_rng(0).random((640, 64), "float32")
feed = {"x": fluid.create_lod_tensor(rows, [[40] * 16], fluid.CPUPlace())}
losses = [fluid.Executor().run(feed=feed, fetch_list=[loss])[0].item() for _ in range(3)]
print(json.dumps([losses, "numba" in sys.modules, str(report)]))
"""


def test_without_the_jit_the_reference_kernels_run():
    losses, has_numba, report = python(NETWORK, NUMBA_DISABLE_JIT="1", REFLUID_NUM_THREADS="2")
    assert losses == pytest.approx(python(NETWORK, REFLUID_OPTIMIZE="0")[0], rel=1e-4)
    assert not has_numba
    assert "reference (fused_adam: NUMBA_DISABLE_JIT is set)" in report


def engine_nodes(*packages):
    for package in packages:
        for path in (Path(refluid.__file__).parent / package).rglob("*.py"):
            yield from ((path.name, node) for node in ast.walk(ast.parse(path.read_text())))


def test_no_kernel_is_chosen_by_the_clock_or_by_what_is_imported():
    for name, node in engine_nodes("compiler", "backends"):
        if isinstance(node, ast.Attribute):
            assert ast.unparse(node) != "sys.modules", name
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "time" not in {getattr(node, "module", ""), *(a.name for a in node.names)}, name


def test_whatever_catches_every_exception_raises_again():
    """But for a worker of the pool, which hands its error to the caller."""
    swallowing = [
        name
        for name, node in engine_nodes("compiler", "backends/cpu", "runtime")
        if isinstance(node, ast.ExceptHandler)
        if not node.type or {"Exception", "BaseException"} & {*ast.unparse(node.type).split()}
        if not isinstance(node.body[-1], ast.Raise)
    ]
    assert swallowing == ["pool.py"]

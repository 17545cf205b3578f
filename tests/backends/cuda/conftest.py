"""These tests run on a stand-in for CuPy. None of them shows that anything runs on a real GPU."""

import shutil
import sys

import fake_cupy
import pytest

from refluid import fluid


@pytest.fixture
def gpu(monkeypatch):
    if not shutil.which("c++"):
        pytest.skip("the stand-in compiles the kernels' source for the host")
    for name, module in fake_cupy.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    fake_cupy.counts.clear()
    return fluid.CUDAPlace(0)

"""A kernel is passed over only if it declines. Any other exception is a fault, and is raised."""

import numpy as np
import pytest

from refluid import fluid
from refluid.backends.cpu.backend import BACKEND
from refluid.backends.interface import Kernel
from refluid.compiler.unsupported import require, worthwhile

X = np.ones(2, "float32")


def static():
    out = fluid.layers.cumsum(fluid.data("x", [2]))
    return fluid.Executor().run(feed={"x": X}, fetch_list=[out])[0].tolist()


def imperative():
    with fluid.dygraph.guard():
        return fluid.layers.cumsum(fluid.dygraph.to_variable(X)).numpy().tolist()


@pytest.fixture(params=[static, imperative])
def run_with(request, monkeypatch, fresh_choices):
    def run(*functions):
        kernels = [Kernel(prepare.__name__, prepare) for prepare in functions]
        monkeypatch.setitem(BACKEND.kernels.by_type, "cumsum", kernels)
        return request.param()

    return run


def declining(op, x):
    require(x.shape[0] > 2, "it is short")


def choosy(op, x):
    worthwhile(False)
    return lambda x: x * 5


def taking(op):
    return lambda x: x * 7


def test_the_first_kernel_that_accepts_runs_and_the_others_reasons_are_kept(run_with, bindings):
    assert run_with(declining, choosy, taking) == [7, 7]
    assert bindings[-1].refusals == [
        "declining: it is short",
        "choosy: the work is too small to gain",
    ]


def test_the_reference_kernel_runs_if_all_decline(run_with):
    assert run_with(declining, choosy) == [1, 2]


def test_forcing_overrules_only_a_kernel_s_opinion_of_its_speed(run_with, forced):
    assert run_with(declining, choosy, taking) == [5, 5]


@pytest.mark.parametrize("error", [ValueError, TypeError, KeyError, NotImplementedError, OSError])
def test_any_other_exception_in_prepare_is_raised(error, run_with):
    def faulty(op):
        raise error("a fault in the kernel")

    with pytest.raises((error, fluid.core.EnforceNotMet), match="a fault in the kernel"):
        run_with(faulty, taking)

import signal

import hypothesis
import pytest

from refluid import fluid
from refluid.compiler import pipeline, unsupported
from refluid.compiler.graph.verifier import verify
from refluid.runtime import eager, step

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
pipeline.observers.append(lambda name, graph: verify(graph))

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def fresh_fluid():
    """Every test starts with empty default programs, scope and name counters."""
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
    ):
        yield


@pytest.fixture
def fresh_choices():
    """Imperative mode would otherwise remember its kernels from one test to the next."""
    eager._calls.cache_clear()
    yield
    eager._calls.cache_clear()


@pytest.fixture
def forced(monkeypatch, fresh_choices):
    """Every kernel takes work of any size."""
    monkeypatch.setattr(unsupported, "force_kernels", True)


@pytest.fixture
def bindings(monkeypatch, fresh_choices):
    """Every choice of a kernel that is made during the test."""
    made = []
    monkeypatch.setattr(step, "observers", [*step.observers, made.append])
    return made


def pytest_configure(config):
    config.addinivalue_line("markers", "reaches(*kernels): fail unless these kernels are chosen")


@pytest.fixture(autouse=True)
def reaches_its_kernels(request):
    """For the kernels that no row of a table reaches: see test_every_kernel.py."""
    marker = request.node.get_closest_marker("reaches")
    made = marker and request.getfixturevalue("bindings")
    yield
    if marker:
        assert {*marker.args} <= {binding.kernel.name for binding in made if binding.kernel}

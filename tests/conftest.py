import hypothesis
import pytest

from refluid import fluid
from refluid.compiler import pipeline, unsupported
from refluid.compiler.graph.verifier import verify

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
def forced(monkeypatch):
    """Every kernel takes work of any size."""
    monkeypatch.setattr(unsupported, "force_kernels", True)

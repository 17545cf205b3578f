import pytest

from refluid import fluid


@pytest.fixture
def imperative():
    with fluid.dygraph.guard():
        yield

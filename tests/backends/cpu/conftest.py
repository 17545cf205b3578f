import numpy as np
import pytest

from refluid.backends.cpu import pool


@pytest.fixture
def randn():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


@pytest.fixture(params=[1, 3], ids=["one thread", "three threads"])
def threads(request, monkeypatch):
    """Runs a test alone, and again with even the smallest job cut in three."""
    monkeypatch.setattr(pool, "_configured", lambda: request.param)
    monkeypatch.setattr(pool, "GRAIN", 1)
    monkeypatch.setattr(pool, "PART_GRAIN", 1)

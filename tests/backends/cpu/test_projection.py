from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from refluid.backends.cpu import settings
from refluid.backends.cpu.gemm.matmul import pack
from refluid.backends.cpu.rnn import projection


@pytest.fixture
def embedded(randn, monkeypatch):
    """A projected table of 50 ids, whose cache holds so many rows."""

    def make(capacity):
        monkeypatch.setattr(settings, "embedding_cache_bytes", lambda: capacity * 21 * 4)
        plain = projection.Projected(pack(randn(9, 21)), randn(1, 21))
        return projection.Embedded(randn(50, 9), plain)

    return make


@pytest.mark.parametrize("capacity", [0, 10, 1000])
def test_kept_rows_have_the_bits_of_computed_ones_whoever_asks(capacity, embedded):
    made = embedded(capacity)
    batches = [np.random.default_rng(size).integers(0, 50, size) for size in range(200)]
    with ThreadPoolExecutor(3) as threads:
        for ids, gates in zip(batches, threads.map(made.of, batches)):
            np.testing.assert_array_equal(gates, made.projected.of(made.table[ids]))
    assert len(made.cache.rows) == min(capacity, 50)


def test_rows_that_are_no_longer_used_give_way_to_those_that_are(embedded):
    made = embedded(10)
    for words in np.arange(10), np.arange(30, 40):
        for _ in range(12):
            made.of(words)
        np.testing.assert_array_equal(np.flatnonzero(made.cache.slots >= 0), words)


@pytest.mark.parametrize("megabytes, rows", [("0", 0), ("1", 4096), ("", 5000)])
def test_the_environment_sets_the_cache_s_size(megabytes, rows, randn, monkeypatch):
    monkeypatch.setenv("REFLUID_EMBEDDING_CACHE_MB", megabytes)
    made = projection.Embedded(
        randn(5000, 2), projection.Projected(pack(randn(2, 64)), randn(1, 64))
    )
    made.of(np.arange(5000))
    assert made.cache.count == rows


@pytest.mark.parametrize("wrong", [-1, 50, 2**62])
def test_an_id_outside_the_table_is_refused(wrong, embedded):
    with pytest.raises(IndexError):
        embedded(10).of(np.array([0, wrong]))

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from refluid.backends.cpu.gemm.matmul import pack
from refluid.backends.cpu.rnn import projection


@pytest.mark.parametrize("room", [0, 10, 1000])
def test_kept_rows_have_the_bits_of_computed_ones_whoever_asks(buffer, randn, monkeypatch):
    monkeypatch.setattr(projection, "_REMEMBERED", buffer * 21)
    table, plain = randn(50, 9), projection.Projected(pack(randn(9, 21)), randn(1, 21))
    embedded = projection.Embedded(table, plain)
    batches = [np.random.default_rng(size).integers(0, 50, size) for size in range(200)]
    with ThreadPoolExecutor(3) as threads:
        for ids, gates in zip(batches, threads.map(embedded.of, batches)):
            np.testing.assert_array_equal(gates, plain.of(table[ids]))
    embedded.of(np.arange(50))
    assert embedded.count == min(buffer, 50)


@pytest.mark.parametrize("wrong", [-1, 5, 2**62])
def test_an_id_outside_the_table_is_refused(wrong, randn):
    embedded = projection.Embedded(
        randn(5, 9), projection.Projected(pack(randn(9, 21)), randn(1, 21))
    )
    with pytest.raises(IndexError):
        embedded.of(np.array([0, wrong]))

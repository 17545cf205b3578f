import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refluid.backends.cpu import pool
from refluid.backends.cpu.rows import optimizers

NUMBERS = 0.1, 0.9, 0.99, 1e-8


def state(height, width):
    return np.random.default_rng(0).uniform(0.5, 1, (3, height, width)).astype("float32")


@given(st.lists(st.integers(0, 8)), st.integers(1, 70), st.booleans())
def test_sparse_adam_is_dense_adam_on_the_rows_that_it_updates(rows, width, lazy):
    rows, (before, sparse, dense) = np.array(rows, "int64"), (state(9, width) for _ in range(3))
    values = np.random.default_rng(1).standard_normal((len(rows), width), "float32")
    grad = np.zeros_like(before[0])
    np.add.at(grad, rows, values)
    optimizers.adam(dense[0], grad, *dense[1:], *NUMBERS)
    optimizers.sparse_adam(sparse[0], rows, values, *sparse[1:], lazy, *NUMBERS)
    updated = np.isin(np.arange(9), rows)[:, None] | (not lazy)
    np.testing.assert_allclose(sparse, np.where(updated, dense, before), atol=1e-5)


def test_threads_change_no_bit(monkeypatch):
    def stepped(count):
        monkeypatch.setattr(pool, "shares", lambda work: count)
        arrays, values = state(50, 7), state(4, 7)[0]
        optimizers.adam(arrays[0], state(50, 7)[1], *arrays[1:], *NUMBERS)
        optimizers.sparse_adam(
            arrays[0], np.array([49, 17, 0, 17]), values, *arrays[1:], False, *NUMBERS
        )
        return arrays

    np.testing.assert_array_equal(stepped(3), stepped(1))


def test_decaying_state_reaches_zero_without_turning_denormal():
    (param, mean, square), velocity = state(1, 5), -state(1, 5)[0]
    for _ in range(200):
        optimizers.adam(param, 0 * param, mean, square, 0.1, 0.5, 0.5, 1e-8)
        optimizers.momentum(param, 0 * param, velocity, 0.1, 0.5, False)
        sizes = np.abs([mean, square, velocity])
        assert ((sizes == 0) | (sizes >= np.finfo("float32").tiny)).all()
    assert not sizes.any()


def test_a_nan_in_the_gradient_is_not_hidden():
    param, mean, square = state(1, 2)
    optimizers.adam(param, np.float32([[np.nan, 1]]), mean, square, *NUMBERS)
    assert np.isnan([param, mean, square]).reshape(3, 2).tolist() == [[True, False]] * 3


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_outside_the_table_is_refused(row):
    with pytest.raises(IndexError, match="not all below 3"):
        optimizers.sparse_sgd(state(3, 2)[0], np.array([row]), state(1, 2)[0], 0.1)

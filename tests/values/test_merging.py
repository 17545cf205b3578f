import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from refluid.values import SparseRows


@given(st.lists(st.integers(0, 3), max_size=60))
def test_merging_adds_the_values_of_each_row_and_leaves_the_original(rows):
    values = np.arange(2.0 * len(rows)).reshape(-1, 2)
    sparse = SparseRows(np.array(rows, "int64"), values.copy(), 5)
    merged = sparse.merged()
    assert merged.rows.tolist() == sorted(set(rows))
    assert merged.values.tolist() == [values[sparse.rows == r].sum(0).tolist() for r in merged.rows]
    np.testing.assert_array_equal(sparse.values, values)

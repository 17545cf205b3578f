import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid.backends.cpu.rows.attention import attend

SIZES = st.sampled_from([1, 7, 16, 33, 150])
INSIDE = (slice(1, -1),) * 4


def guarded(array):
    """A copy with NaN on every side, and the memory that holds it."""
    memory = np.pad(array, 1, constant_values=np.nan)
    return memory[INSIDE], memory


@settings(max_examples=40)
@given(SIZES, SIZES, SIZES, SIZES, st.booleans())
def test_it_reads_and_writes_only_its_arrays(randn, threads, queries, keys, depth, width, masked):
    shapes = (queries, depth), (keys, depth), (keys, width), (queries, keys), (queries, width)
    (q, _), (k, _), (v, _), (mask, _), (out, memory) = (guarded(randn(2, 2, *s)) for s in shapes)
    attend(q, k, v, mask if masked else None, (0.2, -64.0, 0.5), out)
    weights = np.exp(0.2 * q.astype(float) @ k.mT + mask * masked)
    np.testing.assert_allclose(out, 0.5 * weights / weights.sum(3, keepdims=True) @ v, atol=2e-5)
    out[...] = np.nan
    assert np.isnan(memory).all()

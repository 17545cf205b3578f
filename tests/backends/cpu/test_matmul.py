import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid.backends.cpu.gemm.matmul import batched, matmul, pack

LAYOUTS = {
    "rows": lambda a: a,
    "transposed": lambda a: a.T.copy().T,
    "strided": lambda a: a.repeat(2, 0).repeat(2, 1)[::2, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
}
sizes = st.integers(0, 70)
layouts = st.sampled_from(list(LAYOUTS))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(sizes, sizes, sizes, layouts, layouts, st.booleans())
def test_any_size_and_layout_writes_only_its_own_columns(m, k, n, left, right, packed):
    random = np.random.default_rng(0)
    x, y, bias = (random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n), n))
    wider = np.full((m + 2, n + 5), 7, np.float32)
    operand = LAYOUTS[right](y)
    out = wider[1:-1, 2:-3]
    matmul(LAYOUTS[left](x), pack(operand) if packed else operand, bias, out=out)
    np.testing.assert_allclose(out, x @ y + bias, atol=1e-4)
    out[:] = 7
    assert (wider == 7).all()


@pytest.mark.parametrize(
    "shape", [(1, 700, 513), (50, 1100, 300), (300, 3, 2100), (513, 330, 9), (99, 1100, 1)]
)
@pytest.mark.parametrize("layout", ["rows", "transposed"])
def test_many_blocks(shape, layout, randn, threads):
    m, k, n = shape
    x, y, bias = LAYOUTS[layout](randn(m, k)), LAYOUTS[layout](randn(k, n)), randn(n)
    np.testing.assert_allclose(matmul(x, y), x @ y, atol=1e-3)
    np.testing.assert_allclose(matmul(x, pack(y), bias), x @ y + bias, atol=1e-3)


@pytest.mark.parametrize("layout", ["rows", "transposed", "strided"])
def test_a_batch_of_products(layout, randn, threads):
    x, y = LAYOUTS[layout](randn(7, 20, 33)), randn(7, 19, 33).mT
    np.testing.assert_allclose(batched(x, y), x @ y, atol=1e-4)


@pytest.mark.parametrize("width", [1, 49, 300])
def test_a_row_has_the_same_bits_in_any_batch(width, randn):
    x, y = randn(100, 600), pack(randn(600, width))
    whole = matmul(x, y)
    for rows in (1, 5, 23):
        np.testing.assert_array_equal(matmul(x[:rows], y), whole[:rows])


def test_operands_that_do_not_fit_are_refused(randn, threads):
    for y, out in [(randn(5, 3), None), (randn(4, 3), randn(2, 4)), (randn(4, 3), randn(3, 2).T)]:
        with pytest.raises(ValueError, match="do not fit"):
            matmul(randn(2, 4), pack(y), out=out)
    with pytest.raises(TypeError):
        matmul(randn(2, 4).astype(np.float64), pack(randn(4, 3)))


def mostly_zeros(random, shape, filled):
    return random.standard_normal(shape, np.float32) * (random.random(shape) < filled)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(
    st.integers(16, 300),
    st.sampled_from([1, 31, 47, 49, 64, 65, 200, 513, 700]),
    st.integers(32, 330),
    st.sampled_from([0, 0.05, 0.3]),
    layouts,
    st.booleans(),
)
def test_skipping_zeros_changes_no_bit_and_writes_only_its_columns(m, k, n, filled, left, packed):
    random = np.random.default_rng(0)
    x, (bias, *y) = mostly_zeros(random, (m, k), filled), mostly_zeros(random, (k + 1, n), 1)
    y, wider = np.array(y), np.full((m + 2, n + 5), 7, np.float32)
    out = wider[1:-1, 2:-3]
    matmul(LAYOUTS[left](x), pack(y) if packed else y, bias, out=out)
    np.testing.assert_allclose(out, x @ y + bias, atol=1e-4)
    if packed:  # so few rows are never sparse
        np.testing.assert_array_equal(out[-9:], matmul(x[-9:], pack(y), bias))
    out[:] = 7
    assert (wider == 7).all()


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
def test_zero_times_infinity_is_not_skipped(odd, randn, threads):
    x, y = mostly_zeros(np.random.default_rng(0), (90, 150), 0.1), randn(150, 270)
    y[149, 3] = y[0, 200] = y[70, 127] = x[5, 9] = odd
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None] * y).sum(1)
    np.testing.assert_allclose(matmul(x, pack(y)), expected, atol=1e-4)

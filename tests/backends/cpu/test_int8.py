"""The 8-bit kernels against the arithmetic that docs/int8.md describes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refluid.backends.cpu.gemm import matmul as float32
from refluid.backends.cpu.gemm.matmul import matmul
from refluid.backends.cpu.int8 import instructions
from refluid.backends.cpu.int8.matmul import pack
from refluid.backends.cpu.matrices import NO_MATRIX
from refluid.backends.cpu.rnn import gru, lstm

pytestmark = pytest.mark.skipif(not instructions.IS_SUPPORTED, reason="no 8-bit instructions")
heights, depths, widths = st.integers(0, 20), st.integers(32, 140), st.integers(64, 150)


def rounded(x, y):
    """Both operands as 8 bits hold them."""
    lowest, highest = x.min(1, keepdims=True, initial=0), x.max(1, keepdims=True, initial=0)
    step = (highest - lowest) / 255
    pairs = y if instructions.HAS_VNNI else y[:-1:2] + y[1::2]
    scale = np.maximum(abs(y).max(0), abs(pairs).max(0)) / 127
    return lowest + step * np.rint((x - lowest) / step), scale * np.rint(y / scale)


def guarded(x, weights, bias=None):
    wider = np.full((len(x) + 2, weights.shape[1] + 5), 7, np.float32)
    out = matmul(x, weights, bias, out=wider[1:-1, 2:-3]).copy()
    wider[1:-1, 2:-3] = 7
    assert (wider == 7).all()
    return out


@settings(max_examples=60)
@given(heights, depths, widths, st.booleans())
def test_any_size_gives_the_product_of_the_rounded_operands(m, k, n, by_columns):
    random = np.random.default_rng(0)
    x, y, bias = (random.standard_normal(shape, np.float32) for shape in ((m, k), (k, n), n))
    x = rounded(x, y)[0]  # so that no level is near a tie
    got = guarded(np.asfortranarray(x) if by_columns else x, pack(y), bias)
    np.testing.assert_allclose(got, x @ rounded(x, y)[1] + bias, atol=2e-4)


@settings(max_examples=60)
@given(heights, depths, widths, st.sampled_from([0, -127]))
def test_integers_are_multiplied_exactly(m, k, n, lowest):
    random = np.random.default_rng(0)
    x, y = random.integers(lowest, 128, (m, k)), random.integers(-127, 128, (k, n))
    weights = pack(np.float32(y), is_exact=True)
    assert weights.product is not float32.product
    assert (guarded(np.float32(x), weights, np.ones(n, "f")) == x @ y + 1).all()


@pytest.mark.parametrize("is_exact", [False, True])
def test_the_largest_operands_do_not_saturate(is_exact):
    x, y = np.float32([[127] * 64, [127] * 63 + [-127]]), np.float32([[127, -127] * 32] * 64)
    np.testing.assert_allclose(matmul(x, pack(y, is_exact)), x @ y, 1e-2)


def test_many_blocks_on_threads_and_rows_in_any_batch(randn, threads):
    x, y = randn(300, 1500), randn(1500, 333)
    whole = matmul(x, weights := pack(y))
    assert 0 < np.std(whole - x @ y) < 0.02 * np.std(whole)
    np.testing.assert_array_equal(matmul(x[:3], weights), whole[:3])


def test_zeros_give_zeros_and_what_is_not_finite_spoils_its_own_row(randn):
    x, y = np.zeros((3, 40), "f"), randn(40, 64)
    x[1, 39], x[2, 0], y[:, 5] = np.nan, np.inf, 0
    out = matmul(x, pack(y))
    assert not out[0].any() and np.isnan(out[1:]).all()


def test_a_matrix_that_8_bits_do_not_suit_stays_in_float32(randn):
    unsuited = [pack(randn(31, 64)), pack(randn(64, 63)), pack(randn(64, 64), is_exact=True)]
    unsuited.append(pack(np.full((64, 64), np.inf, "f")))
    assert {weights.product for weights in unsuited} == {float32.product}


@pytest.mark.parametrize("width", [64, 75])
@pytest.mark.parametrize("module, gates, states", [(gru, 3, 1), (lstm, 4, 2)])
def test_a_recurrence_stays_close_to_float32(module, gates, states, width, randn, threads):
    codes = (False, "sigmoid", "tanh") if module is gru else ("sigmoid", "tanh", "tanh")
    offsets = np.cumsum([0, 9, 0, 1, *range(55)])
    weights, inputs = randn(2, width, gates * width) / 10, randn(offsets[-1], 2 * gates * width)
    firsts, results = np.tanh(randn(states, len(offsets) - 1, 2 * width)), []
    for packer in float32.pack, pack:
        cells = module.prepare(weights, [False, True], False, *codes, packer)
        wider = np.full((states, len(inputs), 2 * width + 3), 7, np.float32)
        cells.run(module.forward, offsets, [inputs, NO_MATRIX, *wider[..., :-3]], firsts)
        results.append(wider)
    assert 0 < abs(results[1] - results[0]).max() < 0.05 and (wider[..., -3:] == 7).all()

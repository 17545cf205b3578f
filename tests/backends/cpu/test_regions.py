"""The compiled RoI pooling against its reference, for any box at all."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refluid.backends.cpu.regions import pooling
from refluid.ops import lookup
from refluid.ops.regions import taps
from refluid.values import Level

GUARD = 256
COORDINATES = st.floats(-4, 12, width=32) | st.sampled_from([np.nan, np.inf, -np.inf, 1e30, -1e9])
IMAGES = st.lists(st.lists(st.tuples(*[COORDINATES] * 4), max_size=3), min_size=1, max_size=3)
SIZES = st.tuples(st.sampled_from([1, 7, 16, 37]), st.integers(1, 6), st.integers(1, 6))
OPERATORS = [
    ("roi_align", {}),
    ("roi_align", {"sampling_ratio": 2, "aligned": True}),
    ("prroi_pool", {}),
    ("psroi_pool", {"output_channels": 1}),
    ("roi_pool", {}),
]


def guarded(array):
    """A copy with huge numbers on either side, which would show in any sum or maximum."""
    memory = np.full(array.size + 2 * GUARD, 1e30, np.float32)
    memory[GUARD:-GUARD] = array.ravel()
    return memory[GUARD:-GUARD].reshape(array.shape)


def grid(op_type, attrs, images, shape):
    op = lookup(op_type)({"pooled_height": 2, "pooled_width": 3, **attrs})
    rois = np.array([box for image in images for box in image], np.float32).reshape(-1, 4)
    with np.errstate(all="ignore"):
        return Level.from_lengths(list(map(len, images))), *op.grid(rois, shape)


@pytest.mark.parametrize(("op_type", "attrs"), OPERATORS)
@given(IMAGES, SIZES)
def test_any_box(randn, threads, op_type, attrs, images, sizes):
    x = guarded(randn(len(images), *sizes))
    where = grid(op_type, attrs, images, x.shape)
    d_out = guarded(randn(where[0].total, x.shape[1], 2, 3))

    def results(sums):
        if op_type != "roi_pool":
            return sums.pool(x, *where), sums.unpool(d_out, x.shape, *where)
        out, argmax = sums.max_pool(x, *where)
        return out, argmax, sums.max_unpool(d_out, x.shape, where[0], argmax)

    for got, want in zip(results(pooling), results(taps), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, atol=1e-5, equal_nan=False)


def test_the_gradient_stays_within_its_array(randn):
    images, down, across = grid("roi_align", {}, [[(-9, -9, 20, 20)]], (1, 7, 3, 3))
    d_x = guarded(np.zeros((1, 7, 3, 3)))
    astray = down._replace(pixels=down.pixels * 50 - 20)
    pooling._launch(pooling._unpool, d_x, images, astray, across, randn(1, 7, 2, 3))
    assert (d_x.base == np.float32(1e30)).sum() == 2 * GUARD
    assert d_x.any()


def test_a_nan_reaches_only_the_bins_that_read_it():
    x = np.ones((1, 1, 4, 6), np.float32)
    x[..., 0, 0] = np.nan
    where = grid("roi_align", {}, [[(0, 0, 6, 4), (20, 20, 30, 30)]], x.shape)
    for sums in pooling, taps:
        assert np.flatnonzero(np.isnan(sums.pool(x, *where))).tolist() == [0]


def test_shapes_that_do_not_fit_are_refused(randn):
    where = grid("roi_align", {}, [[(0, 0, 2, 2)]], (1, 1, 3, 3))
    with pytest.raises(ValueError, match="do not fit"):
        pooling.unpool(randn(2, 1, 2, 3), (1, 1, 3, 3), *where)
    with pytest.raises(ValueError, match="do not fit"):
        pooling.pool(randn(2, 1, 3, 3), *where)

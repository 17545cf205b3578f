import numpy as np
import pytest

from refluid.backends.cpu.rows import segments
from refluid.ops.sequence import segments as plain
from refluid.values import Level

LEVEL = Level.from_lengths([0, 40, 1, 0, 17, 2, 0])


@pytest.mark.parametrize("width", [1, 16, 45])
def test_kernels_match_their_references(width, randn, threads):
    x, offsets, each = randn(60, 2 * width)[:, ::2], LEVEL.offsets, randn(7, width)
    index = np.arange(60) % 7 - 1
    windows = plain.gather(x, plain.neighbours(LEVEL, range(2, -2, -1))).reshape(60, -1)
    for got, want in [
        (segments.sums(x, offsets), plain.segment_sum(x, LEVEL)),
        (segments.maxima(x, offsets)[0], plain.segment_reduce(np.maximum, x, LEVEL)),
        (segments.spread(each, offsets), plain.spread(each, LEVEL)),
        (segments.windows(x, offsets, range(2, -2, -1)), windows),
        (segments.scatter_sum(x, index, 8), plain.scatter_sum(x, index, 8)),
    ]:
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_the_first_of_equal_maxima_wins_and_nan_is_kept():
    x = np.float32([[1, -np.inf, 0, -np.inf], [2, -np.inf, np.nan, np.inf], [2, -np.inf, 5, 0]])
    top, steps = segments.maxima(x, np.array([0, 3]))
    np.testing.assert_array_equal(top, [[2, -np.inf, np.nan, np.inf]])
    assert steps[0, [0, 1, 3]].tolist() == [1, 0, 1]


def test_offsets_and_indices_past_the_end_are_refused(randn):
    with pytest.raises(ValueError, match="offsets"):
        segments.sums(randn(3, 4), np.array([0, 5, 3]))
    with pytest.raises(ValueError, match="past the last row"):
        segments.scatter_sum(randn(1, 4), np.array([2]), 2)

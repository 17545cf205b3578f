"""Choosing the magnitude above which values are clipped, from a histogram of them."""

import numpy as np

from refluid.values import Array

_KL_BINS, _KL_FEWEST_BINS = 2048, 1432  # at least 70% of the range is kept
_QUANTILE_BINS = 5000


def least_divergent(magnitudes: Array, levels: int = 255) -> float:
    """The threshold at which rounding to so many levels changes the distribution least."""
    counts, edges = np.histogram(magnitudes, _KL_BINS, (magnitudes.min(), magnitudes.max()))
    candidates = [kept for kept in range(_KL_FEWEST_BINS, _KL_BINS) if counts[kept - 1]]
    if candidates:
        best = min(candidates, key=lambda kept: _divergence(counts, kept, levels))
    else:
        best = np.flatnonzero(counts[:_KL_FEWEST_BINS]).max(initial=0)
    return (float(best) + 0.5) * float(edges[1] - edges[0])


def _divergence(counts: Array, kept: int, levels: int) -> float:
    """Kullback-Leibler, of the rounded distribution from the one that is clipped to `kept` bins."""
    bins = np.flatnonzero(counts[:kept])
    level = np.minimum(bins // (kept // levels), levels - 1)
    clipped = counts[bins].astype(np.float64)
    rounded = np.bincount(level, clipped)[level] / np.bincount(level)[level]
    clipped[-1] += counts[kept:].sum()
    clipped, rounded = clipped / clipped.sum(), rounded / rounded.sum()
    return float(clipped @ np.log(clipped / rounded))


def leaving_out(magnitudes: Array, share: float) -> float:
    """The threshold that this share of the magnitudes exceeds."""
    counts, edges = np.histogram(magnitudes, _QUANTILE_BINS, (0, magnitudes.max()))
    kept = int(np.searchsorted(np.cumsum(counts / counts.sum()), 1 - share)) + 1
    return min(kept, _QUANTILE_BINS) * float(edges[1] - edges[0])

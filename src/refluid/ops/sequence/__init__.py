"""Operators on variable-length sequences."""

from refluid.ops.sequence import (
    beams,
    ctc,
    expand,
    images,
    levels,
    ngrams,
    pooling,
    rearranging,
    trees,
    windows,
)

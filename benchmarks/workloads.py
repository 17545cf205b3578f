"""The sizes and the text that every engine's jobs share."""

import numpy as np

WORDS, TAGS, WIDTH = 8000, 49, 128
BATCHES = 16


def corpus(batch_size, typical_length):
    """Batches of (ids of all tokens, sentence lengths). The lengths are skewed, as in prose."""
    draw = np.random.RandomState(7)
    for _ in range(BATCHES):
        lengths = np.ceil(typical_length * np.exp(0.6 * draw.randn(batch_size))).astype("int64")
        yield draw.randint(WORDS, size=(lengths.sum(), 1)).astype("int64"), lengths


def pad(ids, lengths):
    """Ids as [sentence, position], and where they are real."""
    real = lengths[:, None] > np.arange(lengths.max())
    grid = np.zeros(real.shape, "int64")
    grid[real] = ids[:, 0]
    return grid, real

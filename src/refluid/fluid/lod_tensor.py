"""Making LoDTensors to feed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.values import LoDTensor, Place


def create_lod_tensor(
    data: Any, recursive_seq_lens: Sequence[Sequence[int]], place: Place
) -> LoDTensor:
    """A LoDTensor from lengths, one list per level, and rows or a list of sequences."""
    if isinstance(data, list):
        lengths = [len(sequence) for sequence in data]
        assert [lengths] == [list(level) for level in recursive_seq_lens], (
            f"the sequences have the lengths {lengths}, not {recursive_seq_lens}"
        )
        data = np.array([item for sequence in data for item in sequence])[..., None]
        data = data if data.size else data.astype(np.int64)
    elif not isinstance(data, np.ndarray | LoDTensor):
        raise TypeError(f"data must be an array, a LoDTensor or a list, not {type(data).__name__}")
    tensor = LoDTensor()
    tensor.set(data, place)
    tensor.set_recursive_sequence_lengths(recursive_seq_lens)
    return tensor


def create_random_int_lodtensor(
    recursive_seq_lens: Sequence[Sequence[int]],
    base_shape: Sequence[int],
    place: Place,
    low: int,
    high: int,
) -> LoDTensor:
    """A LoDTensor of random int64 from `low` to `high` inclusive, each row of `base_shape`."""
    shape = [sum(recursive_seq_lens[-1]), *base_shape]
    rows = np.random.randint(low, high + 1, shape, np.int64)
    return create_lod_tensor(rows, recursive_seq_lens, place)

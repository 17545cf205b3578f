"""Datasets that are indexed, and the order in which their samples are taken."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from refluid.fluid.reader_decorators import chunks


class Dataset:
    """Subclasses define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")


class BatchSampler:
    """Gives lists of indices: of all of a dataset's samples, or those named."""

    def __init__(
        self,
        dataset: Dataset | None = None,
        indices: Sequence[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        assert (dataset is None) != (indices is None), "give either a dataset or indices"
        assert batch_size > 0, f"batch_size must be positive, not {batch_size}"
        self.indices = list((indices or ()) if dataset is None else range(len(dataset)))
        self.shuffle, self.batch_size, self.drop_last = shuffle, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        if self.shuffle:
            np.random.shuffle(self.indices)
        yield from chunks(self.indices, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.indices), self.batch_size)
        return whole + bool(rest and not self.drop_last)


def default_collate_fn(batch: Sequence[Any]) -> list[Any]:
    """Stack each field of the samples. A sample that is an array has that one field."""
    fields = [batch] if isinstance(batch[0], np.ndarray) else zip(*batch, strict=True)
    return [np.stack(field) for field in fields]

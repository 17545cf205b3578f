"""The forms in which loaders take batches and hand them out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from refluid.fluid.framework import VarBase
from refluid.fluid.reader_decorators import chunks
from refluid.fluid.unique_name import generate
from refluid.ir import need
from refluid.values import LoDTensor


class Loader:
    """One pass over some batches. Calling it gives itself, so that it is a reader too."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = iter(items)

    def __call__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._items)

    def next(self) -> Any:
        """The next batch of the pass that `iter` began."""
        return self.__next__()


def as_tensors(batch: Iterable[Any]) -> list[LoDTensor]:
    """A batch's fields, safe from a reader that fills the same array or tensor again."""
    tensors = []
    for index, field in enumerate(batch):
        if isinstance(field, LoDTensor):
            tensors.append(field._copy())
            continue
        try:
            array = field.numpy() if isinstance(field, VarBase) else np.asarray(field)
        except ValueError:
            array = np.empty(0, object)
        if array.dtype == object:
            raise TypeError(
                f"field {index} of a batch is not a rectangular array of numbers; pad its "
                "sequences to one length, or make it with fluid.create_lod_tensor"
            )
        tensors.append(LoDTensor())
        tensors[-1].set(array)
    return tensors


def as_variables(batch: Iterable[LoDTensor]) -> list[VarBase]:
    """A batch for imperative mode."""
    return [VarBase.holding(tensor.read(), generate("_generated_var")) for tensor in batch]


def for_places(
    batches: Iterable[Sequence[LoDTensor]], places: int, names: list[str] | None, drop_last: bool
) -> Iterator[list[Any]]:
    """Lists of one batch for each place. A batch is a dict, or a list if there are no names."""
    for group in chunks(batches, places, drop_last):
        yield [dict(zip(names, complete(batch, names))) for batch in group] if names else group


def complete(batch: Sequence[LoDTensor], names: list[str]) -> Sequence[LoDTensor]:
    """The batch, refused unless it has a field for each name."""
    need(
        len(batch) == len(names),
        f"the reader gave a batch of {len(batch)} fields, but feed_list has {len(names)}: {names}",
    )
    return batch

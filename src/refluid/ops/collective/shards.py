"""A table whose rows are dealt out among the ranks: of n ranks, rank r holds rows r, r + n, ..."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from refluid.distributed import messages, ranks
from refluid.formats.blocks import RowBlocks, row_blocks
from refluid.ir import need
from refluid.values import Array, LoDTensor, Place, SparseRows, Spec, Tensor, dense

_shards: list["Shard"] = []  # in the same order on every rank


def own_rows(height: int) -> range:
    """The ids that this rank holds."""
    return range(ranks.rank(), height, ranks.count())


def shard_holding(array: Array) -> "Shard | None":
    """The shard whose rows these are, if any."""
    for shard in _shards:
        if shard._array is array:
            return shard
    return None


class Shard(LoDTensor):
    """What a scope holds in a table's place. Given the whole table, it keeps this rank's rows."""

    def __init__(self, name: str, whole: Spec) -> None:
        super().__init__()
        self.name, self.whole, self.height = name, whole, whole.shape[0]
        self._purpose = f"a read of shard {len(_shards)}, {name!r}"
        _shards.append(self)
        nothing = [np.empty(0, np.int64)] * ranks.count()
        ranks.services[self._purpose] = ranks.Turn.READ, lambda notes: self._answer(nothing, notes)

    def write(self, tensor: Tensor) -> None:
        super().write(dense(self._own(tensor.data)))

    def set(self, array: Any, place: Place | None = None, zero_copy: bool = False) -> None:
        super().set(self._own(np.asarray(array)))

    def read_moved(self, to_gpu: Callable[[Array], Array]) -> NoReturn:
        raise NotImplementedError(f"{self.name!r} is sharded, and stays on the CPU; use CPUPlace")

    def take(self, ids: Array) -> Array:
        """Rows of the whole table. The other ranks answer when they next wait for anything."""
        unique, inverse = np.unique(ids.astype(np.int64), return_inverse=True)
        order, counts = _by_owner(unique)
        notes = ranks.meet(self._purpose, counts)
        rows = self._answer(_split(unique[order] // ranks.count(), counts), notes)
        return rows[np.argsort(order)[inverse]]

    def gathered(self) -> Tensor:
        """The whole table, as blocks of rows that are fetched as they are used."""

        def blocks() -> Iterator[Array]:
            return (self.take(np.arange(ids.start, ids.stop)) for ids in row_blocks(self.whole))

        return Tensor(RowBlocks(self.whole.shape, self.whole.dtype, blocks), self.whole)

    def deal(self, gradient: SparseRows | Array | None) -> tuple[SparseRows, list[int]]:
        """A gradient of the whole table in order of owner, and how many rows are for each."""
        if gradient is None:
            values = np.empty((0, *self.whole.shape[1:]), self.whole.dtype)
            gradient = SparseRows(np.empty(0, np.int64), values, self.height)
        elif isinstance(gradient, np.ndarray):
            gradient = SparseRows(np.arange(self.height), gradient, self.height)
        order, counts = _by_owner(gradient.rows)
        return SparseRows(gradient.rows[order], gradient.values[order], self.height), counts

    def collect(self, dealt: SparseRows, counts: Sequence[Any], scale: float) -> SparseRows:
        """This shard's gradient: the sum of what the ranks have dealt it, times `scale`."""
        sent, incoming = counts[ranks.rank()], [theirs[ranks.rank()] for theirs in counts]
        rows = messages.all_to_all(_split(dealt.rows // ranks.count(), sent), incoming)
        values = messages.all_to_all(_split(dealt.values * scale, sent), incoming)
        return SparseRows(rows, values, len(own_rows(self.height))).merged()

    def _answer(self, wanted: list[Array], notes: list[Any]) -> Array:
        """Send each rank the rows that it asks for, and return those that this one wanted."""
        incoming = [counts[ranks.rank()] if counts else 0 for counts in notes]
        asked = messages.all_to_all(wanted, incoming)
        need(self._array is not None, f"{self.name!r} has no value on rank {ranks.rank()}")
        rows = np.asarray(self._array)[asked]
        return messages.all_to_all(_split(rows, incoming), [len(ids) for ids in wanted])

    def _own(self, array: Array) -> Array:
        if array.shape == self.whole.shape:
            return array[ranks.rank() :: ranks.count()].copy()
        shape = len(own_rows(self.height)), *self.whole.shape[1:]
        need(
            array.shape == shape,
            f"{self.name!r} is sharded: give it the whole table, {list(self.whole.shape)}, or this "
            f"rank's rows, {list(shape)}, but not {list(array.shape)}",
        )
        return array


def _by_owner(ids: Array) -> tuple[Array, list[int]]:
    owners = ids % ranks.count()
    return np.argsort(owners, kind="stable"), np.bincount(owners, None, ranks.count()).tolist()


def _split(rows: Array, counts: Sequence[int]) -> list[Array]:
    return np.split(rows, np.cumsum(counts)[:-1])

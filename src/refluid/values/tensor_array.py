"""A list of tensors that can be written in constant time without changing its earlier states."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from refluid.ir import VarType
from refluid.values.lod import Level
from refluid.values.tensor import Array, Spec, Tensor, dense

_SPEC = Spec((), np.dtype("float32"), (), VarType.LOD_TENSOR_ARRAY)


class TensorArray:
    """`put` returns a new array, as single assignment demands, but copies nothing.

    All states of an array share one dict. The state used last owns it, and each of the others
    records the one entry by which it differs from a neighbour. Loops and their gradients only
    ever use the newest state. A gradient may have holes, which stand for zeros.
    """

    __slots__ = ("_difference", "_items", "length")

    def __init__(self, tensors: Iterable[Tensor | None] = ()) -> None:
        listed = list(tensors)
        self._items = {i: tensor for i, tensor in enumerate(listed) if tensor is not None}
        self._difference: tuple[int, Tensor | None, TensorArray] | None = None
        self.length = len(listed)

    def tensor(self) -> Tensor:
        return Tensor(self, _SPEC)

    def get(self, index: int) -> Tensor | None:
        return self.entries().get(index)

    def put(self, index: int, tensor: Tensor | None) -> "TensorArray":
        newer = TensorArray()
        newer._items, newer.length = self.entries(), max(self.length, index + 1)
        self._hand_over(newer, index, tensor)
        return newer

    def any_array(self) -> Any:
        """The data of some entry, or None: NumPy's `like`, to make an array on the same device."""
        return next((item.data for item in self.entries().values() if item.data is not None), None)

    def tolist(self) -> list[Tensor | None]:
        return list(map(self.entries().get, range(self.length)))

    def entries(self) -> dict[int, Tensor]:
        """The tensors by index. Valid until another state of this array is used."""
        path, state = [], self
        while state._difference:
            path.append((state, state._difference))
            state = state._difference[2]
        for state, (index, tensor, owner) in reversed(path):
            owner._hand_over(state, index, tensor)
        return self._items

    def _hand_over(self, heir: "TensorArray", index: int, tensor: Tensor | None) -> None:
        self._difference, heir._difference = (index, self._items.pop(index, None), heir), None
        if tensor is not None:
            self._items[index] = tensor


class PackedArray(TensorArray):
    """An array whose entries are rows of one tensor. They are cut out only if someone asks.

    Entry t has `rows.lengths[t]` rows. They follow those of the entry before, unless `nested`:
    then every entry starts at the first row. With a LoD, entry t has the leading
    `sequences.lengths[t]` sequences of entry 0, whose spec is `first`. Without `data` there are
    only specs.
    """

    __slots__ = ("_is_cut", "data", "first", "nested", "rows", "sequences")

    def __init__(
        self,
        data: Array | None,
        rows: Level,
        first: Spec | None = None,
        sequences: Level | None = None,
        nested: bool = False,
    ) -> None:
        super().__init__()
        self.data, self.rows, self.sequences, self.nested = data, rows, sequences, nested
        self.length, self._is_cut = rows.count, False
        self.first = first or dense(data[: rows.offsets[1]]).spec  # type: ignore[index]

    def any_array(self) -> Any:
        return self.data

    @property
    def whole(self) -> Array | None:
        """The rows of one entry after another, if they lie so in memory and have no LoD."""
        return None if self.nested or self.sequences else self.data

    def entries(self) -> dict[int, Tensor]:
        if not self._is_cut:
            self._items, self._is_cut = dict(enumerate(self._cut())), True
        return super().entries()

    def _cut(self) -> Iterator[Tensor]:
        data, first, spec, lod = self.data, self.first, self.first, self.first.lod
        for step, (start, end) in enumerate(pairwise(self.rows.offsets.tolist())):
            if self.sequences and (count := self.sequences.lengths[step]) != lod[0].count:
                lod = (Level(first.lod[0].offsets[: count + 1]),)
            if spec.shape[0] != end - start or spec.lod is not lod:
                spec = first.replace([end - start, *first.shape[1:]], lod=lod)
            span = slice(end - start) if self.nested else slice(start, end)
            yield Tensor(None if data is None else data[span], spec)

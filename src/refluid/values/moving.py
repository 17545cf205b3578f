"""Moving a value of any kind between the host's memory and a GPU's."""

from collections.abc import Callable
from typing import Any

from refluid.values.device import on_host
from refluid.values.sparse_rows import SparseRows
from refluid.values.tensor import Tensor
from refluid.values.tensor_array import TensorArray


def moved(value: Any, move: Callable[[Any], Any], entries: bool = True) -> Any:
    """A value with `move` applied to its arrays. Sparse row numbers stay on the host."""
    if type(value) is Tensor:
        data = moved(value.data, move, entries)
        cache: Any = None if value.cache is None else {}
        return value if data is value.data else Tensor(data, value.spec, cache)
    if type(value) in (list, tuple):
        return type(value)(moved(part, move, entries) for part in value)
    if isinstance(value, SparseRows):
        return SparseRows(on_host(value.rows), move(value.values), value.height)
    if isinstance(value, TensorArray) and entries:
        return TensorArray(moved(value.tolist(), move))
    return move(value)

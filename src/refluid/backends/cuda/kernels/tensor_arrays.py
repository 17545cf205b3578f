"""Operators on all the steps of a loop. Their own code is quick once the steps lie together."""

from collections.abc import Callable
from functools import cache, wraps
from types import MethodType
from typing import Any

from refluid.backends.cuda.array import DeviceArray, empty
from refluid.backends.cuda.kernels.rearranging import move_pieces
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.backends.cuda.launch import FLOATS
from refluid.backends.cuda.reference import placed
from refluid.values import Level, PackedArray, TensorArray


@kernel_for("join_rows", "join_steps", "array_to_lod_tensor")
@kernel_for("array_to_lod_tensor_backward", "lod_tensor_to_array_backward")
def packing_first(op: Any) -> Callable[..., Any]:
    return MethodType(_packing(type(op).run), op)


@cache
def _packing(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def packing(op: Any, *arguments: Any) -> Any:
        given = [_packed(a, op) if type(a) is TensorArray else a for a in arguments]
        return placed(run, "", True)(op, *given)

    return packing


def _packed(array: TensorArray, op: Any) -> TensorArray:
    """The array as it is, unless its entries are all rows of one kind."""
    entries: list[Any] = array.tolist()
    if not (entries and all(entry and type(entry.data) is DeviceArray for entry in entries)):
        return array
    first, specs = entries[0].spec, [entry.spec for entry in entries]
    are_alike = all((s.shape[1:], s.dtype) == (first.shape[1:], first.dtype) for s in specs)
    has_lod = op.type != "join_rows" and any(spec.lod for spec in specs)  # that one drops it
    if has_lod or not are_alike or first.dtype not in FLOATS:
        return array
    rows = Level.from_lengths([spec.shape[0] for spec in specs])
    data = empty((rows.total, *first.shape[1:]), first.dtype)
    move_pieces(data, [entry.data for entry in entries], 1, True)
    return PackedArray(data, rows)

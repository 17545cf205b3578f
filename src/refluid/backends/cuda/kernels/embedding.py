"""Looking up rows of a table, and adding to them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda import faults
from refluid.backends.cuda.array import DeviceArray, empty, on_device
from refluid.backends.cuda.kernels.table import kernel_for
from refluid.backends.cuda.launch import FLOATS, Module
from refluid.compiler.unsupported import require
from refluid.ops.collective.shards import shard_holding
from refluid.values import Array, SparseRows, Spec
from refluid.values.device import cupy

_EMBEDDING = Module("embedding")
_BAD_ID = "Ids holds {value}, but the table has {limit} rows; ids must be from 0 to {highest}"


def lookup(op: Any, w: Spec, ids: Spec, padding: int = -1) -> Callable[[Array, Array], Array]:
    """A function from a table and ids to a matrix of their rows."""
    require(w.dtype in FLOATS and min(w.shape) > 0, "its table is empty, or holds integers")
    function = _EMBEDDING.function("take_rows", w.dtype, Id=ids.dtype)
    check, (height, width) = faults.Check(op, _BAD_ID), w.shape

    def take(w: Array, ids: Array) -> Array:
        fault = check.of(ids, height, 0 if padding == -1 else padding)
        out = empty((ids.size, width), w.dtype)
        function.each(out.size, height, width, padding != -1, padding, ids, *fault, w, out)
        return out

    return take


def add_rows(table: Any, ids: Any, rows: Array, padding: int = -1, rate: Any = None) -> Any:
    """Add to a table in place. With a rate it is an optimizer's step, which a fault prevents."""
    sizes = len(table), table.size // max(len(table), 1), padding != -1, padding
    function = _EMBEDDING.function("add_rows", table.dtype, Id=ids.dtype)
    fault = None if rate is None else faults.record()
    function.each(rows.size, *sizes, ids, fault, rate, rows, table)
    return table


def zeros(shape: tuple[int, ...], dtype: np.dtype) -> Any:
    return DeviceArray(cupy().zeros(shape, dtype))


def add_sparse(table: Any, sparse: SparseRows, rate: Any = None) -> Any:
    return add_rows(table, on_device(np.asarray(sparse.rows, np.int64)), sparse.values, rate=rate)


@kernel_for("lookup_table", "lookup_table_v2")
def embedding(op: Any, w: Spec, ids: Spec, out: Spec) -> Callable[..., Any]:
    take = lookup(op, w, ids, int(op.padding_idx))

    def run(w: Array, ids: Array) -> Array:
        if shard_holding(w):  # other ranks have the rows
            return on_device(op.run(w, ids, out))
        return take(w, ids).reshape(out.shape)

    return run


@kernel_for("lookup_table_backward", "lookup_table_v2_backward")
def embedding_backward(op: Any, w: Spec) -> Callable[..., Any]:
    require(w.dtype in FLOATS, "its table holds integers")
    if op.is_sparse:  # row numbers live on the host, which has the ids already if they were fed
        return lambda ids, d_out: op.gradient_rows(w, ids.to_host(), d_out).tensor()
    return lambda ids, d_out: add_rows(zeros(w.shape, w.dtype), ids, d_out, int(op.padding_idx))

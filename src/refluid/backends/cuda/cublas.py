"""Matrix products by cuBLAS. Unlike CuPy's, they can be captured, and take strided views."""

import math
import weakref
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from refluid.backends.cuda.array import empty
from refluid.backends.cuda.launch import per_thread
from refluid.backends.cuda.libraries import allows_tf32, library
from refluid.values.device import cupy

_WORKSPACE_BYTES = 32 << 20


def bindings() -> Any:
    """Raises Unsupported if there are none, so a `prepare` calls it first."""
    return library("nvmath.bindings.cublas")


class _Handle:
    def __init__(self, stream: int, tf32: bool) -> None:
        self.api = api = bindings()
        self.number, self._workspace = api.create(), cupy().empty(_WORKSPACE_BYTES, np.uint8)
        weakref.finalize(self, api.destroy, self.number).atexit = False
        api.set_stream(self.number, stream)
        # Without one, it would allocate during a capture.
        api.set_workspace(self.number, self._workspace.data.ptr, _WORKSPACE_BYTES)
        if tf32:
            api.set_math_mode(self.number, api.Math.TF32_TENSOR_OP_MATH)


_handle = per_thread(_Handle)


class _Matrices(NamedTuple):
    """A batch of them as cuBLAS takes it. Sizes are in elements."""

    is_transposed: int
    leading: int  # from one row, or column, to the next
    gap: int  # from one matrix to the next


def _layout(raw: Any) -> _Matrices | None:
    *batch, (rows, down), (columns, along) = zip(
        raw.shape, (s // raw.itemsize for s in raw.strides)
    )
    batch = [axis for axis in batch if axis[0] > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in pairwise(batch)):
        return None
    if (gap := batch[-1][1] if batch else 0) < 0:
        return None
    if (along == 1 or columns == 1) and (down >= columns or rows == 1):
        return _Matrices(0, max(down, columns), gap)
    if (down == 1 or rows == 1) and (along >= rows or columns == 1):
        return _Matrices(1, max(along, rows), gap)
    return None


def _operand(array: Any, batch: tuple[int, ...]) -> tuple[Any, _Matrices]:
    if _layout(array.raw) is None:
        array.contiguous()
    raw = array.raw
    if raw.shape[:-2] != batch:
        raw = cupy().broadcast_to(raw, batch + raw.shape[-2:])
    if (layout := _layout(raw)) is None:  # it is broadcast along only some of the batch's axes
        layout = _layout(raw := cupy().ascontiguousarray(raw))
    assert layout is not None
    return raw, layout


def matmul(a: Any, b: Any, alpha: float = 1.0, out: Any = None) -> Any:
    """`alpha a b`, over the last two axes. `out` must be contiguous."""
    (m, k), n, dtype = a.shape[-2:], b.shape[-1], a.dtype
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if a.ndim + b.ndim > 4 else ()
    out, count = empty((*batch, m, n), dtype) if out is None else out, math.prod(batch)
    if not m * n * k * count:
        out.raw.fill(0)
        return out

    (a, left), (b, right) = _operand(a, batch), _operand(b, batch)
    handle = _handle(cupy().cuda.get_current_stream().ptr, allows_tf32(False))
    factors = np.array([alpha, 0], dtype)
    one, zero = factors.ctypes.data, factors.ctypes.data + dtype.itemsize
    # cuBLAS is column-major, so it is asked for b' a'.
    sizes = handle.number, right.is_transposed, left.is_transposed, n, m, k, one
    first, second = (b.data.ptr, right.leading), (a.data.ptr, left.leading)
    result, name = (zero, out.raw.data.ptr, n), "sgemm" if dtype.itemsize == 4 else "dgemm"
    if count == 1:
        getattr(handle.api, name)(*sizes, *first, *second, *result)
    else:
        batched = getattr(handle.api, f"{name}_strided_batched")
        batched(*sizes, *first, right.gap, *second, left.gap, *result, m * n, count)
    return out

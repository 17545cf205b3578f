"""What the operators use of NumPy that CuPy lacks or spells otherwise, on CuPy's arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from refluid.backends.cuda.launch import FLOATS, Module
from refluid.values.device import cupy

_SEGMENTS = Module("segments")
_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}


def _reduction(ufunc: str, default_axis: int | None) -> Callable[..., Any]:
    """A ufunc's `reduce`, or the method that does the same, with `initial`."""

    def reduce(
        x: Any, axis: Any = default_axis, dtype: Any = None, initial: Any = None, **named: Any
    ) -> Any:
        if initial is not None and not x.size:
            return cupy().full_like(x.sum(axis, **named), initial, dtype or x.dtype)
        out = getattr(x, _REDUCTIONS[ufunc])(axis, **named)
        out = out if initial is None else getattr(cupy(), ufunc)(out, initial)
        return out if dtype is None else out.astype(dtype, copy=False)

    return reduce


def _reduce_segments(how: int) -> Callable[..., Any]:
    """`reduceat` for rising starts. CuPy's subtracts running sums, which loses digits."""

    def reduceat(x: Any, starts: Any, dtype: Any = None) -> Any:
        if x.dtype.kind in "iu" and not how:
            return cupy().add.reduceat(x, starts, dtype=dtype)  # integers lose nothing
        if x.dtype.itemsize < 8 and x.dtype not in FLOATS:
            return reduceat(x.astype(np.float64), starts).astype(x.dtype)
        if x.dtype not in FLOATS:
            raise NotImplementedError(f"segments of {x.dtype}")
        bounds = cupy().concatenate([starts, cupy().full(1, len(x), np.int64)])
        out, rows = cupy().empty((len(starts), *x.shape[1:]), x.dtype), cupy().ascontiguousarray(x)
        _SEGMENTS.each("reduce_segments", out.size, math.prod(x.shape[1:]), how, bounds, rows, out)
        return out

    return reduceat


def _take(x: Any, index: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    """CuPy's wraps an index that is out of range round. One on the host is checked there."""
    index, length = (
        index if hasattr(index, "shape") else np.asarray(index),
        x.size if axis is None else x.shape[axis],
    )
    if mode == "raise" and ((index < -length) | (index >= length)).any().item():
        raise IndexError(f"an index is out of bounds for an axis of size {length}")
    index = cupy().asarray(index)
    return x.take(index.clip(0, length - 1) if mode == "clip" else index, axis, out)


def _log_sum_exp(x: Any, axis: Any = 0) -> Any:
    top = cupy().nan_to_num(x.max(axis, keepdims=True))
    return (top + cupy().log(cupy().exp(x - top).sum(axis, keepdims=True))).squeeze(axis)


def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if x.size:
        return cupy().bincount(x, weights, minlength or None)
    return cupy().zeros(minlength, np.int64 if weights is None else np.float64)


def _split(x: Any, sections: Any, axis: int = 0) -> Any:
    return cupy().split(x, sections.tolist() if hasattr(sections, "tolist") else sections, axis)


def _arrays(parts: Any) -> list[Any]:
    return list(map(cupy().asarray, parts))


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    **{f"{ufunc}.reduce": _reduction(ufunc, 0) for ufunc in _REDUCTIONS},
    **{f"{f}.reduceat": _reduce_segments(i) for i, f in enumerate(("add", "maximum", "minimum"))},
    "ndarray.max": _reduction("maximum", None),
    "ndarray.min": _reduction("minimum", None),
    "ndarray.take": _take,
    "logaddexp.reduce": _log_sum_exp,
    "logical_and.accumulate": lambda x, axis=0: (~x).cumsum(axis) == 0,
    "bincount": _bincount,
    "split": _split,
    "isin": lambda x, among, **named: cupy().isin(*_arrays([x, among]), **named),
    "concatenate": lambda parts, *more, **named: cupy().concatenate(_arrays(parts), *more, **named),
    "lexsort": lambda keys: cupy().lexsort(cupy().stack(_arrays(keys))),
    "vecdot": lambda x, y, axis=-1: (x * y).sum(axis),
}
"""By NumPy's name for what they replace."""

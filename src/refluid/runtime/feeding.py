"""Checking what users feed, and giving it to the engine without a copy where possible."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from refluid.ir import EnforceNotMet, VarDesc, VarType, to_dtype
from refluid.ops import shapes_fit
from refluid.values import LoDTensor, LoDTensorArray, SelectedRows, Spec, Tensor, dense


def feed_values(feed: Mapping[str, Any], declared: Mapping[str, VarDesc]) -> dict[str, Tensor]:
    """A feed as Tensors. What is no tensor and has no variable, such as file names, is left out."""
    return {
        name: feed_value(name, value, var)
        for name, value in feed.items()
        if (var := declared.get(name)) or not isinstance(name, str) or _is_tensor(value)
    }


def _is_tensor(value: Any) -> bool:
    is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return is_numeric or isinstance(value, LoDTensor)


def feed_value(name: str, value: Any, var: VarDesc | None) -> Tensor:
    """An array, a list or a container as a Tensor that agrees with its variable."""
    is_plain = type(value) is np.ndarray and value.flags.c_contiguous
    if var and is_plain and (spec := _as_declared(value.shape, value.dtype, var.shape, var.dtype)):
        return tuple.__new__(Tensor, (value, spec, None))
    if not isinstance(name, str):
        raise TypeError(f"the keys of a feed are variables' names, not {type(name).__name__}s")
    try:
        tensor = value.read() if type(value) is LoDTensor else _as_tensor(value, var)
    except (EnforceNotMet, ValueError, OverflowError) as error:
        raise EnforceNotMet(f"the feed {name!r}: {error}") from None
    if tensor is None:
        raise EnforceNotMet(f"the feed {name!r} is an empty LoDTensor; call its set() first")
    spec = tensor.spec
    if var and var.need_check_feed and spec.kind == VarType.LOD_TENSOR:
        if spec.dtype != var.dtype:
            raise ValueError(
                f"the feed {name!r} holds {spec.dtype}, but is declared as {var.dtype}; "
                f"convert it with .astype({var.dtype.name!r})"
            )
        first = 1 if spec.lod else 0  # any number of rows may be in sequences
        if not _begins_as_declared(spec.shape[first:], var.shape[first:]):
            raise ValueError(
                f"the feed {name!r} has the shape {list(spec.shape)}, but is declared as "
                f"{list(var.shape)}; reshape it, or declare -1 where a size varies"
            )
    return tensor


@lru_cache(256)
def _begins_as_declared(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """Like Fluid, allow a feed that lacks the last axes."""
    return shapes_fit(shape, declared[: len(shape)])


@lru_cache(256)
def _as_declared(
    shape: tuple[int, ...], dtype: np.dtype, declared: tuple[int, ...], declared_dtype: np.dtype
) -> Spec | None:
    fit = shape and dtype == declared_dtype and shapes_fit(shape, declared)
    return Spec(shape, declared_dtype) if fit else None


def _as_tensor(value: Any, var: VarDesc | None) -> Tensor | None:
    if isinstance(value, np.ndarray):
        return dense(np.ascontiguousarray(value, to_dtype(value.dtype)))
    if isinstance(value, LoDTensor | SelectedRows | LoDTensorArray):
        return value.read()
    if not isinstance(value, list | tuple | int | float | np.generic):
        raise TypeError(f"feed an array or a LoDTensor, not a {type(value).__name__}")
    return _as_tensor(np.array(value, var.dtype if var else None), var)

"""Keeping what kernels derive from a weight for as long as the weight is unchanged."""

from collections.abc import Callable
from typing import Any, TypeVar

from refluid.values import Tensor

Derived = TypeVar("Derived")


def derived(tensor: Tensor, make: Callable[..., Derived], *arguments: Any) -> Derived:
    """`make(tensor.data, *arguments)`, computed once for each value of a stored tensor."""
    if tensor.cache is None:
        return make(tensor.data, *arguments)
    key = make, arguments
    if key not in tensor.cache:
        tensor.cache[key] = make(tensor.data, *arguments)
    return tensor.cache[key]

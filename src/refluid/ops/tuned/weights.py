"""Keeping what kernels derive from a weight for as long as the weight is unchanged."""

from collections.abc import Callable
from operator import is_
from typing import Any, TypeVar

from refluid.ops import Op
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


def derived_jointly(op: Op, make: Callable[..., Any], *groups: list[Tensor]) -> Any:
    """`make(op, *groups)`, computed again only for another operator or if a tensor has changed."""
    caches = [tensor.cache for group in groups for tensor in group]
    if caches[0] is None or None in caches:
        return make(op, *groups)
    maker, sources, value = caches[0].get(make) or (None, (), None)
    if maker is not op or not all(map(is_, sources, caches[1:])):
        _, _, value = caches[0][make] = op, caches[1:], make(op, *groups)
    return value

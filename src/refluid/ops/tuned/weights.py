"""Keeping what kernels derive from a weight for as long as the weight is unchanged."""

from collections.abc import Callable
from itertools import chain, repeat
from operator import attrgetter, is_
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from refluid.ops import Op
from refluid.values import Tensor

Derived = TypeVar("Derived")
_cache_of = attrgetter("cache")


def derived(tensor: Tensor, make: Callable[..., Derived], *arguments: Any) -> Derived:
    """`make(tensor.data, *arguments)`, computed once for each value of a stored tensor."""
    if tensor.cache is None:
        return make(tensor.data, *arguments)
    key = make, arguments
    if key not in tensor.cache:
        tensor.cache[key] = make(tensor.data, *arguments)
    return tensor.cache[key]


def derived_jointly(op: Op, make: Callable[..., Any], *groups: list[Tensor]) -> Any:
    """`make(op, *groups)`, computed again for an operator only if a tensor has changed."""
    # The last cache holds the result, and the others show whether it is still right.
    *others, cache = map(_cache_of, chain(*groups))
    if cache is None or any(map(is_, others, repeat(None))):
        return make(op, *groups)
    if (by_op := cache.get(make)) is None:
        by_op = cache[make] = WeakKeyDictionary()
    sources, value = by_op.get(op) or ((), None)
    if value is None or not all(map(is_, sources, others)):
        _, value = by_op[op] = others, make(op, *groups)
    return value

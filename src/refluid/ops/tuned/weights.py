"""Keeping what kernels derive from a weight for as long as the weight is unchanged."""

from collections.abc import Callable
from operator import is_
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from refluid.ops import Op
from refluid.values import Tensor

Derived = TypeVar("Derived")
_NOTHING = (), None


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
    others = [tensor.cache for group in groups for tensor in group]
    cache = others.pop()
    if cache and make in cache:
        sources, value = cache[make].get(op, _NOTHING)
        if value is not None and all(map(is_, sources, others)):
            return value
    value = make(op, *groups)
    if cache is not None and None not in others:
        cache.setdefault(make, WeakKeyDictionary())[op] = others, value
    return value

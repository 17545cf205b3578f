"""Keeping what is derived from stored tensors, such as packed weights, until they change.

It is kept in a tensor's `cache`, which is replaced whenever the tensor is written. So no plan
holds a parameter's value, and no kept copy outlives the version that it was made from.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter, is_
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from refluid.values import Tensor
from refluid.values.paging import page_out

Derived = TypeVar("Derived")
_cache_of = attrgetter("cache")


def derived(tensor: Tensor, make: Callable[..., Derived], *arguments: Any) -> Derived:
    """`make(tensor.data, *arguments)`, computed once for each version of a stored tensor."""
    if tensor.cache is None:
        return make(tensor.data, *arguments)
    key = make, arguments
    if key not in tensor.cache:
        tensor.cache[key] = make(tensor.data, *arguments)
        page_out(tensor)
    return tensor.cache[key]


def derived_jointly(
    owner: object, tensors: Sequence[Tensor], make: Callable[..., Derived], *arguments: Any
) -> Derived:
    """`make(*arguments)`, kept while `owner` lives and none of the tensors changes.

    The result must not refer to `owner`, and an owner has only one.
    """
    # The last cache holds the result, and the others show whether it is still right.
    *others, cache = map(_cache_of, tensors)
    entry = cache and derived_jointly in cache and cache[derived_jointly].get(owner)
    if entry and all(map(is_, entry[0], others)):
        return entry[1]
    value = make(*arguments)
    if cache is not None and None not in others:
        cache.setdefault(derived_jointly, WeakKeyDictionary())[owner] = others, value
    return value

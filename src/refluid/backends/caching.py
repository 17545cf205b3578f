"""Remembering work by the specs that it was done for."""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any

from refluid.values import Spec

_LONGEST = (512,)  # rows in a lone sequence


def is_cacheable(specs: Iterable[Spec | None]) -> bool:
    """Dense shapes and lone sequences come again. A batch of sequences hardly ever does."""
    for spec in specs:
        if spec and spec.lod and (spec.lod[-1].count > 1 or spec.shape[:1] > _LONGEST):
            return False
    return True


class Cell:
    """One entry of a cache. It starts empty."""

    __slots__ = ("value",)

    def __init__(self, *key: Hashable) -> None:
        self.value: Any = None


def lru_cells(size: int) -> Callable[..., Cell]:
    """A thread-safe function from a key to its cell, which forgets the least recently used."""
    return lru_cache(size)(Cell)

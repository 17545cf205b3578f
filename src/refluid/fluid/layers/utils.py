"""Nests: lists, tuples, named tuples and dicts of variables, to any depth."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


def is_sequence(seq: Any) -> bool:
    """Whether this is a branch of a nest, and not a leaf."""
    return isinstance(seq, dict | Sequence) and not isinstance(seq, str)


def _children(branch: Any) -> list[Any]:
    return [branch[key] for key in sorted(branch)] if isinstance(branch, dict) else list(branch)


def flatten(nest: Any) -> list[Any]:
    """The leaves of a nest, in order. A dict's go by its sorted keys."""
    if not is_sequence(nest):
        return [nest]
    return [leaf for child in _children(nest) for leaf in flatten(child)]


def _refilled(nest: Any, leaves: Iterator[Any]) -> Any:
    if not is_sequence(nest):
        return next(leaves)
    children = [_refilled(child, leaves) for child in _children(nest)]
    if isinstance(nest, dict):
        by_key = dict(zip(sorted(nest), children))
        return type(nest)((key, by_key[key]) for key in nest)
    return type(nest)(*children) if hasattr(nest, "_fields") else type(nest)(children)


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """A nest shaped like `structure` that holds these leaves."""
    if not is_sequence(flat_sequence):
        raise TypeError(f"flat_sequence must be a list, not a {type(flat_sequence).__name__}")
    if (capacity := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"the structure has {capacity} leaves, but {len(flat_sequence)} are given")
    return _refilled(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Call a function on the matching leaves of some nests, and nest the results alike."""
    results = [func(*leaves) for leaves in zip(*map(flatten, structure))]
    return pack_sequence_as(structure[0], results)


def hold_mutable_vars(structure: Any) -> bool:
    """Whether a nest is more than one level deep."""
    return any(map(is_sequence, structure))


def copy_mutable_vars(structure: Any) -> Any:
    """The same leaves in branches of their own."""
    return pack_sequence_as(structure, flatten(structure))


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Raise ValueError if two nests branch differently, or TypeError if the branches' types do."""
    counts = len(flatten(nest1)), len(flatten(nest2))
    if counts[0] != counts[1]:
        raise ValueError(f"one structure has {counts[0]} leaves but the other has {counts[1]}")
    kinds = f"a {type(nest1).__name__} where the other has a {type(nest2).__name__}"
    if is_sequence(nest1) != is_sequence(nest2):
        raise ValueError(f"one structure has {kinds}")
    if not is_sequence(nest1):
        return
    if check_types and type(nest1) is not type(nest2):
        raise TypeError(f"one structure has {kinds}")
    if check_types and isinstance(nest1, dict) and set(nest1) != set(nest2):
        raise ValueError(f"one structure has the keys {list(nest1)} but the other {list(nest2)}")
    for first, second in zip(_children(nest1), _children(nest2)):
        assert_same_structure(first, second, check_types)


def convert_to_list(value: Any, n: int, name: str, dtype: type = int) -> list[Any]:
    """The argument `name` as `n` numbers. One number stands for all of them."""
    if isinstance(value, dtype | np.integer):
        return [dtype(value)] * n
    try:
        if len([dtype(each) for each in value]) == n:
            return list(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must be one {dtype.__name__} or a list of {n}, not {value!r:.80}")

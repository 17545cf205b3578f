"""Turning what users and files give for an attribute into the type that its operator declares."""

import array
import dis
import inspect
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from refluid.ir import (
    BlockRef,
    Bools,
    Floats,
    Long,
    Longs,
    Strings,
    dtype_code,
    to_dtype,
)


def scalar(value: Any) -> Any:
    """An array of one element, such as a fetched result, as its number. Anything else as it is."""
    return value.item() if isinstance(value, np.ndarray) and value.size == 1 else value


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    value = scalar(value)
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return int(value)
    return operator.index(value)


def _single(value: Any) -> float:
    # Files hold float32, so a program computes the same before and after it is saved.
    return array.array("f", [scalar(value) + 0])[0]


def _singles(values: Iterable[Any]) -> Floats:
    # In one pass, because `assign_value` may list a whole table.
    return Floats(array.array("f", list(values)))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _list_of(kind: type, element: Callable[[Any], Any]) -> Callable[[Iterable[Any]], Any]:
    return lambda values: kind(map(element, values))


CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    bool: bool,
    int: _integer,
    float: _single,
    str: _text,
    Long: lambda value: Long(_integer(value)),
    BlockRef: BlockRef,
    np.dtype: to_dtype,
    np.dtype | None: lambda value: (
        None if isinstance(value, int) and value < 0 else to_dtype(value)
    ),
    list[bool]: _list_of(Bools, bool),
    list[int]: _list_of(list, _integer),
    list[float]: _singles,
    list[str]: _list_of(Strings, _text),
    Longs: _list_of(Longs, _integer),
}
"""By annotation. A class member with any other annotation is not an attribute."""

_TYPES = "bool, int, float, str, np.dtype, list[bool], list[int], list[float] or list[str]"


def annotations_of(cls: type) -> dict[str, Any]:
    """Those of a class and its bases, with strings evaluated."""
    return {
        name: _evaluated(annotation, base) if isinstance(annotation, str) else annotation
        for base in reversed(cls.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
    }


def _evaluated(text: str, owner: type) -> Any:
    """The text stays if it names what only a type checker sees, as no attribute's type does."""
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        found = eval(text, {"np": np, "numpy": np, **module})
    except (NameError, AttributeError, SyntaxError, TypeError):
        return text
    return _evaluated(found, owner) if isinstance(found, str) and found != text else found


def untyped_members(cls: type, annotations: dict[str, Any]) -> frozenset[str]:
    """The members that look like attributes, but have no attribute's type.

    One that is private, is a ClassVar, or that a method assigns is plainly the class's own.
    """
    methods = [m for base in cls.__mro__ for m in vars(base).values() if inspect.isfunction(m)]
    code = (each for method in methods for each in dis.get_instructions(method))
    names = {n for n, a in annotations.items() if n[0] != "_" and "ClassVar" not in str(a)}
    return frozenset(names and names - {c.argval for c in code if c.opname == "STORE_ATTR"})


def unknown_type(op_type: str, name: str) -> str:
    return (
        f"{op_type}: {name} cannot be an attribute, as its type is none of {_TYPES}. "
        "Give it one of those, or annotate it with ClassVar if it is no attribute"
    )


def stored_form(value: Any) -> Any:
    """An attribute as a program holds it: a dtype is its code, and no dtype is -1."""
    if isinstance(value, np.dtype):
        return int(dtype_code(value))
    return -1 if value is None else value

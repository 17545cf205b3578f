"""Variables that stand for the Python numbers, lists and ranges that depend on a tensor."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from refluid.fluid import layers
from refluid.fluid.framework import Variable
from refluid.ir import VarType, to_dtype

NUMBERS = (int, float, np.number, np.bool_)


class Number(Variable):
    """Follows Python's arithmetic: it takes a tensor's dtype, and `/` gives a float."""


def _arithmetic(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, (Variable, *NUMBERS)):
            return NotImplemented
        if isinstance(other, Variable) and not isinstance(other, Number):
            return getattr(Variable, name)(layers.cast(self, other.dtype), other)
        is_float = "truediv" in name or "f" in (dtype_of(self).kind, dtype_of(other).kind)
        left = layers.cast(self, "float32" if is_float else "int64")
        return as_number(getattr(Variable, name)(left, other))

    return method


for _name in (
    *("add", "sub", "mul", "truediv", "pow", "radd", "rsub", "rmul", "rtruediv", "rpow"),
    *("floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"),
):
    setattr(Number, f"__{_name}__", _arithmetic(f"__{_name}__"))


class List(Variable):
    """A tensor array that is used as a list."""

    def append(self, item: Any) -> None:
        layers.array_write(as_tensor(item), layers.array_length(self), self)

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def pop(self, index: int = -1) -> None:
        raise NotImplementedError("pop() on a list whose length depends on a tensor")

    def __getitem__(self, index: Any) -> Any:
        return layers.array_read(self, self._position(index))

    def __setitem__(self, index: Any, item: Any) -> None:
        layers.array_write(as_tensor(item), self._position(index), self)

    def _position(self, index: Any) -> Any:
        if isinstance(index, slice):
            raise NotImplementedError("a slice of a list whose length depends on a tensor")
        count = length(self)
        return (count + as_number(layers.cast(as_tensor(index), "int64"))) % count


@dataclass
class Items:
    """A sequence whose length is a tensor."""

    count: Any
    at: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("only a `for` statement can go over a number of items that is a tensor")


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function inside plain lists, tuples and dicts. Any other object is a leaf."""
    if type(value) in (dict, OrderedDict):
        return type(value)((key, mapped(function, item)) for key, item in value.items())
    if type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return getattr(value, "_make", type(value))([mapped(function, item) for item in value])
    return function(value)


def leaves(value: Any) -> list[Any]:
    """What `mapped` would apply its function to."""
    found: list[Any] = []
    mapped(found.append, value)
    return found


def as_number(variable: Any) -> Any:
    """Have a variable that was just made act as a Python number."""
    variable.__class__ = Number
    return variable


def as_list(items: list[Any]) -> Any:
    """A tensor array with these entries."""
    array = layers.create_array(dtype_of(items[0]) if items else "float32")
    array.__class__ = List
    array.extend(items)
    return array


def as_tensor(value: Any, dtype: Any = None) -> Any:
    """A variable as it is, and a Python number or an array as a constant."""
    if isinstance(value, Variable):
        return value
    if isinstance(value, np.ndarray):
        return layers.assign(value)
    return as_number(layers.fill_constant([1], dtype or dtype_of(value), value))


def dtype_of(value: Any) -> np.dtype:
    """The dtype of a variable, or that which a Python number gets."""
    if isinstance(value, Variable):
        return to_dtype(value.dtype)
    return np.dtype("float32") if type(value) is float else np.asarray(value).dtype


def truth(variable: Any) -> Any:
    """`bool(variable)`, as one boolean."""
    if any(size > 1 for size in variable.shape):
        raise AssertionError(
            f"{variable.name!r} has the shape {list(variable.shape)}, so it is not one truth "
            "value; reduce it first"
        )
    if variable.dtype != VarType.BOOL:
        variable = variable != 0 if isinstance(variable, Number) else variable > 0
    return as_number(
        layers.assign(variable) if variable.shape == (1,) else layers.reshape(variable, [1])
    )


def size(variable: Any, axis: int) -> Any:
    """One size of a variable: an int if it is declared, or else a tensor."""
    declared = variable.shape[axis]
    return declared if declared >= 0 else as_number(layers.shape(variable)[axis])


def length(value: Any) -> Any:
    """`len`."""
    if isinstance(value, Items):
        return value.count
    if not isinstance(value, Variable):
        return len(value)
    is_array = value.type == VarType.LOD_TENSOR_ARRAY
    return as_number(layers.array_length(value)) if is_array else size(value, 0)


def items(value: Any) -> Any:
    """A variable as a list of its rows, or as Items if their number is not known."""
    if not isinstance(value, Variable):
        return value
    count, at = length(value), value.__getitem__
    return Items(count, at) if isinstance(count, Variable) else list(map(at, range(count)))

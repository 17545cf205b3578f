"""The object `_static` of rewritten code: `flow`, and what its calls and attributes become."""

import builtins
import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from refluid.fluid import layers
from refluid.fluid.dygraph import container
from refluid.fluid.dygraph.base import to_variable
from refluid.fluid.dygraph.dygraph_to_static import flow, stand_ins
from refluid.fluid.dygraph.dygraph_to_static.rewriting import rewritten
from refluid.fluid.dygraph.dygraph_to_static.stand_ins import Items, as_number, items, length
from refluid.fluid.dygraph.layers import Layer, call_layer
from refluid.fluid.framework import Variable

# Code that never branches on a tensor, nor calls a user's code that might.
_LIBRARIES = {"refluid", "numpy", *sys.stdlib_module_names} - {"contextlib"}
_TAKING_FUNCTIONS = layers.cond, layers.case, layers.switch_case, layers.while_loop


def converted(function: Any) -> Any:
    """What to call in place of a function or a layer while a program is built."""
    if isinstance(function, Layer) and type(function).__call__ is Layer.__call__:
        return lambda *args, **kwargs: call_layer(
            function, converted(function.forward), args, kwargs
        )
    if isinstance(function, MethodType):
        return MethodType(converted(function.__func__), function.__self__)
    if isinstance(function, partial):
        return partial(converted(function.func), *function.args, **function.keywords)
    if id(function) in _REPLACEMENTS:
        return partial(_replaced, function)
    if any(function is layer for layer in _TAKING_FUNCTIONS):
        return partial(_with_converted_bodies, function)
    if not isinstance(function, FunctionType):
        is_users = isinstance(inspect.getattr_static(type(function), "__call__", 0), FunctionType)
        return (
            converted(function.__call__)
            if is_users and not isinstance(function, type)
            else function
        )
    module = function.__globals__.get("__name__", "")
    if module.partition(".")[0] in _LIBRARIES and module != container.__name__:
        return function
    if inspect.isgeneratorfunction(function) or function.__code__.co_name == "<lambda>":
        return function
    if "_static" in function.__code__.co_freevars:
        return function
    try:
        return rewritten(function, Static)
    except OSError:
        raise OSError(
            f"the source of {function.__qualname__} is needed to translate it; put it in a file"
        ) from None


def attribute(owner: Any, name: str) -> Any:
    """`shape`, `numpy` or `detach`, as a variable of imperative mode has them."""
    if not isinstance(owner, Variable):
        return getattr(owner, name)
    if name == "shape":
        return [stand_ins.size(owner, axis) for axis in range(len(owner.shape))]

    def detached() -> Any:
        copy = layers.assign(owner)
        copy.stop_gradient = True
        return copy

    return detached


def known(value: Any) -> Any:
    """The condition of a comprehension, which cannot wait for the run."""
    if isinstance(value, Variable):
        raise NotImplementedError(
            "a comprehension's `if` depends on a tensor; use a `for` statement"
        )
    return value


def _replaced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if function is to_variable:
        value = args[0] if args else kwargs["value"]
        return layers.assign(value) if isinstance(value, np.ndarray) else value
    spread = (
        args[0] if function in (min, max, any, all) and isinstance(args[0], list | tuple) else ()
    )
    is_static = any(isinstance(each, Variable | Items) for each in (*args, *spread))
    return (_REPLACEMENTS[id(function)] if is_static else function)(*args, **kwargs)


def _with_converted_bodies(layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def prepared(value: Any) -> Any:
        # A static `while_loop` overwrites its variables, which an imperative one does not.
        if isinstance(value, Variable):
            return layers.assign(value) if layer is layers.while_loop else value
        return converted(value) if callable(value) else value

    return layer(*stand_ins.mapped(prepared, args), **stand_ins.mapped(prepared, kwargs))


def _range(*bounds: Any) -> Items:
    numbers = [_int(bound) if isinstance(bound, Variable) else bound for bound in bounds]
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    sign = flow.choose(step > 0, lambda: 1, lambda: -1)
    count = stand_ins.as_tensor((stop - start + step - sign) * sign) // (step * sign)
    return Items(count, lambda index: start + index * step)


def _enumerate(sequence: Any, start: int = 0) -> Any:
    if not isinstance(rows := items(sequence), Items):
        return enumerate(rows, start)
    return Items(rows.count, lambda index: (index + start, rows.at(index)))


def _zip(*sequences: Any) -> Any:
    if not any(isinstance(items(each), Items) for each in sequences):
        return zip(*map(items, sequences))
    readers = [each.at if isinstance(each, Items) else each.__getitem__ for each in sequences]
    count = _extreme(lambda x, y: x < y, *map(length, sequences))
    return Items(count, lambda index: tuple(read(index) for read in readers))


def _reversed(sequence: Any) -> Any:
    if not isinstance(rows := items(sequence), Items):
        return reversed(rows)
    return Items(rows.count, lambda index: rows.at(rows.count - 1 - index))


def _extreme(beats: Callable[[Any, Any], Any], *values: Any) -> Any:
    def better(best: Any, other: Any) -> Any:
        return flow.choose(beats(other, best), lambda: other, lambda: best)

    return reduce(better, items(values[0]) if len(values) == 1 else values)


def _folded(join: Callable[[Any, Any], Any], values: Any) -> Any:
    return flow.boolean(reduce(lambda x, y: join(x, lambda: y), items(values)))


def _number(dtype: str, variable: Any) -> Any:
    return as_number(layers.cast(layers.reshape(variable, [1]), dtype))


def _print(*values: Any, **options: Any) -> None:
    words = " ".join(str(value) for value in values if not isinstance(value, Variable))
    for value in values:
        if isinstance(value, Variable):
            layers.Print(value, message=words)


_int = partial(_number, "int64")
_BUILTINS: dict[str, Callable[..., Any]] = {
    "all": partial(_folded, flow.both),
    "any": partial(_folded, flow.either),
    "bool": flow.boolean,
    "enumerate": _enumerate,
    "float": partial(_number, "float32"),
    "int": _int,
    "len": length,
    "list": lambda sequence: list(items(sequence)),
    "max": partial(_extreme, lambda x, y: x > y),
    "min": partial(_extreme, lambda x, y: x < y),
    "print": _print,
    "range": _range,
    "reversed": _reversed,
    "zip": _zip,
}
_REPLACEMENTS = {id(getattr(builtins, name)): ours for name, ours in _BUILTINS.items()}
_REPLACEMENTS[id(to_variable)] = layers.assign


class Static:
    """Every name that rewritten code uses."""

    State, branch, repeat, iterate = flow.State, flow.branch, flow.repeat, flow.iterate
    choose, both, either, negate = flow.choose, flow.both, flow.either, flow.negate
    converted, attribute, items, known = converted, attribute, items, known

"""Decorators that keep the signature of the function that they wrap."""

import functools
from collections.abc import Callable
from contextlib import contextmanager
from typing import Any

Function = Callable[..., Any]


def wrap_decorator(decorator_func: Callable[[Function], Function]) -> Function:
    """The same decorator, with results that have their function's name, signature and text."""

    def decorate(func: Function) -> Function:
        @functools.wraps(func)
        def call(*args: Any, **kwargs: Any) -> Any:
            return decorator_func(func)(*args, **kwargs)

        return call

    return decorate


signature_safe_contextmanager = contextmanager

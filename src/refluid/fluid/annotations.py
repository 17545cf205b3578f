"""Decorators that describe a function's status."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

__all__ = ["deprecated"]


def deprecated(since: str, instead: str, extra_message: str = "") -> Callable[[Any], Any]:
    """Have each call of a function name its successor on standard error."""

    def decorate(function: Any) -> Any:
        notice = f"{function.__name__} has been deprecated since {since}; use {instead}."

        @wraps(function)
        def announced(*args: Any, **kwargs: Any) -> Any:
            print(f"{notice}\n{extra_message}".rstrip(), file=sys.stderr)
            return function(*args, **kwargs)

        return announced

    return decorate

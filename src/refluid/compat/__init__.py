"""Lets programs of Fluid's time run: the `paddle` alias, and names that have since been removed.

This package is also what those programs know as `paddle.compat`, so it exports that module's names.
"""

from refluid.compat.python2 import (
    floor_division,
    get_exception_message,
    int_type,
    long_type,
    round,
    to_bytes,
    to_text,
)

__all__ = [
    "floor_division",
    "get_exception_message",
    "int_type",
    "long_type",
    "round",
    "to_bytes",
    "to_text",
]

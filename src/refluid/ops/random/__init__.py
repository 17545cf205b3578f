"""Operators that draw random numbers."""

from refluid.ops.random import dropout, fill

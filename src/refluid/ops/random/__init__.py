"""Operators that draw random numbers."""

from refluid.ops.random import candidates, choices, dropout, fill

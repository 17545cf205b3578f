"""Operators on variable-length sequences."""

from refluid.ops.sequence import expand

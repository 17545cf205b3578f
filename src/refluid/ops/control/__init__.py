"""Tensor arrays, rank tables, and operators that act on the world."""

from refluid.ops.control import arrays, branches, callbacks, memory, rank_tables, scans

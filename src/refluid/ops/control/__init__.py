"""Tensor arrays, rank tables, and operators that act on the world."""

from refluid.ops.control import arrays, branches, callbacks, memory, places, rank_tables, scans

"""Reusing the memory that a run frees. Fresh pages cost as much as the arithmetic on them."""

import ctypes
import platform
from functools import cache

from refluid.backends.cpu import settings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGEST_IN_HEAP = 32 << 20  # bytes, the most that glibc allows
_MOST_KEPT = 512 << 20  # free, at the top of the heap


@cache
def retain_freed_memory() -> None:
    """Have glibc serve arrays of up to 32 MB from its heap, and keep what a run frees."""
    if settings.retains_memory() and _is_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_IN_HEAP)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)


def release_freed_memory() -> None:
    """Give back what is free now, such as the scratch of packing weights."""
    if _is_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _is_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"

"""The environment variables that tune the CPU back end. No result depends on them."""

import os


def limits_blas() -> bool:
    """Whether NumPy's BLAS is held to one thread, in the whole process, once the pool starts.

    Its threads spin after each product, on the cores that the pool's need.
    """
    return bool(_number("REFLUID_LIMIT_BLAS", 1))


def retains_memory() -> bool:
    """Whether the C library is told to keep freed memory for the next run."""
    return bool(_number("REFLUID_RETAIN_MEMORY", 1))


def embedding_cache_bytes() -> int:
    """How much each recurrence that is fed by an embedding may keep of projected rows."""
    return _number("REFLUID_EMBEDDING_CACHE_MB", 32) << 20


def compiles() -> bool:
    """False under NUMBA_DISABLE_JIT=1, where a kernel's loops would run as plain Python."""
    value = os.environ.get("NUMBA_DISABLE_JIT", "").strip()
    return not (value.isdecimal() and int(value))


def _number(name: str, default: int) -> int:
    value = os.environ.get(name, "").strip() or str(default)
    if not value.isdecimal():
        raise ValueError(f"{name} is {value!r}; set it to a whole number, where 0 means off")
    return int(value)

"""This process's share of the machine's cores, which other ranks may be using too."""

import os
from functools import cache


def allowed_cores() -> set[int]:
    """The cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@cache
def thread_budget() -> int:
    """How many threads may compute at once: as the environment says, or one for each core."""
    for name in ("REFLUID_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(name, "").partition(",")[0].strip()
        if value.isdecimal() and int(value):
            return int(value)
    return len(allowed_cores())


def share_cores(processes: int) -> None:
    """Take an equal share of the cores, for BLAS too, unless a number of threads has been set."""
    from threadpoolctl import ThreadpoolController

    os.environ.setdefault("OMP_NUM_THREADS", str(max(len(allowed_cores()) // processes, 1)))
    thread_budget.cache_clear()
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        library.set_num_threads(min(library.num_threads, thread_budget()))

"""Arrays of any size between ranks. Open MPI counts in 32 bits, so a large one goes in parts.

Every rank makes the same calls, after `ranks.meet`. The arrays are contiguous.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refluid.distributed import ranks

Array = NDArray[Any]
MAX_BYTES = 1 << 30


def broadcast(array: Array, root: int) -> None:
    """Overwrite the array with that of rank `root`."""
    for part in _parts(_bytes(array)) if ranks.count() > 1 else ():
        ranks.world().Bcast(part, root)


def reduce(array: Array, reduction: str) -> None:
    """Overwrite the array with the ranks' "sum", "prod", "max" or "min"."""
    if ranks.count() > 1:
        from mpi4py import MPI

        for part in _parts(array.reshape(-1)):
            ranks.world().Allreduce(MPI.IN_PLACE, part, getattr(MPI, reduction.upper()))


def all_to_all(outgoing: Sequence[Array], counts: Sequence[int]) -> Array:
    """Send `outgoing[r]` to each rank r. Returns the `counts[r]` rows from each, end to end."""
    own = outgoing[ranks.rank()]
    joined = np.empty((sum(counts), *own.shape[1:]), own.dtype)
    incoming = np.split(joined, np.cumsum(counts)[:-1])
    incoming[ranks.rank()][...] = own
    others = [other for other in range(ranks.count()) if other != ranks.rank()]
    requests = [ranks.world().Irecv(p, r) for r in others for p in _parts(_bytes(incoming[r]))]
    requests += [ranks.world().Isend(p, r) for r in others for p in _parts(_bytes(outgoing[r]))]
    for request in requests:
        request.Wait()
    return joined


def _parts(flat: Array) -> list[Array]:
    step = MAX_BYTES // flat.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)

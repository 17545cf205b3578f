"""The grid of a kernel that adds terms up by `source/sums.cu`."""

from typing import Any

import numpy as np

from refluid.backends.cuda.launch import THREADS, per_thread
from refluid.values.device import cupy

_BLOCKS_WANTED = 512  # a few for each of a large GPU's processors
_FEWEST_TERMS = 8  # for each thread, before more blocks are worth their partial sums


@per_thread
def tickets() -> Any:
    """Counters by which blocks find the last of them. Every kernel leaves them at zero."""
    return cupy().zeros(_BLOCKS_WANTED, np.uint32)


def _power_of_two(least: int, most: int) -> int:
    return min(1 << max(least - 1, 0).bit_length(), most)


class SumGrid:
    """For `count` kinds of sums. With `across`, neighbours in memory go to different results."""

    def __init__(
        self, results: int, terms: int, across: bool, dtype: np.dtype, count: int = 1
    ) -> None:
        if across:
            wide = _power_of_two(results, 32)
        else:
            wide = THREADS // _power_of_two(max(terms // _FEWEST_TERMS, min(terms, 32)), THREADS)
        columns = -(-results // wide)
        rows = min(_BLOCKS_WANTED // max(columns, 1), terms * wide // THREADS // _FEWEST_TERMS)
        self.blocks, self._dtype = (columns, max(rows, 1)), dtype
        self._sizes = results, terms, wide, across
        self._partials = results * count * rows if rows > 1 else 0

    def arguments(self) -> tuple[Any, ...]:
        """Those of SUM_PARAMETERS."""
        if not self._partials:
            return *self._sizes, None, None
        return *self._sizes, cupy().empty(self._partials, self._dtype), tickets()

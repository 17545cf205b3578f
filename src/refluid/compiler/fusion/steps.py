"""How many rows a tensor in a scan has at each step: a Level with one sequence for each step."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from refluid.compiler.fusion.statements import Shape
from refluid.compiler.fusion.tensors import SymbolicTensor
from refluid.values import Level

FLOAT = np.dtype("float32")  # of every compiled scan


@lru_cache(64)
def uniform(steps: int, rows: int) -> Level:
    """The same number of rows at every step."""
    return Level(np.arange(steps + 1) * rows)


def sized(rows: Level, tail: Sequence[int]) -> tuple[Shape, Level | None]:
    """The `shape` and the `rows` of a tensor that has so many rows at each step."""
    is_uniform = rows.total == rows.count * rows.longest
    return (int(rows.offsets[1]), *tail), None if is_uniform else rows


def rows_by_step(tensor: SymbolicTensor) -> Level:
    assert tensor.trace.steps is not None
    return tensor.rows or uniform(tensor.trace.steps, tensor.shape[0])

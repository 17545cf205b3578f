"""Checking the matrices that a kernel is given, and making those that it needs."""

import numpy as np

from refluid.backends.cpu.gemm.tile import address_of
from refluid.backends.cpu.jit import Matrix, OutMatrix, allocating, helper, inlined
from refluid.backends.cpu.simd import LANES, vectors

NO_MATRIX = np.empty((0, 0), np.float32)  # to compiled code, a matrix that is not given has no rows


def rows_of(matrix: Matrix) -> Matrix:
    """The matrix itself if each of its rows is contiguous, and otherwise such a copy."""
    contiguous = matrix.strides[1] == 4 or matrix.shape[1] == 1 or not matrix.size
    return matrix if contiguous else matrix.copy()


@inlined
def even_step(size: int, most: int) -> int:
    """The step that crosses `size` in the fewest nearly equal steps of at most `most`."""
    steps = (size + most - 1) // most
    return (size + steps - 1) // steps if size else 1


@helper
def need_shape(matrix: Matrix, rows: int, width: int) -> None:
    """Refuse a matrix of another shape, or whose rows are not contiguous."""
    contiguous = matrix.strides[1] == 4 or width <= 1 or not rows
    if matrix.shape != (rows, width) or not contiguous:
        raise ValueError("the shapes do not fit")


@helper
def need_shape_if_given(matrix: Matrix, rows: int, width: int) -> None:
    """As `need_shape`, but a matrix without rows passes."""
    if len(matrix):
        need_shape(matrix, rows, width)


@allocating
def scratch_buffer(count: int, width: int) -> OutMatrix:
    """An uninitialised matrix of aligned rows, each padded to whole vectors."""
    width = (width + LANES - 1) // LANES * LANES
    buffer = np.empty(count * width + LANES, np.float32)
    start = -address_of(vectors(buffer, 0)) // 4 % LANES
    return buffer[start : start + count * width].reshape((count, width))

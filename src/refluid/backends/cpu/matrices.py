"""Checking, making and turning matrices in compiled code."""

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.tile import address_of, transpose, window
from refluid.backends.cpu.jit import (
    Cube,
    Matrix,
    OutCube,
    OutMatrix,
    Part,
    allocating,
    helper,
    inlined,
    kernel,
    portion,
)
from refluid.backends.cpu.simd import LANES, vectors
from refluid.backends.cpu.target import REGISTER_LANES

NO_MATRIX = np.empty((0, 0), np.float32)  # to compiled code, a matrix that is not given has no rows
_TURNING = 16  # multiply-adds that take as long as transposing one number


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


@helper
def copy_columns(source: Matrix, target: OutMatrix) -> None:
    """Copy a matrix whose columns are contiguous into the corner of one whose rows are."""
    (height, width), side, columns = source.shape, REGISTER_LANES, source.T
    if min(height, width) < side:
        for row in range(height):
            for column in range(width):
                target[row, column] = source[row, column]
        return
    for left in range(0, width, LANES):  # whole cache lines of the target at a time
        for top in range(0, height, side):
            for start in range(left, min(left + LANES, width), side):
                row, column = min(top, height - side), min(start, width - side)  # the last overlap
                transpose(window(columns, column, row), window(target, row, column))


@kernel
def _transpose_each(matrices: Cube, out: OutCube, part: Part) -> None:
    for i in portion(len(out), part, 1):
        copy_columns(matrices[i].T, out[i])


def transposed(matrices: Cube) -> OutCube:
    """A copy with the last two axes swapped, on the pool."""
    out = np.empty(matrices.mT.shape, np.float32)
    pool.share(_transpose_each, out.size * _TURNING, np.ascontiguousarray(matrices), out)
    return out

"""The matrix product, with a bias and an epilogue, on the pool.

Weights are packed once, as `Packed`. With those, a row's result has the same bits whichever other
rows it is computed with.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from refluid.backends.cpu import pool
from refluid.backends.cpu.gemm.product import pack_panels, product, products
from refluid.backends.cpu.gemm.tile import ROWS
from refluid.backends.cpu.jit import Cube, Matrix, OutCube, OutMatrix
from refluid.backends.cpu.matrices import NO_MATRIX, rows_of
from refluid.backends.cpu.pointwise.calling import NO_EPILOGUE, Epilogue
from refluid.backends.cpu.simd import LANES

_PACKING = 16  # multiply-adds that take as long as packing one number
_READING = 4  # rows that are multiplied in the time that reading the weights takes
_NO_PANELS = np.empty((0, 0, LANES), np.float32)


class Packed(NamedTuple):
    """A matrix laid out for the right side of products."""

    panels: Cube
    shape: tuple[int, int]
    product: Callable[..., None]  # the kernel that reads this layout
    option: Any = NO_MATRIX  # what that takes between the two operands


def pack(matrix: Matrix) -> Packed:
    """Lay a matrix out as panels of LANES columns. Pass `matrix.T` for its transpose."""
    depth, width = matrix.shape
    panels = pool.empty_aligned(-(-width // LANES), depth, LANES)
    work = matrix.size * _PACKING  # a small model's weights are not worth starting the pool for
    pool.share(
        pack_panels, work, _lined(matrix), panels.reshape(-1, LANES), count=pool.shares(work)
    )
    return Packed(panels, (depth, width), product)


def matmul(
    x: Matrix,
    y: Matrix | Packed,
    bias: Matrix | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
    out: OutMatrix | None = None,
    parts: int = 0,
) -> OutMatrix:
    """x @ y + bias, in so many parts or as many as pay. `out` may be columns of a wider array."""
    (height, depth), width = x.shape, y.shape[1]
    out = pool.empty_aligned(height, width) if out is None else out
    if out.shape[1] != width:
        raise ValueError("the shapes do not fit")
    shift, work = NO_MATRIX if bias is None else bias.ravel()[None], x.size * width
    if isinstance(y, Packed):
        work = max(height, _READING) * depth * width
        pool.share(
            y.product, work, rows_of(x), y.option, y.panels, shift, epilogue, out, count=parts
        )
        return out
    # Each part copies all of one operand, so there are no more parts than threads.
    parts = parts or min(pool.parts(work), pool.threads() * (work // pool.LONGEST + 1))
    if parts == 1 and bias is None and not epilogue[0] and min(out.shape) <= ROWS:
        return np.matmul(_lined(x), y, out=out)  # an operand is used too seldom to be worth packing
    pool.share(product, work, _lined(x), _lined(y), _NO_PANELS, shift, epilogue, out, count=parts)
    return out


def multiplier(rows: int, y: Matrix | Packed) -> Callable[..., OutMatrix]:
    """`matmul` by y, of any array with so many rows. A small product skips its decisions."""
    (depth, width), work = y.shape, max(rows, _READING) * y.shape[0] * y.shape[1]
    if not isinstance(y, Packed) or work >= 2 * pool.PART_GRAIN:
        return lambda x, bias: matmul(x.reshape(rows, depth), y, bias)

    def at_once(x: Matrix, bias: Matrix | None) -> OutMatrix:
        x, out = np.ascontiguousarray(x).reshape(rows, depth), np.empty((rows, width), np.float32)
        shift = NO_MATRIX if bias is None else bias.ravel()[None]
        y.product(x, y.option, y.panels, shift, NO_EPILOGUE, out, pool.WHOLE)
        return out

    return at_once


def batched(x: Cube, y: Cube) -> OutCube:
    """x[i] @ y[i] for each i, on the pool."""
    if len(x) != len(y):
        raise ValueError("the shapes do not fit")
    out = np.empty((*x.shape[:2], y.shape[2]), np.float32)
    x, y = (each if 4 in each.strides[1:] else each.copy() for each in (x, y))
    pool.share(products, out.size * x.shape[2], x, y, out)
    return out


def _lined(matrix: Matrix) -> Matrix:
    """With contiguous rows or contiguous columns."""
    return matrix if 4 in matrix.strides else matrix.copy()


def columns_of(y: Packed, span: slice) -> Packed:
    """Some columns, which must start on a panel."""
    panels = y.panels[span.start // LANES : -(-span.stop // LANES)]
    return y._replace(panels=panels, shape=(y.shape[0], span.stop - span.start))

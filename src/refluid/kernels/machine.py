"""An interpreter that takes a short program on matrices through all the steps of a loop.

An instruction is an opcode, and three rows of integers that say where `out`, `a` and `b` are.
Nothing is checked here, so a program must come from `runtime.machine`, which checks every shape.
"""

from typing import Annotated, Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from refluid.kernels import activations, opcodes
from refluid.kernels.activations import activated, exp, slope
from refluid.kernels.jit import Indices, Matrix, OutMatrix, allocating, helper, inlined, kernel
from refluid.kernels.matmul import product
from refluid.kernels.segments import _softmax, _spread, _sums
from refluid.kernels.simd import LANES, Vector, load, splat, sqrt, store, total, where_greater

Table = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "A", readonly=True)]
Operands = Annotated[NDArray[np.int64], types.Array(types.int64, 3, "A", readonly=True)]

# An operand's fields. ROWS and STARTS are rows of a table of offsets, which has a column for each
# step: the first says how many rows the operand has, and the other how many PITCHes in they begin.
ADDRESS, ROWS, STARTS, PITCH, WIDTH, STRIDE = range(6)


@intrinsic
def _array_at(_: Any, kind: Any, address: Any, shape: Any, strides: Any) -> Any:
    """Memory that someone else keeps alive, as an array. Addresses and strides are in bytes."""
    result = types.Array(kind.dtype, len(shape), "A")

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(result)(context, builder)
        array.data = builder.inttoptr(arguments[1], array.data.type)
        array.shape, array.strides = arguments[2:]
        array.itemsize = array.itemsize.type(kind.dtype.bitwidth // 8)
        array.nitems = array.nitems.type(1)
        for size in cgutils.unpack_tuple(builder, array.shape):
            array.nitems = builder.mul(array.nitems, size)
        return array._getvalue()

    sizes = types.UniTuple(types.int64, len(shape))
    return result(kind, types.int64, sizes, sizes), lower


@inlined
def _address(operand: Indices, offsets: Table, step: int) -> int:
    return operand[ADDRESS] + offsets[operand[STARTS], step] * operand[PITCH]


@allocating
def _matrix(operand: Indices, offsets: Table, step: int) -> OutMatrix:
    rows = offsets[operand[ROWS], step + 1] - offsets[operand[ROWS], step]
    address = _address(operand, offsets, step)
    return _array_at(np.float32, address, (rows, operand[WIDTH]), (operand[STRIDE], 4))


@inlined
def _vector(x: Matrix, row: int, column: int) -> Vector:
    return splat(x[row, 0]) if x.shape[1] == 1 else load(x, row, column)


@inlined
def _lanewise(opcode: int, a: Vector, b: Vector) -> Vector:
    if opcode == opcodes.ADD:
        return a + b
    if opcode == opcodes.MULTIPLY:
        return a * b
    if opcode >= opcodes.SIGMOID_SLOPE:
        return a * slope(activations.SIGMOID + opcode - opcodes.SIGMOID_SLOPE, b)
    if opcode >= opcodes.SIGMOID:
        return activated(activations.SIGMOID + opcode - opcodes.SIGMOID, a)
    if opcode == opcodes.SUBTRACT:
        return a - b
    if opcode == opcodes.COPY:
        return a
    if opcode == opcodes.DIVIDE:
        return a / b
    if opcode == opcodes.EXP:
        return exp(a)
    if opcode == opcodes.SQRT:
        return sqrt(a)
    if opcode == opcodes.GREATER:
        return where_greater(a, b, 1, 0)
    tie = a * 0.5 + b * 0.5  # or NaN, if either is
    if opcode == opcodes.MAXIMUM:
        return where_greater(a, b, a, where_greater(b, a, b, tie))
    return where_greater(a, b, b, where_greater(b, a, a, tie))


@inlined
def _each(opcode: int, out: OutMatrix, a: Matrix, b: Matrix) -> None:
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            value = _lanewise(opcode, _vector(a, row, column), _vector(b, row, column))
            store(out, row, column, value)


@helper
def _elementwise(opcode: int, out: OutMatrix, a: Matrix, b: Matrix) -> None:
    """The commonest instructions get a loop each, in which there is nothing left to decide."""
    if opcode == opcodes.ADD:
        _each(opcodes.ADD, out, a, b)
    elif opcode == opcodes.MULTIPLY:
        _each(opcodes.MULTIPLY, out, a, b)
    else:
        _each(opcode, out, a, b)


@helper
def _pad(out: OutMatrix, a: Matrix) -> None:
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, load(a, row, column) if row < len(a) else splat(0))


@helper
def _dots(out: OutMatrix, a: Matrix, b: Matrix) -> None:
    for row in range(len(out)):
        terms = splat(0)
        for column in range(0, a.shape[1], LANES):
            terms += load(a, row, column) * load(b, row, column)
        out[row, 0] = total(terms)


@helper
def _largest(out: OutMatrix, a: Matrix) -> None:
    for row in range(len(out)):
        top = a[row, 0]
        for column in range(1, a.shape[1]):
            top = max(top, a[row, column])
        out[row, 0] = top


@kernel
def run(
    program: Indices, operands: Operands, offsets: Table, first: int, end: int, direction: int
) -> None:
    """Run the program at the steps `range(first, end, direction)`."""
    nothing = _array_at(np.float32, 0, (0, 0), (0, 4))
    for step in range(first, end, direction):
        for i in range(len(program)):
            opcode, out = program[i], _matrix(operands[i, 0], offsets, step)
            a, b = _matrix(operands[i, 1], offsets, step), _matrix(operands[i, 2], offsets, step)
            other = _address(operands[i, 2], offsets, step)
            if opcode < opcodes.PAD:
                _elementwise(opcode, out, a, b)
            elif opcode == opcodes.PRODUCT:
                shape = (out.shape[1] + LANES - 1) // LANES, a.shape[1], LANES
                panels = _array_at(np.float32, other, shape, (4 * LANES * shape[1], 4 * LANES, 4))
                product(a, nothing, panels, nothing, activations.IDENTITY, out)
            elif opcode == opcodes.PAD:
                _pad(out, a)
            elif opcode == opcodes.DOTS:
                _dots(out, a, b)
            elif opcode == opcodes.LARGEST:
                _largest(out, a)
            else:
                sequences = _array_at(np.int64, other, (len(b) + 1,), (8,))
                if opcode == opcodes.SUMS:
                    _sums(a, sequences, out)
                elif opcode == opcodes.SPREAD:
                    _spread(a, sequences, out)
                else:
                    _softmax(a.T, sequences, out.T)

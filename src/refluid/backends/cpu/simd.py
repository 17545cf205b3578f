"""A vector of floats that compiled Python can hold in registers and do arithmetic on.

It is one of LLVM's portable vectors, which become AVX-512, AVX2, SSE2 or NEON instructions.
`+ - * /` take vectors and numbers alike, and `a * b + c` is one fused instruction.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from refluid.backends.cpu.target import REGISTER_LANES

LANES = 2 * REGISTER_LANES  # two registers, so that one broadcast feeds two multiplications
PAGE = 4096  # bytes

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"Vector{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, FLOATS)


_VECTOR = _VectorType()
Vector = Annotated[Any, _VECTOR]
Vectors = Annotated[Any, types.CPointer(_VECTOR)]
"""Aligned memory, indexed by whole vectors."""


def broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """Emit a vector with this scalar in every lane."""
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, lanes)(None))


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """Emit a call to one of LLVM's own functions."""
    declared = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), arguments)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code for a function of vectors, in which a number stands for a vector full of it."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def as_vector(value: Any, kind: Any) -> Any:
            if kind == _VECTOR:
                return value
            return broadcast(builder, context.cast(builder, value, kind, types.float32))

        return emit(builder, *map(as_vector, arguments, signature.args))

    return lower


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        return lambda a, b: _VECTOR if _VECTOR in (a, b) else None

    lower = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    for pair in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(function, *pair)(lower)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, "i" + _name), _instruction)


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A vector with this number in every lane."""
    return _VECTOR(number), _lanewise(lambda builder, vector: vector)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a > b, and `otherwise` elsewhere (also where either is NaN)."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    return _VECTOR(a, b, then, otherwise), _lanewise(emit)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The greater in each lane, and NaN where either is."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        wins = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(wins, a, b)

    return _VECTOR(a, b), _lanewise(emit)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    """The square root of each lane."""
    name = f"llvm.sqrt.v{LANES}f32"
    return _VECTOR(x), _lanewise(lambda builder, x: call(builder, name, FLOATS, x))


@intrinsic
def low_bits_as_exponent(_: Any, x: Any) -> Any:
    """The floats whose exponent fields are the lowest bits of x's lanes."""

    def emit(builder: Any, x: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(x, _INTS), _INTS([23] * LANES)), FLOATS)

    return _VECTOR(x), _lanewise(emit)


def _across_lanes(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        for bit in range(LANES.bit_length() - 1):
            partners = _INTS([lane ^ 1 << bit for lane in range(LANES)])
            x = combine(builder, x, builder.shuffle_vector(x, x, partners))
        return builder.extract_element(x, _INT(0))

    return _lanewise(emit)


@intrinsic
def total(_: Any, x: Any) -> Any:
    """The sum of a vector's lanes."""
    return types.float32(x), _across_lanes(ir.IRBuilder.fadd)


@intrinsic
def greatest(_: Any, x: Any) -> Any:
    """The greatest of a vector's lanes, of which none is NaN."""

    def greater(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    return types.float32(x), _across_lanes(greater)


def _access(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, ...]:
    """A vector's address, whether its row holds all of it, which lanes it holds, and how many."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    left = builder.sub(builder.extract_value(matrix.shape, 1), arguments[2])
    lanes = _INTS(list(range(LANES)))
    return (
        _address(builder, matrix, *arguments[1:3]),
        builder.icmp_signed(">=", left, left.type(LANES)),
        builder.icmp_signed("<", lanes, broadcast(builder, builder.trunc(left, _INT))),
        left,
    )


def _address(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    offset = builder.mul(row, builder.extract_value(matrix.strides, 0))
    start = builder.gep(builder.bitcast(matrix.data, cgutils.voidptr_t), [offset])
    address = builder.gep(builder.bitcast(start, matrix.data.type), [column])
    return builder.bitcast(address, FLOATS.as_pointer())


def prefetch(builder: Any, address: Any, distance: int = 0) -> None:
    """Emit a request to the second-level cache for the vector so many bytes past an address."""
    start, options = builder.bitcast(address, cgutils.voidptr_t), [*map(_INT, (0, 2, 1))]
    for line in range(distance, distance + 4 * LANES, 64):
        call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(start, [_INT(line)]), *options)


@intrinsic
def fetch_ahead(_: Any, matrices: Any, row: Any, column: Any) -> Any:
    """Ask for the memory a page past [row, column] of each matrix in a tuple. It never faults.

    The processor's own look-ahead stops at the end of each page.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for kind, value in zip(matrices, cgutils.unpack_tuple(builder, arguments[0])):
            matrix = context.make_array(kind)(context, builder, value)
            prefetch(builder, _address(builder, matrix, *arguments[1:]), PAGE)

    return types.void(matrices, types.int64, types.int64), lower


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The vector at matrix[row, column:], with zeros past the row's end. Rows are contiguous."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, whole, mask, _ = _access(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, FLOATS)
        with builder.if_else(whole, likely=True) as (plainly, masked):
            with plainly:
                builder.store(builder.load(address, align=4), result)
            with masked:
                name = f"llvm.masked.load.v{LANES}f32.p0"
                part = call(builder, name, FLOATS, address, _INT(4), mask, FLOATS(None))
                builder.store(part, result)
        return builder.load(result)

    return _VECTOR(matrix, types.int64, types.int64), lower


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector to matrix[row, column:], but not past the row's end. Rows are contiguous."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, whole, mask, left = _access(context, builder, signature, arguments)
        with builder.if_else(whole, likely=True) as (plainly, masked):
            with plainly:
                builder.store(arguments[3], address, align=4)
            with masked:  # that is slow on some processors, and exactly one register is common
                is_half = builder.icmp_signed("==", left, left.type(REGISTER_LANES))
                half = mask.type([lane < REGISTER_LANES for lane in range(LANES)])
                name, vector = f"llvm.masked.store.v{LANES}f32.p0", arguments[3]
                with builder.if_else(is_half) as branches:
                    for branch, lanes in zip(branches, (half, mask)):
                        with branch:
                            call(builder, name, ir.VoidType(), vector, address, _INT(4), lanes)

    return (
        (types.void(matrix, types.int64, types.int64, _VECTOR), lower) if matrix.mutable else None
    )


@intrinsic
def vector_at(_: Any, address: Any) -> Any:
    """The whole vector at an address, which is a number."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], FLOATS.as_pointer()), align=4)

    return _VECTOR(types.int64), lower


@intrinsic
def store_at(_: Any, address: Any, vector: Any) -> Any:
    """Write a whole vector at an address."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.inttoptr(arguments[0], FLOATS.as_pointer()), align=4)

    return types.void(types.int64, _VECTOR), lower


@intrinsic
def fetch(_: Any, address: Any) -> Any:
    """Ask the caches for the vector at an address. It never faults."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        prefetch(builder, builder.inttoptr(arguments[0], FLOATS.as_pointer()))

    return types.void(types.int64), lower


@intrinsic
def vectors(_: Any, array: Any, index: Any) -> Any:
    """array[index], which must be contiguous and aligned, as `Vectors`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
        start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
        return builder.bitcast(start, FLOATS.as_pointer())

    return types.CPointer(_VECTOR)(array, types.int64), lower


@intrinsic
def keep_alive(_: Any, array: Any) -> Any:
    """Numba frees an array at its last mention, so call this when done with pointers into it."""
    return types.void(array), lambda *arguments: None

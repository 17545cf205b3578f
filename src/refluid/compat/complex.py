"""`paddle.complex`: arithmetic on pairs of real variables, in imperative mode."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from refluid.fluid import layers
from refluid.fluid.framework import ComplexVariable

__all__ = ["elementwise_add", "elementwise_div", "elementwise_mul", "elementwise_sub", "kron"]
__all__ += ["matmul", "reshape", "sum", "trace", "transpose"]

Name = str | None


def elementwise_add(x: Any, y: Any, axis: int = -1, name: Name = None) -> ComplexVariable:
    """`x + y`. One of them may be real, as in the other functions of two variables."""
    return _linear(partial(layers.elementwise_add, axis=axis), x, y)


def elementwise_sub(x: Any, y: Any, axis: int = -1, name: Name = None) -> ComplexVariable:
    """`x - y`."""
    return _linear(partial(layers.elementwise_sub, axis=axis), x, y)


def elementwise_mul(x: Any, y: Any, axis: int = -1, name: Name = None) -> ComplexVariable:
    """`x * y`."""
    return _bilinear(partial(layers.elementwise_mul, axis=axis), x, y)


def elementwise_div(x: Any, y: Any, axis: int = -1, name: Name = None) -> ComplexVariable:
    """`x / y`."""
    if not isinstance(y, ComplexVariable):
        return elementwise_mul(x, 1 / y, axis)
    squared_norm = y.real * y.real + y.imag * y.imag
    return elementwise_mul(x, ComplexVariable(y.real / squared_norm, -y.imag / squared_norm), axis)


def kron(x: Any, y: Any, name: Name = None) -> ComplexVariable:
    """The Kronecker product."""
    return _bilinear(layers.kron, x, y)


def matmul(
    x: Any,
    y: Any,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: Name = None,
) -> ComplexVariable:
    """The matrix product. Transposing does not conjugate."""
    return _bilinear(lambda a, b: layers.matmul(a, b, transpose_x, transpose_y, alpha), x, y)


def trace(
    input: ComplexVariable, offset: int = 0, dim1: int = 0, dim2: int = 1, name: Name = None
) -> ComplexVariable:
    """The sum along a diagonal."""
    return _linear(lambda part: layers.trace(part, offset, dim1, dim2), input)


def sum(
    input: ComplexVariable, dim: Any = None, keep_dim: bool = False, name: Name = None
) -> ComplexVariable:
    """The sum over some axes, or all."""
    return _linear(lambda part: layers.reduce_sum(part, dim, keep_dim), input)


def reshape(
    x: ComplexVariable, shape: Any, inplace: bool = False, name: Name = None
) -> ComplexVariable:
    """The same elements in another shape. With `inplace`, `x` itself takes that shape."""
    out = _linear(lambda part: layers.reshape(part, shape), x)
    if inplace:
        x.real, x.imag = out.real, out.imag
    return x if inplace else out


def transpose(x: ComplexVariable, perm: Sequence[int], name: Name = None) -> ComplexVariable:
    """The axes in another order."""
    return _linear(lambda part: layers.transpose(part, perm), x)


def _linear(function: Callable[..., Any], *inputs: Any) -> ComplexVariable:
    reals, imaginaries = zip(*_parts(inputs))
    return ComplexVariable(function(*reals), function(*imaginaries))


def _bilinear(product: Callable[..., Any], x: Any, y: Any) -> ComplexVariable:
    (a, b), (c, d) = _parts([x, y])
    return ComplexVariable(product(a, c) - product(b, d), product(a, d) + product(b, c))


def _parts(inputs: Sequence[Any]) -> list[tuple[Any, Any]]:
    if not any(isinstance(x, ComplexVariable) for x in inputs):
        raise ValueError("paddle.complex needs a ComplexVariable; use fluid.layers for real ones")
    return [
        (x.real, x.imag) if isinstance(x, ComplexVariable) else (x, layers.zeros_like(x))
        for x in inputs
    ]

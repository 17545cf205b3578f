"""Products of vectors and matrices."""

from refluid.fluid.framework import Variable
from refluid.fluid.layers.activations import called
from refluid.ops import apply

__all__ = ["addmm", "bmm", "cross", "dot", "fsp_matrix", "kron", "matmul", "trace"]


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Variable:
    """`alpha x y` over the last two axes. A vector x is a row, and a vector y is a column."""
    return apply(
        "matmul", name, X=x, Y=y, transpose_X=transpose_x, transpose_Y=transpose_y, alpha=alpha
    )


def fsp_matrix(x: Variable, y: Variable) -> Variable:
    """[batch, x's channels, y's channels]: the mean product of two feature maps of one size."""
    return apply("fsp", X=x, Y=y)


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The products of a batch of matrices [b, m, k] with another [b, k, n]."""
    return apply("bmm", name, X=x, Y=y)


def addmm(
    input: Variable,
    x: Variable,
    y: Variable,
    alpha: float = 1.0,
    beta: float = 1.0,
    name: str | None = None,
) -> Variable:
    """`beta input + alpha x y`, for matrices."""
    return apply("addmm", name, Input=input, X=x, Y=y, Alpha=alpha, Beta=beta)


def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The inner product of two vectors, or of each pair of rows."""
    return apply("dot", name, called(name), X=x, Y=y)


def cross(input: Variable, other: Variable, dim: int | None = None) -> Variable:
    """The vector product along `dim`; by default, along the first axis of size 3."""
    return apply("cross", X=input, Y=other, dim=dim)


def kron(
    x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    """The Kronecker product: a copy of y for each element of x, times that element."""
    return apply("kron", name, out, X=x, Y=y)


def trace(
    input: Variable,
    offset: int = 0,
    dim1: int = 0,
    dim2: int = 1,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The sum of the diagonal `offset` of each plane that `dim1` and `dim2` span."""
    return apply("trace", name, out, Input=input, offset=offset, dim1=dim1, dim2=dim2)

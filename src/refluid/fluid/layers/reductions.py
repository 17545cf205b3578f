"""Sums, means, extremes and tests over some axes of a tensor, or over all."""

from collections.abc import Sequence

from refluid.fluid.framework import Variable
from refluid.fluid.layers.elementwise import Layer, named
from refluid.ops import apply

__all__ = [
    "allclose", "cumsum", "dist", "has_inf", "has_nan", "isfinite", "logsumexp", "mean",
    "reduce_all", "reduce_any", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod",
    "reduce_sum",
]  # fmt: skip

Axes = int | Sequence[int] | None


def _reduction(op_type: str, result: str) -> Layer:
    def layer(
        input: Variable, dim: Axes = None, keep_dim: bool = False, name: str | None = None
    ) -> Variable:
        axes = [] if dim is None else list(dim) if isinstance(dim, Sequence) else [dim]
        return apply(
            op_type, name, X=input, dim=axes or [0], keep_dim=keep_dim, reduce_all=not axes
        )

    doc = f"{result} over the axes `dim`, or all. With `keep_dim` they stay, with size 1."
    return named(layer, op_type, doc)


reduce_sum = _reduction("reduce_sum", "The sum")
reduce_mean = _reduction("reduce_mean", "The mean")
reduce_prod = _reduction("reduce_prod", "The product")
reduce_max = _reduction("reduce_max", "The largest element")
reduce_min = _reduction("reduce_min", "The smallest element")
reduce_all = _reduction("reduce_all", "Whether every element is true")
reduce_any = _reduction("reduce_any", "Whether some element is true")


def mean(x: Variable, name: str | None = None) -> Variable:
    """The mean of all elements, with the shape [1]."""
    return apply("mean", name, X=x)


def logsumexp(
    x: Variable,
    dim: Axes = None,
    keepdim: bool = False,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """`log(reduce_sum(exp(x), dim))`. Subtract the maximum first if `exp(x)` may overflow."""
    return apply("log", name, out, X=reduce_sum(apply("exp", X=x), dim, keepdim))


def cumsum(
    x: Variable, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None
) -> Variable:
    """Running sums along `axis`, by default the last. With `exclusive`, they start from zero."""
    return apply("cumsum", X=x, axis=axis, exclusive=exclusive, reverse=reverse)


def dist(x: Variable, y: Variable, p: float = 2) -> Variable:
    """The norm of order p of `x - y`. Order 0 counts the elements that differ."""
    return apply("dist", X=x, Y=y, p=p)


def allclose(
    input: Variable,
    other: Variable,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Variable:
    """Whether `|input - other| <= atol + rtol * |other|` everywhere."""
    return apply(
        "allclose", name, Input=input, Other=other, rtol=rtol, atol=atol, equal_nan=equal_nan
    )


def isfinite(x: Variable) -> Variable:
    """Whether no element is infinite or NaN."""
    return apply("isfinite", X=x)


def has_inf(x: Variable) -> Variable:
    """Whether some element is infinite."""
    return apply("isinf", X=x)


def has_nan(x: Variable) -> Variable:
    """Whether some element is NaN."""
    return apply("isnan", X=x)

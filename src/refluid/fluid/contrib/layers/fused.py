"""Layers that do the work of several in one pass."""

from collections.abc import Sequence

from refluid.fluid.framework import Variable
from refluid.ops import apply

__all__ = ["fused_elemwise_activation"]


def fused_elemwise_activation(
    x: Variable,
    y: Variable,
    functor_list: Sequence[str] | str,
    axis: int = -1,
    scale: float = 0.0,
    save_intermediate_out: bool = True,
) -> Variable:
    """`binary(x, unary(y))` for the functors [binary, unary], or `unary(binary(x, y))`."""
    functors = functor_list.split(",") if isinstance(functor_list, str) else functor_list
    if not isinstance(functors, list | tuple) or len(functors) != 2:
        raise ValueError(f"functor_list must name two functors, not {functor_list!r}")
    return apply(
        "fused_elemwise_activation",
        X=x,
        Y=y,
        functor_list=functors,
        axis=axis,
        scale=scale,
        save_intermediate_out=save_intermediate_out,
    )

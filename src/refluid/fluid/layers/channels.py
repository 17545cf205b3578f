"""Layers that work across the channels of a feature map, or rearrange it."""

from refluid.fluid.framework import Variable
from refluid.ops import apply

__all__ = ["softmax"]


def softmax(
    input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Variable:
    """exp(input), scaled to sum to one along `axis`."""
    return apply("softmax", name, X=input, axis=axis)

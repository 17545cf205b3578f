"""Cutting boxes out of tensors, and padding them."""

from collections.abc import Sequence

from refluid.fluid.framework import Variable
from refluid.fluid.layers.creation import Shape
from refluid.ops import apply

__all__ = ["slice"]


def _infer_flags(axes: Sequence[int], *bounds: Shape) -> list[int]:
    """For each axis, -1 if one of its bounds is a variable, and else 1."""
    if not all(isinstance(each, list | tuple | Variable) for each in bounds):
        raise ValueError("the bounds of a slice must be lists, tuples or Variables")
    per_axis = zip(*([each] * len(axes) if isinstance(each, Variable) else each for each in bounds))
    return [-1 if any(isinstance(n, Variable) for n in own) else 1 for own in per_axis]


def slice(input: Variable, axes: Sequence[int], starts: Shape, ends: Shape) -> Variable:
    """`starts[i]:ends[i]` of axis `axes[i]`, with Python's rules for the bounds."""
    flags = _infer_flags(axes, starts, ends)
    return apply("slice", Input=input, axes=axes, starts=starts, ends=ends, infer_flags=flags)

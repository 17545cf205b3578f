"""Reshaping, joining, splitting and reordering tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.fluid.framework import Variable, as_list, in_dygraph_mode
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.creation import Shape, as_tensors, assign, frozen, named
from refluid.ir import VarType
from refluid.ops import apply

__all__ = [
    "concat",
    "expand",
    "expand_as",
    "flatten",
    "flip",
    "is_empty",
    "rank",
    "reshape",
    "reverse",
    "roll",
    "shape",
    "size",
    "split",
    "squeeze",
    "stack",
    "t",
    "transpose",
    "unsqueeze",
    "unstack",
]


def _numbers(sizes: Any) -> list[int]:
    """Those of some sizes that are known while the program is built."""
    return [n for n in as_list(sizes) if not isinstance(n, Variable)]


def shape(input: Variable) -> Variable:
    """The shape at run time, as int32."""
    return apply("shape", Input=input)


def reshape(
    x: Variable,
    shape: Shape,
    actual_shape: Variable | None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """x in another shape, where 0 copies a size of x and one -1 takes what is left.

    `actual_shape` replaces `shape` at run time. With `inplace`, a program's x is the result.
    """
    sizes = _numbers(shape)
    assert sizes.count(-1) <= 1 and min(sizes, default=0) >= -1, (
        f"reshape: the only negative size allowed is one -1, but the sizes are {sizes}"
    )
    layer = LayerHelper("reshape2", act=act, name=name)
    out = x if inplace and not in_dygraph_mode() else None
    return layer.append_activation(
        layer.apply("reshape2", out=out, X=x, Shape=actual_shape, shape=shape)
    )


def squeeze(input: Variable, axes: Sequence[int], name: str | None = None) -> Variable:
    """Drop `axes`, which must have the size 1. An empty list drops all axes of that size."""
    return LayerHelper("squeeze", name=name).apply("squeeze2", X=input, axes=axes)


def unsqueeze(input: Variable, axes: int | Shape, name: str | None = None) -> Variable:
    """Insert an axis of size 1 at each of `axes` in turn."""
    # Fluid prefers the attribute to the tensors, so a saved model must not hold placeholders.
    if isinstance(axes, Variable):
        return apply("unsqueeze2", name, X=input, AxesTensor=axes)
    if any(isinstance(axis, Variable) for axis in as_list(axes)):
        return apply("unsqueeze2", name, X=input, AxesTensorList=as_tensors(as_list(axes)))
    return apply("unsqueeze2", name, X=input, axes=as_list(axes))


def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    """x with its axes in the order `perm`."""
    if isinstance(x, Variable) and x.shape and not max(perm) < len(x.shape) == len(perm):
        raise ValueError(f"transpose: perm {perm} must name each of the {len(x.shape)} axes once")
    return LayerHelper("transpose", name=name).apply("transpose2", X=x, axis=perm)


def expand(x: Variable, expand_times: Shape, name: str | None = None) -> Variable:
    """x repeated so many times along each axis."""
    counts = _numbers(expand_times)
    assert min(counts, default=1) > 0, f"expand: expand_times must be positive, not {counts}"
    return apply("expand", name, X=x, expand_times=expand_times)


def _joined(op_type: str, parts: Any, axis: Any, name: str | None) -> Variable:
    layer, parts = LayerHelper(op_type, name=name), as_list(parts)
    if parts and getattr(parts[0], "type", None) == VarType.LOD_TENSOR_ARRAY:
        stacked = op_type == "stack"
        return layer.apply_all("tensor_array_to_tensor", X=parts, axis=axis, use_stack=stacked)[
            "Out"
        ]
    return layer.apply(op_type, X=parts, axis=axis)


def concat(
    input: Sequence[Variable] | Variable, axis: int | Variable = 0, name: str | None = None
) -> Variable:
    """Join tensors, or the entries of one array, along an axis that they have."""
    if isinstance(input, Variable) and in_dygraph_mode():
        input = list(input)  # Fluid iterates over it, and so joins its rows
    return _joined("concat", input, axis, name)


def stack(x: Sequence[Variable] | Variable, axis: int = 0) -> Variable:
    """Join tensors of one shape, or the entries of one array, along an added axis."""
    return _joined("stack", x, axis, None)


def split(
    input: Variable,
    num_or_sections: int | Sequence[int | Variable],
    dim: int | Variable = -1,
    name: str | None = None,
) -> list[Variable]:
    """Cut into so many equal parts, or into parts of these sizes, of which one may be -1."""
    if isinstance(dim, int) and dim < 0:
        dim += len(input.shape)
    if isinstance(num_or_sections, Sequence):
        return apply("split", name, X=input, axis=dim, sections=num_or_sections)
    whole = input.shape[dim] if isinstance(dim, int) and input.shape else -1
    assert whole < 0 or whole % num_or_sections == 0, (
        f"split: axis {dim} has the size {whole}, which has no {num_or_sections} equal parts"
    )
    return apply("split", name, X=input, axis=dim, num=num_or_sections)


def unstack(x: Variable, axis: int = 0, num: int | None = None) -> list[Variable]:
    """The slices across an axis, without that axis. `num` gives its size if that is unknown."""
    num = x.shape[axis] if num is None else num
    if num <= 0:
        raise ValueError(f"unstack: axis {axis} of {x.name!r} has the size {num}; pass num")
    return apply("unstack", X=x, axis=axis, num=num)


def rank(input: Variable) -> Variable:
    """The number of axes, as int32."""
    return assign(np.array([len(input.shape)], np.int32))


def size(input: Variable) -> Variable:
    """The number of elements at run time, as int64."""
    return apply("size", Input=input)


def is_empty(x: Variable, cond: Variable | None = None) -> Variable:
    """Whether x has no elements at run time, written to `cond` if that is given."""
    return frozen(apply("is_empty", out=cond, X=x))


def flatten(x: Variable, axis: int = 1, name: str | None = None) -> Variable:
    """A matrix whose rows are the axes before `axis`."""
    if isinstance(x, Variable) and x.shape and not 0 <= axis <= len(x.shape):
        raise ValueError(f"flatten: axis is {axis}, but must be from 0 to {len(x.shape)}")
    return LayerHelper("flatten", name=name).apply("flatten2", X=x, axis=axis)


def t(input: Variable, name: str | None = None) -> Variable:
    """A matrix transposed, or a vector as it is."""
    if len(input.shape) > 2:
        raise ValueError(f"t: {input.name!r} has {len(input.shape)} axes; use layers.transpose")
    layer = LayerHelper("t", name=name)
    return input if len(input.shape) == 1 else layer.apply("transpose2", X=input, axis=[1, 0])


def expand_as(x: Variable, target_tensor: Variable, name: str | None = None) -> Variable:
    """x repeated along each axis until it has the shape of `target_tensor`."""
    return apply("expand_as", name, X=x, target_tensor=target_tensor)


def flip(input: Variable, dims: Sequence[int], name: str | None = None) -> Variable:
    """Reverse the order along some axes."""
    return apply("flip", name, named(name), X=input, dims=dims)


def reverse(x: Variable, axis: int | Sequence[int]) -> Variable:
    """Reverse the order along one axis or several."""
    return apply("reverse", X=x, axis=as_list(axis))


def roll(
    input: Variable, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Variable:
    """Shift round along each of `dims`, or without them through all elements in order."""
    if dims is not None:
        return apply("roll", X=input, shifts=as_list(shifts), dims=as_list(dims))
    rolled = roll(reshape(input, [-1, 1]), shifts, 0)
    actual_shape = shape(input) if -1 in input.shape else None
    return apply("reshape2", X=rolled, Shape=actual_shape, shape=input.shape)

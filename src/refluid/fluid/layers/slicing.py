"""Cutting boxes out of tensors, and padding them."""

from collections.abc import Sequence
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.layers.creation import Shape, as_tensors
from refluid.ops import apply
from refluid.ops.tensor.pad import MODES

__all__ = ["crop", "crop_tensor", "pad", "pad2d", "pad_constant_like", "slice", "strided_slice"]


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


def strided_slice(
    input: Variable, axes: Sequence[int], starts: Shape, ends: Shape, strides: Shape
) -> Variable:
    """`starts[i]:ends[i]:strides[i]` of axis `axes[i]`, with Python's rules for the bounds.

    One differs: with a negative stride, the end -1 means "through the first element".
    """
    bounds: dict[str, Any] = {"starts": starts, "ends": ends, "strides": strides}
    flags = _infer_flags(axes, *bounds.values())
    return apply("strided_slice", Input=input, axes=axes, infer_flags=flags, **bounds)


def crop(
    x: Variable,
    shape: Sequence[int] | Variable | None = None,
    offsets: Sequence[int] | Variable | None = None,
    name: str | None = None,
) -> Variable:
    """The box of this shape at `offsets`. A variable given as `shape` lends its own shape."""
    offsets = [0] * len(x.shape) if offsets is None else offsets
    box: dict[str, Any] = {"Y" if isinstance(shape, Variable) else "shape": shape}
    box["Offsets" if isinstance(offsets, Variable) else "offsets"] = offsets
    return apply("crop", name, X=x, **box)


def crop_tensor(
    x: Variable, shape: Shape | None = None, offsets: Shape | None = None, name: str | None = None
) -> Variable:
    """The box of this shape at `offsets`. A size of -1 takes the rest of its axis."""
    if not isinstance(shape, list | tuple | Variable):
        raise TypeError(f"crop_tensor: shape must be a list, a tuple or a Variable, not {shape!r}")
    box: dict[str, Any] = {"offsets": [0] * len(x.shape) if offsets is None else offsets}
    if isinstance(shape, Variable):
        box["Shape"] = shape
    else:
        box["shape"] = [0 if isinstance(n, Variable) else n for n in shape]
        if any(isinstance(n, Variable) for n in shape):
            box["ShapeTensor"] = as_tensors(shape)
    return apply("crop_tensor", name, X=x, **box)


def pad(
    x: Variable, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None
) -> Variable:
    """Add a border. `paddings` holds its sizes before and after each axis in turn."""
    return apply("pad", name, X=x, paddings=paddings, pad_value=pad_value)


def pad2d(
    input: Variable,
    paddings: Sequence[int] | Variable = [0, 0, 0, 0],
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """Add a border of [top, bottom, left, right] to images: "constant", "reflect" or "edge"."""
    assert mode in MODES, f"pad2d: mode is {mode!r}, not one of {MODES}"
    options = {"mode": mode, "pad_value": pad_value, "data_format": data_format}
    return apply("pad2d", name, X=input, paddings=paddings, **options)


def pad_constant_like(
    x: Variable, y: Variable, pad_value: float = 0.0, name: str | None = None
) -> Variable:
    """y, padded at the end of each axis to the shape of x."""
    return apply("pad_constant_like", name, X=x, Y=y, pad_value=pad_value)

"""Layers that work across the channels of a feature map, or rearrange it."""

from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.initializer import Constant
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.windows import one_of
from refluid.ops import apply

__all__ = [
    "bilinear_tensor_product",
    "log_softmax",
    "maxout",
    "pixel_shuffle",
    "prelu",
    "shuffle_channel",
    "softmax",
    "space_to_depth",
    "temporal_shift",
]


def softmax(
    input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Variable:
    """exp(input), scaled to sum to one along `axis`."""
    return apply("softmax", name, X=input, axis=axis)


def log_softmax(
    input: Variable, axis: int | None = None, dtype: Any = None, name: str | None = None
) -> Variable:
    """The logarithm of `softmax`, after a cast to `dtype` if that is given."""
    layer = LayerHelper("log_softmax", name=name)
    if dtype is not None:
        input = layer.apply("cast", X=input, in_dtype=input.dtype, out_dtype=dtype)
    return layer.apply("log", X=layer.apply("softmax", X=input, axis=axis))


def prelu(x: Variable, mode: str, param_attr: Any = None, name: str | None = None) -> Variable:
    """x if positive, else x times a learned slope: one for "all", by "channel" or by "element"."""
    layer = LayerHelper("prelu", **locals())
    one_of("mode", mode, ("all", "channel", "element"))
    sizes = layer.input("x").shape[1:]
    assert sizes or mode != "channel", "prelu by channel needs a tensor of rank 2 or more"
    shape = {"all": [1], "channel": [1, *sizes[:1], 1, 1], "element": [1, *sizes]}[mode]
    alpha = layer.create_parameter(param_attr, shape, x.dtype, default_initializer=Constant(0.25))
    return layer.apply("prelu", X=x, Alpha=alpha, mode=mode)


def maxout(x: Variable, groups: int, name: str | None = None, axis: int = 1) -> Variable:
    """The largest of each run of `groups` channels."""
    one_of("axis", axis, (1, -1, 3))
    return apply("maxout", name, X=x, groups=groups, axis=3 if axis == -1 else axis)


def bilinear_tensor_product(
    x: Variable,
    y: Variable,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Variable:
    """`act(x W[k] y + b[k])` for each row and each of `size` matrices."""
    layer = LayerHelper("bilinear_tensor_product", **locals())
    dtype = layer.input_dtype("x")
    weight = layer.create_parameter(param_attr, [size, x.shape[1], y.shape[1]], dtype)
    bias = layer.create_parameter(bias_attr, [1, size], dtype, is_bias=True)
    return layer.append_activation(
        layer.apply("bilinear_tensor_product", X=x, Y=y, Weight=weight, Bias=bias)
    )


def pixel_shuffle(x: Variable, upscale_factor: int) -> Variable:
    """Enlarge images by a factor r, making each run of r * r channels into one."""
    return apply("pixel_shuffle", X=x, upscale_factor=upscale_factor)


def shuffle_channel(x: Variable, group: int, name: str | None = None) -> Variable:
    """Interleave `group` runs of channels."""
    return apply("shuffle_channel", name, X=x, group=group)


def space_to_depth(x: Variable, blocksize: int, name: str | None = None) -> Variable:
    """Shrink images by `blocksize`, into that squared times the channels, as YOLO's reorg does."""
    if not isinstance(blocksize, int):
        raise ValueError(f"blocksize must be an int, not {blocksize!r:.80}")
    return apply("space_to_depth", name, X=x, blocksize=blocksize)


def temporal_shift(
    x: Variable, seg_num: int, shift_ratio: float = 0.25, name: str | None = None
) -> Variable:
    """In clips of `seg_num` frames, move a share of the channels a frame on, and as many back."""
    return apply("temporal_shift", name, X=x, seg_num=seg_num, shift_ratio=shift_ratio)

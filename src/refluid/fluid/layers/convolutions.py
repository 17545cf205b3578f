"""Convolution layers."""

import math
from types import SimpleNamespace
from typing import Any

from refluid.fluid.framework import Variable
from refluid.fluid.initializer import Normal
from refluid.fluid.layer_helper import LayerHelper
from refluid.fluid.layers.utils import convert_to_list
from refluid.fluid.layers.windows import Sizes, channel_axis, padding_attrs
from refluid.ops import apply

__all__ = ["conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "deformable_conv", "unfold"]


def _channels(input: Variable, layout: str, rank: int) -> int:
    axis = channel_axis(layout, rank)
    if not isinstance(input, Variable):
        raise TypeError(f"input must be a Variable, not a {type(input).__name__}")
    if len(input.shape) <= axis or input.shape[axis] < 0:
        raise ValueError(
            f"{input.name!r} has the shape {list(input.shape)}, but a convolution takes "
            f"{layout} with a known number of channels"
        )
    return input.shape[axis]


def _sliding(given: SimpleNamespace, layout: str, rank: int) -> dict[str, Any]:
    """The attributes that say how the window moves."""
    if not isinstance(getattr(given, "use_cudnn", True), bool):
        raise ValueError(f"use_cudnn must be True or False, not {given.use_cudnn!r}")
    assert given.param_attr is not False, "a convolution needs a filter: param_attr cannot be False"
    return {
        "strides": convert_to_list(given.stride, rank, "stride"),
        "dilations": convert_to_list(given.dilation, rank, "dilation"),
        "groups": given.groups,
        **padding_attrs(given.padding, layout, rank),
    }


def _filter(layer: LayerHelper, given: SimpleNamespace, channels: int, rank: int) -> Variable:
    groups = 1 if given.groups is None else given.groups
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not divide into {groups} groups")
    window = convert_to_list(given.filter_size, rank, "filter_size")
    return layer.create_parameter(
        given.param_attr,
        [given.num_filters, channels // groups, *window],
        given.input.dtype,
        default_initializer=Normal(0.0, (2.0 / (math.prod(window) * channels)) ** 0.5),
    )


def _finish(layer: LayerHelper, result: Variable, layout: str, rank: int) -> Variable:
    axis = channel_axis(layout, rank)
    return layer.append_activation(layer.append_bias_op(result, axis, axis + 1))


def _convolve(given: SimpleNamespace, rank: int) -> Variable:
    layout, op_type = given.data_format, f"conv{rank}d"
    channels, attrs = _channels(given.input, layout, rank), _sliding(given, layout, rank)
    if rank == 2 and channels == given.groups and not given.use_cudnn:
        op_type = "depthwise_conv2d"
    layer = LayerHelper(op_type, **vars(given))
    weight = _filter(layer, given, channels, rank)
    result = layer.apply(op_type, Input=given.input, Filter=weight, data_format=layout, **attrs)
    return _finish(layer, result, layout, rank)


def _window_that_gives(
    wanted: list[int], sizes: tuple[int, ...], attrs: dict[str, Any]
) -> list[int]:
    sides = attrs["paddings"]
    padding = (
        [2 * n for n in sides]
        if len(sides) == len(sizes)
        else map(sum, zip(sides[::2], sides[1::2]))
    )
    return [
        (new - (old - 1) * stride + pad - 1) // dilation + 1
        for new, old, stride, pad, dilation in zip(
            wanted, sizes, attrs["strides"], padding, attrs["dilations"]
        )
    ]


def _convolve_transposed(given: SimpleNamespace, rank: int) -> Variable:
    layout, op_type, input = given.data_format, f"conv{rank}d_transpose", given.input
    channels, attrs = _channels(input, layout, rank), _sliding(given, layout, rank)
    is_first = channel_axis(layout, rank) == 1
    if rank == 2 and channels == given.groups == given.num_filters and not given.use_cudnn:
        op_type = "depthwise_conv2d_transpose"
    layer = LayerHelper(op_type, **vars(given))
    wanted = (
        [] if given.output_size is None else convert_to_list(given.output_size, rank, "output_size")
    )
    if given.filter_size is not None:
        window = convert_to_list(given.filter_size, rank, "filter_size")
    elif wanted:
        window = _window_that_gives(
            wanted, input.shape[2:] if is_first else input.shape[1:-1], attrs
        )
    else:
        raise ValueError(f"{op_type} needs a filter_size or an output_size")
    shape = [channels, given.num_filters // (given.groups or 1), *window]
    result = layer.apply(
        op_type,
        Input=input,
        Filter=layer.create_parameter(given.param_attr, shape, input.dtype),
        output_size=wanted,
        data_format="NCHW" if is_first else "NHWC",
        **attrs,
    )
    return _finish(layer, result, layout, rank)


def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """`act(input correlated with num_filters filters + b)`.

    `padding` is "SAME", "VALID", one number, one or two for each size, or a pair for every axis.
    """
    return _convolve(SimpleNamespace(**locals()), 2)


def conv3d(
    input: Variable,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """`conv2d` for volumes."""
    return _convolve(SimpleNamespace(**locals()), 3)


def conv2d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Sizes | None = None,
    filter_size: Sizes | None = None,
    padding: Any = 0,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """The adjoint of `conv2d`, which enlarges images. Give filter_size, output_size or both."""
    return _convolve_transposed(SimpleNamespace(**locals()), 2)


def conv3d_transpose(
    input: Variable,
    num_filters: int,
    output_size: Sizes | None = None,
    filter_size: Sizes | None = None,
    padding: Any = 0,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCDHW",
) -> Variable:
    """`conv2d_transpose` for volumes."""
    return _convolve_transposed(SimpleNamespace(**locals()), 3)


def deformable_conv(
    input: Variable,
    offset: Variable,
    mask: Variable | None,
    num_filters: int,
    filter_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    modulated: bool = True,
    name: str | None = None,
) -> Variable:
    """`conv2d` whose taps are moved by `offset` and, if `modulated`, weighted by `mask`."""
    given = SimpleNamespace(**locals())
    channels, attrs = _channels(input, "NCHW", 2), _sliding(given, "NCHW", 2)
    layer = LayerHelper("deformable_conv", **vars(given))
    result = layer.apply(
        "deformable_conv" if modulated else "deformable_conv_v1",
        Input=input,
        Offset=offset,
        Mask=mask if modulated else None,
        Filter=_filter(layer, given, channels, 2),
        deformable_groups=deformable_groups,
        **attrs,
    )
    return _finish(layer, result, "NCHW", 2)


def unfold(
    x: Variable,
    kernel_sizes: Sizes,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    dilations: Sizes = 1,
    name: str | None = None,
) -> Variable:
    """The patches that a convolution sees, as [batch, channel and place in the window, patch].

    `paddings` is one number, two for height and width, or top, left, bottom and right.
    """
    assert len(x.shape) == 4, f"unfold takes [batch, channel, height, width], not {list(x.shape)}"
    is_pair = isinstance(paddings, list | tuple) and len(paddings) == 2
    return apply(
        "unfold",
        name,
        X=x,
        kernel_sizes=convert_to_list(kernel_sizes, 2, "kernel_sizes"),
        strides=convert_to_list(strides, 2, "strides"),
        paddings=convert_to_list(paddings * 2 if is_pair else paddings, 4, "paddings"),  # type: ignore[operator]
        dilations=convert_to_list(dilations, 2, "dilations"),
    )

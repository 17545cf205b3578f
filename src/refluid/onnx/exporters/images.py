"""Convolution, pooling, resizing and shuffles."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refluid.ir import need
from refluid.onnx.graph import Term, arange, full, ox, vector
from refluid.onnx.lod import Sequences
from refluid.onnx.table import Regrouped, exports
from refluid.ops.nn.windows import WindowAxis, is_channels_last, split_shape
from refluid.values import Spec

_ANY_SIZE = 1024  # stands for an open one where the result does not depend on it


def channels_first(x: Term, layout: str) -> Term:
    """ONNX has no other layout."""
    if not is_channels_last(layout):
        return x
    order = 0, x.ndim - 1, *range(1, x.ndim - 1)
    return x.transpose(*order).known_as(Spec(tuple(x.shape[axis] for axis in order), x.dtype))


def in_layout(x: Term, ndim: int, layout: str) -> Term:
    """The inverse of `channels_first`."""
    return x.transpose(0, *range(2, ndim), 1) if is_channels_last(layout) else x


def _is_open(op: Any, sizes: Sequence[int]) -> bool:
    """Whether the padding depends on a size that is not fixed."""
    return op.padding_algorithm == "SAME" and min(sizes) < 0


def _window(op: Any, geometry: Sequence[WindowAxis], sizes: Sequence[int]) -> dict[str, Any]:
    attrs = {"kernel_shape": [a.kernel for a in geometry], "strides": [a.stride for a in geometry]}
    if _is_open(op, sizes):
        need(
            all(a.stride <= a.kernel for a in geometry),
            "SAME padding needs a fixed image size here",
        )
        return attrs | {"auto_pad": "SAME_UPPER"}
    return attrs | {"pads": [a.before for a in geometry] + [a.after for a in geometry]}


@exports("conv2d", "conv3d", "depthwise_conv2d")
def _conv(op: Any, input: Term, filter: Term) -> Term:
    images, geometry = channels_first(input, op.data_format), op.geometry(input.shape, filter.shape)
    # A window may overhang an image that is too small for it.
    geometry = [
        a._replace(after=a.padded - a.size - a.before) if a.size > 0 else a for a in geometry
    ]
    attrs = _window(op, geometry, images.shape[2:]) | {"dilations": [a.dilation for a in geometry]}
    return in_layout(ox.Conv(images, filter, group=op.groups, **attrs), input.ndim, op.data_format)


@exports(
    "conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose", "conv2d_transpose_v2"
)
def _conv_transpose(op: Any, input: Term, filter: Term) -> Term:
    images = channels_first(input, op.data_format)
    fitted = op.output_size or op.padding_algorithm == "SAME"
    need(min(images.shape[2:]) > 0 or not fitted, "output_size and SAME need a fixed image size")
    shape = [_ANY_SIZE if n < 0 else n for n in input.shape]
    geometry, sizes = op.geometry(shape, filter.shape), split_shape(tuple(shape), op.data_format)[2]
    extra = [
        a.size - ((n - 1) * a.stride + a.dilated_size - a.before - a.after)
        for a, n in zip(geometry, sizes)
    ]
    attrs = _window(op, geometry, sizes) | {"dilations": [a.dilation for a in geometry]}
    out = ox.ConvTranspose(images, filter, group=op.groups, output_padding=extra, **attrs)
    return in_layout(out, input.ndim, op.data_format)


@exports("pool2d", "pool3d")
def _pool(op: Any, x: Term) -> Term:
    return in_layout(_pooled(op, channels_first(x, op.data_format)), x.ndim, op.data_format)


def _pooled(op: Any, x: Term) -> Term:
    is_max, sizes = op.pooling_type == "max", x.shape[2:]
    if op.global_pooling and op.adaptive:
        return x
    if op.global_pooling or (op.adaptive and max(op.ksize) == 1):
        return ox.GlobalMaxPool(x) if is_max else ox.GlobalAveragePool(x)
    geometry = [] if op.adaptive else op.geometry(sizes)
    is_plain = all(max(a.before, a.after) < a.kernel for a in geometry)
    if geometry and is_plain and (is_max or op.exclusive or not op.ceil_mode):
        need(not (op.ceil_mode and _is_open(op, sizes)), "SAME with ceil_mode needs a fixed size")
        attrs = _window(op, geometry, sizes)
        if is_max:
            return ox.MaxPool(x, **attrs)
        return ox.AveragePool(x, count_include_pad=not op.exclusive, **attrs)

    need(op.adaptive or not _is_open(op, sizes), "SAME padding needs a fixed image size here")
    out = x
    for i, kernel in enumerate(op.ksize):
        size = x.size(i + 2)
        if op.adaptive:
            edges = size * np.arange(kernel + 1)
            starts, ends = edges.cut(0, -1) / kernel, (edges.cut(1) + (kernel - 1)) / kernel
        else:
            a = geometry[i]
            count = (size + (a.before + a.after - kernel)).at_least(0) / a.stride + 1
            starts = arange(count) * a.stride - a.before
            starts, ends = starts.at_least(0), (starts + kernel).at_most(size)
        out = _pooled_along(op, out, x.ndim, i + 2, starts, ends)
    return out


def _pooled_along(op: Any, x: Term, ndim: int, axis: int, starts: Term, ends: Term) -> Term:
    """Windows that ONNX's own pooling cannot describe."""
    lengths, later = (ends - starts).at_least(1), range(axis + 1 - ndim, 0)
    places = starts.unsqueeze(1) + arange(lengths.reduce("Max"))
    inside = places < ends.unsqueeze(1)
    windows, inside = x.take(places.where(inside), axis), inside.unsqueeze(*later)
    if op.pooling_type == "max":
        return windows.where(inside, np.finfo(np.float32).min).reduce("Max", axis + 1)
    divisor = lengths.unsqueeze(*later) if op.adaptive or op.exclusive else op.ksize[axis - 2]
    return windows.where(inside).reduce("Sum", axis + 1) / divisor


_METHODS = "nearest", "bilinear", "bicubic", "trilinear"
_RESIZING = [f"{method}_interp{version}" for method in _METHODS for version in ("", "_v2")]


@exports(*_RESIZING, computed=["out_size", "scale"])
def _resize(op: Any, x: Term, out_spec: Spec) -> Term:
    layout, is_v2 = op.data_layout, op.type.endswith("_v2")
    images, sizes = channels_first(x, layout), split_shape(out_spec.shape, layout)[2]
    factors = None
    if is_v2 and "out_size" not in op.deferred:
        need(not op.deferred, "its scale must be a constant, but is computed")
        factors = [op.factor(i) for i in range(len(sizes))] if op.factor(0) > 0 else None
    if "out_size" in op.deferred:
        new = vector(op.out_size)
    elif min(sizes) > 0:
        new = vector(sizes)
    else:
        new = vector(images.sizes(2).cast(np.float32) * (factors or op.scale))
    resize = _nearest if op.interp_method == "nearest" else _interpolated
    return in_layout(resize(op, images, new, None if op.align_corners else factors), x.ndim, layout)


def _scaled(x: Term, factors: Sequence[Any], **attrs: Any) -> Term:
    return ox.Resize(x, None, np.array([1, 1, *factors], np.float32), **attrs)


def _nearest(op: Any, x: Term, sizes: Term, factors: Sequence[Any] | None) -> Term:
    """Unless pixels are simply repeated, a Resize rounds otherwise and picks other ones."""
    if factors and all(factor.is_integer() for factor in factors):
        attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _scaled(x, factors, **attrs)
    out, corner = x, int(op.align_corners)
    for axis in range(2, x.ndim):
        old, new = x.size(axis), sizes.take([axis - 2])
        ratio = (old - corner).cast(np.float32) / (new - corner).at_least(1)
        ratio = ratio.like(1 / float(factors[axis - 2])) if factors else ratio
        places = (ratio * arange(new)).cast(np.float64) + corner / 2
        out = out.take(vector(places).at_most(old - 1), axis)
    return out


def _interpolated(op: Any, x: Term, sizes: Term, factors: Sequence[Any] | None) -> Term:
    need(x.dtype.kind == "f", f"its images must hold floats, not {x.dtype}")
    mode = "cubic" if op.interp_method == "bicubic" else "linear"
    places = "pytorch_half_pixel" if mode == "cubic" or op.align_mode == 0 else "asymmetric"
    places = "align_corners" if op.align_corners else places
    attrs = {"mode": mode, "coordinate_transformation_mode": places}
    if factors:
        return _scaled(x, factors, **attrs)
    return ox.Resize(x, None, None, [x.sizes(0, 2), sizes], **attrs)


@exports("im2sequence")
def _im2sequence(op: Any, x: Term, y: Term | None) -> Regrouped:
    need(not y, "its images must share a fixed size, and not have their own in Y")
    windows = ox.Pad(x, [0, 0, *op.paddings[:2], 0, 0, *op.paddings[2:]])
    for axis, kernel, stride in zip((2, 4), op.kernels, op.strides):
        starts = arange((windows.size(axis) - kernel) / stride + 1) * stride
        windows = windows.take(starts.unsqueeze(1) + np.arange(kernel), axis)
    lengths = full(x.size(0), windows.size(2) * windows.size(4), np.int64)
    return Regrouped(ox.Flatten(windows.transpose(0, 2, 4, 1, 3, 5), axis=3), [Sequences(lengths)])


exports("pixel_shuffle")(lambda op, x: ox.DepthToSpace(x, blocksize=op.upscale_factor, mode="CRD"))


@exports("shuffle_channel")
def _shuffle_channel(op: Any, x: Term) -> Term:
    groups = x.reshape(x.size(0), op.group, x.size(1) / op.group, x.sizes(2))
    return groups.transpose(*op.order).reshape(x.sizes())

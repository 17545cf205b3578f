"""Convolution of any rank as matrix products over patches, its transpose, and `unfold`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from refluid.ops import Op, constant, fits, floats, need, optional, same_dtype, size
from refluid.ops.nn.windows import (
    Shape,
    WindowAxis,
    channels_first,
    in_layout,
    join_shape,
    output_shape,
    overlay,
    patches,
    split_shape,
    window_geometry,
)
from refluid.values import Array, Spec

_PATCH_FLOATS = 1 << 20  # held at once, unless one image has more


class PatchProducts:
    """The three products of one convolution: each of image, filter and result from the others.

    Images and results are [batch, channel, ...]; filters are [result, image channel / groups, ...].
    """

    def __init__(self, geometry: Sequence[WindowAxis], groups: int) -> None:
        self.geometry, self.groups = geometry, groups
        self.kernel, self.output_sizes = (
            tuple(a.kernel for a in geometry),
            tuple(a.output_size for a in geometry),
        )

    def _batches(self, batch: int, channels: int) -> Iterator[slice]:
        step = max(
            _PATCH_FLOATS // max(channels * math.prod(self.kernel + self.output_sizes), 1), 1
        )
        return (slice(start, start + step) for start in range(0, batch, step))

    def _grouped(self, x: Array) -> Array:
        """[batch, group, row, stop], of patches or results."""
        return x.reshape(len(x), self.groups, -1, math.prod(self.output_sizes))

    def _matrices(self, filter: Array) -> Array:
        return filter.reshape(self.groups, len(filter) // self.groups, -1)

    def result(self, image: Array, filter: Array, bias: Array | None = None) -> Array:
        out = np.empty_like(image, shape=(len(image), len(filter), *self.output_sizes), order="C")
        for some in self._batches(*image.shape[:2]):
            columns = self._grouped(patches(image[some], self.geometry))
            np.matmul(self._matrices(filter), columns, out=self._grouped(out[some]))
        if bias is not None:
            out += bias.reshape(-1, *[1] * len(self.geometry))
        return out

    def image(self, result: Array, filter: Array) -> Array:
        shape = (len(result), filter.shape[1] * self.groups, *(axis.size for axis in self.geometry))
        out = np.empty_like(result, shape=shape, order="C")
        for some in self._batches(*shape[:2]):
            columns = self._matrices(filter).mT @ self._grouped(result[some])
            out[some] = overlay(columns.reshape(len(columns), shape[1], -1), self.geometry)
        return out

    def filter(self, image: Array, result: Array) -> Array:
        shape = (result.shape[1], image.shape[1] // self.groups, *self.kernel)
        out = np.zeros_like(image, shape=shape, order="C")
        for some in self._batches(*image.shape[:2]):
            columns = self._grouped(patches(image[some], self.geometry))
            out += (self._grouped(result[some]) @ columns.mT).sum(0).reshape(shape)
        return out


class conv2d(Op):
    """Input's correlation with Filter, which is [output channel, channel / groups, *window]."""

    inputs = {
        "Input": floats,
        "Filter": floats,
        "Bias": optional(constant(floats)),
        "ResidualData": optional(constant(floats)),
    }
    outputs = {"Output": floats}
    linear = "separately"
    products: Any = PatchProducts
    strides: list[int] = [1, 1]
    paddings: list[int] = [0, 0]
    dilations: list[int] = [1, 1]
    groups: int = 1
    padding_algorithm: str = "EXPLICIT"
    data_format: str = "NCHW"

    def geometry(self, input: Shape, filter: Shape) -> list[WindowAxis]:
        sizes, window = split_shape(input, self.data_format)[2], filter[2:]
        return window_geometry(
            sizes, window, self.strides, self.dilations, self.paddings, self.padding_algorithm
        )

    def check(self, input: Spec, filter: Spec, *fused: Spec | None) -> None:
        need(not any(fused), "MKL-DNN's fused inputs are not supported; save the plain model")
        rank = len(self.strides) + 2
        need(input.ndim == rank, f"Input must have rank {rank}, but has rank {input.ndim}")
        need(filter.ndim == rank, f"Filter must have rank {rank}, but has rank {filter.ndim}")
        need(self.groups > 0, f"groups is {self.groups}, but must be positive")
        need(min(filter.shape) > 0, "Filter must not be empty")
        need(
            filter.shape[0] % self.groups == 0,
            f"{filter.shape[0]} filters do not divide into {self.groups} groups",
        )
        same_dtype(input, filter)

    def infer(
        self, input: Spec, filter: Spec, bias: Spec | None, residual_data: Spec | None
    ) -> Spec:
        self.check(input, filter, bias, residual_data)
        batch, channels, _ = split_shape(input.shape, self.data_format)
        need(
            fits(channels, filter.shape[1] * self.groups),
            f"Input has {channels} channels in the layout {self.data_format}, "
            f"but Filter takes {filter.shape[1]} in each of {self.groups} groups",
        )
        sizes = output_shape(self.geometry(input.shape, filter.shape))
        return input.replace(join_shape(batch, filter.shape[0], sizes, self.data_format))

    def products_for(self, input: Array, filter: Array) -> PatchProducts:
        return self.products(self.geometry(input.shape, filter.shape), self.groups)

    def run(self, input: Array, filter: Array) -> Array:
        image = channels_first(input, self.data_format)
        return in_layout(self.products_for(input, filter).result(image, filter), self.data_format)

    def backward(self, input: Array, filter: Array, d_output: Array) -> tuple[Array | None, ...]:
        products, layout = self.products_for(input, filter), self.data_format
        image, result = channels_first(input, layout), channels_first(d_output, layout)
        return (
            in_layout(products.image(result, filter), layout) if "d_input" in self.wanted else None,
            products.filter(image, result) if "d_filter" in self.wanted else None,
        )


class conv2d_transpose(conv2d):
    """The adjoint of the convolution whose result is shaped like Input.

    Several sizes of image give that result; `output_size` chooses one other than the smallest.
    """

    output_size: list[int] = []

    def geometry(self, input: Shape, filter: Shape) -> list[WindowAxis]:
        geometry, given = super().geometry(input, filter), self.output_size
        need(
            len(given) in (0, len(geometry)),
            f"output_size {given} must have {len(geometry)} numbers",
        )
        for i, axis in enumerate(geometry):
            least = (axis.size - 1) * axis.stride + axis.dilated_size - axis.before - axis.after
            if axis.size < 0:
                geometry[i] = axis._replace(size=given[i] if given else -1)
                continue
            need(axis.size > 0 and least > 0, f"the padding leaves a result of size {least}")
            geometry[i] = axis._replace(size=given[i] if given else least)
            need(
                least <= geometry[i].size < least + axis.stride,
                f"output_size has {geometry[i].size}, "
                f"but must be from {least} to {least + axis.stride - 1}",
            )
        return geometry

    def infer(
        self, input: Spec, filter: Spec, bias: Spec | None, residual_data: Spec | None
    ) -> Spec:
        self.check(input, filter, bias, residual_data)
        batch, channels, _ = split_shape(input.shape, self.data_format)
        need(
            fits(channels, filter.shape[0]),
            f"Input has {channels} channels in the layout {self.data_format}, "
            f"but Filter takes {filter.shape[0]}",
        )
        sizes = [axis.size for axis in self.geometry(input.shape, filter.shape)]
        return input.replace(
            join_shape(batch, filter.shape[1] * self.groups, sizes, self.data_format), lod=()
        )

    def run(self, input: Array, filter: Array) -> Array:
        result = channels_first(input, self.data_format)
        return in_layout(self.products_for(input, filter).image(result, filter), self.data_format)

    def backward(self, input: Array, filter: Array, d_output: Array) -> tuple[Array | None, ...]:
        products, layout = self.products_for(input, filter), self.data_format
        image, result = channels_first(d_output, layout), channels_first(input, layout)
        return (
            in_layout(products.result(image, filter), layout) if "d_input" in self.wanted else None,
            products.filter(image, result) if "d_filter" in self.wanted else None,
        )


_IN_THREE_DIMENSIONS = {"strides": [1, 1, 1], "paddings": [0, 0, 0], "dilations": [1, 1, 1]}

conv2d.variant("conv3d", **_IN_THREE_DIMENSIONS, data_format="NCDHW")
conv2d.variant("depthwise_conv2d")
conv2d_transpose.variant("conv3d_transpose", **_IN_THREE_DIMENSIONS)
conv2d_transpose.variant("depthwise_conv2d_transpose")


class unfold(Op):
    """Each image's patches as columns. `paddings` is top, left, bottom, right."""

    outputs = {"Y": floats}
    linear = "jointly"
    kernel_sizes: list[int]
    strides: list[int]
    paddings: list[int]
    dilations: list[int]

    def geometry(self, shape: Shape) -> list[WindowAxis]:
        paddings = self.paddings[::2] + self.paddings[1::2]
        return window_geometry(shape[2:], self.kernel_sizes, self.strides, self.dilations, paddings)

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 4, f"X must have rank 4, but has rank {x.ndim}")
        columns = size(output_shape(self.geometry(x.shape)))
        return x.replace((x.shape[0], size([x.shape[1], *self.kernel_sizes]), columns))

    def run(self, x: Array, y_spec: Spec) -> Array:
        return patches(x, self.geometry(x.shape)).copy().reshape(y_spec.shape)

    def backward(self, x_spec: Spec, d_y: Array) -> Array:
        parts = d_y.reshape(*x_spec.shape[:2], math.prod(self.kernel_sizes), d_y.shape[2])
        return np.ascontiguousarray(overlay(parts, self.geometry(x_spec.shape)), like=parts)

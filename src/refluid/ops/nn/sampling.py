"""Reading images between their pixels: grid sampling and deformable convolution."""

import math
from collections.abc import Iterator

import numpy as np

from refluid.ops import Op, floats, need, optional, same_dtype, shapes_fit, stands_for
from refluid.ops.nn.convolution import conv2d
from refluid.values import Array, Spec


class Samples:
    """Bilinear samples of images [batch, channel, height, width], which are zero outside.

    `rows` and `columns` are [batch, sample], and the samples are [batch, channel, sample].
    """

    def __init__(self, images: Array, rows: Array, columns: Array) -> None:
        batch, channels, self.height, self.width = self.shape = images.shape
        self.pixels = np.moveaxis(images, 1, -1).reshape(batch * self.height * self.width, channels)
        self.rows, self.columns = rows, columns

    def _neighbours(self, places: Array, size: int) -> Iterator[tuple[Array, Array, Array]]:
        """The pixel on either side along one axis, its weight, and that weight's derivative."""
        low = np.floor(places)
        for pixel, weight, derivative in (low, low + 1 - places, -1), (low + 1, places - low, 1):
            inside = (pixel >= 0) & (pixel < size)
            derivatives = inside.astype(places.dtype) * derivative
            yield (
                np.where(inside, pixel, 0).astype(np.int64),
                np.where(inside, weight, 0),
                derivatives,
            )

    def _corners(self) -> Iterator[tuple[Array, ...]]:
        """Each of the four pixels, its weight, and that weight's derivatives by row and column."""
        starts = np.arange(self.shape[0])[:, None] * self.height
        for row, down, by_row in self._neighbours(self.rows, self.height):
            for column, across, by_column in self._neighbours(self.columns, self.width):
                pixel = (starts + row) * self.width + column
                yield pixel, (down * across)[..., None], by_row * across, down * by_column

    def values(self) -> Array:
        terms = [self.pixels[pixel] * weight for pixel, weight, _, _ in self._corners()]
        return sum(terms[1:], terms[0]).swapaxes(1, 2)

    def gradients(self, d_values: Array) -> tuple[Array, Array, Array]:
        """Those of the images, the rows and the columns."""
        d_values, d_pixels = d_values.swapaxes(1, 2), np.zeros_like(self.pixels, order="C")
        d_rows, d_columns = np.zeros_like(self.rows), np.zeros_like(self.columns)
        batch, channels = self.shape[:2]
        for pixel, weight, by_row, by_column in self._corners():
            cells = pixel[..., None] * channels + np.arange(channels)
            np.add.at(d_pixels.reshape(-1), cells.ravel(), (d_values * weight).ravel())
            d_weight = np.vecdot(d_values, self.pixels[pixel])
            d_rows += d_weight * by_row
            d_columns += d_weight * by_column
        d_images = d_pixels.reshape(batch, self.height, self.width, channels)
        return np.ascontiguousarray(np.moveaxis(d_images, -1, 1), like=d_images), d_rows, d_columns


class affine_grid(Op):
    """Theta [batch, 2, 3] times (x, y, 1), for x and y from -1 to 1 across an image."""

    inputs = {"Theta": floats, "OutputShape": stands_for("output_shape")}
    outputs = {"Output": floats}
    linear = "jointly"
    output_shape: list[int] = []

    def infer(self, theta: Spec) -> Spec:
        need(shapes_fit(theta.shape, (-1, 2, 3)), "Theta must have the shape [batch, 2, 3]")
        need(
            self.deferred or (len(self.output_shape) == 4 and min(self.output_shape[2:]) > 0),
            f"output_shape is {self.output_shape}, but must be [batch, channel, height, width]",
        )
        return theta.replace((theta.shape[0], -1, -1, 2))  # as Fluid declares it

    def points(self, dtype: np.dtype) -> Array:
        y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in self.output_shape[2:]), indexing="ij")
        return np.stack([x, y, np.ones_like(x)], -1, dtype=dtype)

    def run(self, theta: Array) -> Array:
        return self.points(theta.dtype) @ theta.mT[:, None]

    def backward(self, d_output: Array) -> Array:
        return np.tensordot(d_output, self.points(d_output.dtype), ((1, 2), (0, 1)))


class grid_sampler(Op):
    """X sampled at Grid's points (x, y), where -1 and 1 are the first and the last pixel."""

    inputs, outputs = {"X": floats, "Grid": floats}, {"Output": floats}

    def infer(self, x: Spec, grid: Spec) -> Spec:
        need(x.ndim == 4 and 0 not in x.shape[2:], "X must be [batch, channel, height, width]")
        wanted = (x.shape[0], -1, -1, 2)
        need(shapes_fit(grid.shape, wanted), f"Grid must be [{x.shape[0]}, height, width, 2]")
        same_dtype(x, grid)
        sizes = [own if n < 0 else n for n, own in zip(grid.shape[1:3], x.shape[2:])]
        return x.replace((*x.shape[:2], *sizes))

    @staticmethod
    def halves(x: Array) -> Array:
        return np.array([x.shape[3] - 1, x.shape[2] - 1], x.dtype) / 2

    def samples(self, x: Array, grid: Array) -> Samples:
        places = (grid.reshape(len(x), math.prod(grid.shape[1:3]), 2) + 1) * self.halves(x)
        return Samples(x, places[..., 1], places[..., 0])

    def run(self, x: Array, grid: Array, output_spec: Spec) -> Array:
        return np.ascontiguousarray(self.samples(x, grid).values(), like=x).reshape(
            output_spec.shape
        )

    def backward(self, x: Array, grid: Array, d_output: Array) -> tuple[Array, Array]:
        d_values = d_output.reshape(*x.shape[:2], math.prod(grid.shape[1:3]))
        d_x, d_rows, d_columns = self.samples(x, grid).gradients(d_values)
        return d_x, (np.stack([d_columns, d_rows], -1) * self.halves(x)).reshape(grid.shape)


class deformable_conv(Op):
    """A convolution whose every tap is moved by Offset (down, across) and weighted by Mask.

    Each of `deformable_groups` runs of channels has offsets and a mask of its own.
    """

    inputs = {"Input": floats, "Offset": floats, "Mask": optional(floats), "Filter": floats}
    outputs = {"Output": floats}
    strides: list[int] = [1, 1]
    paddings: list[int] = [0, 0]
    dilations: list[int] = [1, 1]
    groups: int = 1
    deformable_groups: int = 1

    def infer(self, input: Spec, offset: Spec, mask: Spec | None, filter: Spec) -> Spec:
        output = conv2d(self.attrs).infer(input, filter, None, None)
        same_dtype(input, offset, mask)
        channels, groups = filter.shape[1] * self.groups, self.deformable_groups
        need(
            groups > 0 and channels % groups == 0,
            f"{channels} channels do not divide into {groups} deformable_groups",
        )
        taps = groups * math.prod(filter.shape[2:])
        for name, given, width in ("Offset", offset, 2 * taps), ("Mask", mask, taps):
            shape = [output.shape[0], width, *output.shape[2:]]
            need(not given or shapes_fit(given.shape, shape), f"{name} must have the shape {shape}")
        return output

    def samples(self, input: Array, offset: Array, filter: Array) -> Samples:
        """Of [image and deformable group, channel in the group, tap and output pixel]."""
        geometry = conv2d(self.attrs).geometry(input.shape, filter.shape)
        taps, outputs = np.indices(filter.shape[2:]), np.indices(offset.shape[2:])
        images, count = len(input) * self.deformable_groups, taps[0].size * outputs[0].size
        moves = offset.reshape(images, taps[0].size, 2, outputs[0].size)
        places = [
            moves[:, :, i]
            + (tap.reshape(-1, 1) * a.dilation + output.ravel() * a.stride - a.before).astype(
                input.dtype
            )
            for i, (a, tap, output) in enumerate(zip(geometry, taps, outputs))
        ]
        grouped = input.reshape(images, input.shape[1] // self.deformable_groups, *input.shape[2:])
        return Samples(grouped, *(each.reshape(images, count) for each in places))

    def operands(
        self, values: Array, filter: Array, output: tuple[int, ...]
    ) -> tuple[Array, Array]:
        """The filters and the samples as matrices, one for each group."""
        depth = math.prod(filter.shape[1:])
        columns = values.reshape(output[0], self.groups, depth, math.prod(output[2:]))
        return filter.reshape(self.groups, -1, depth), columns

    def run(
        self, input: Array, offset: Array, mask: Array | None, filter: Array, output_spec: Spec
    ) -> Array:
        values = self.samples(input, offset, filter).values()
        if mask is not None:
            values *= mask.reshape(len(values), 1, values.shape[2])
        return np.matmul(*self.operands(values, filter, output_spec.shape)).reshape(
            output_spec.shape
        )

    def backward(
        self, input: Array, offset: Array, mask: Array | None, filter: Array, d_output: Array
    ) -> tuple[Array | None, ...]:
        samples = self.samples(input, offset, filter)
        values = samples.values()
        weights = 1 if mask is None else mask.reshape(len(values), 1, values.shape[2])
        matrices, columns = self.operands(values * weights, filter, d_output.shape)
        d_output = d_output.reshape(len(input), *matrices.shape[:2], columns.shape[3])
        d_values = (matrices.mT @ d_output).reshape(values.shape)
        d_input, *d_places = samples.gradients(d_values * weights)
        by_tap = len(values), math.prod(filter.shape[2:]), columns.shape[3]
        return (
            d_input.reshape(input.shape),
            np.stack([each.reshape(by_tap) for each in d_places], 2).reshape(offset.shape),
            None if mask is None else (d_values * values).sum(1).reshape(mask.shape),
            (d_output @ columns.mT).sum(0).reshape(filter.shape),
        )


deformable_conv.variant("deformable_conv_v1")

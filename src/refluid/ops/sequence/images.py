"""Images as sequences, and batches of images that each have a size of their own.

In the latter, sequence i of X is one image of `[channels, height, width]`, flattened. Its height
is the length of ROW's i-th sequence, and its width that of COLUMN's.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from refluid.ops import (
    Op,
    constant,
    fits,
    floats,
    need,
    numbers,
    optional,
    same_dtype,
    scratch,
    sequences,
    shapes_fit,
    size,
    tensors,
)
from refluid.ops.sequence.segments import gather, innermost, pad, scatter_sum, spread, unpad
from refluid.values import UNKNOWN, Array, Level, Spec, Tensor, dense
from refluid.values.device import on_host


def _within(heights: Array, widths: Array) -> Array:
    """`[images, y, x]`: true where an image of its own size has a pixel."""
    inside_y = np.arange(heights.max(initial=0)) < heights[:, None]
    return inside_y[:, :, None] & (np.arange(widths.max(initial=0)) < widths[:, None])[:, None]


def _cells(channels: int, heights: Array, widths: Array) -> Array:
    """As `_within`, for `[images, channels, y, x]`."""
    return _within(heights, widths)[:, None].repeat(channels, 1)


def _placed(values: Array, mask: Array) -> Array:
    """The inverse of indexing by a mask, with zeros elsewhere."""
    whole = np.zeros_like(values, shape=(*mask.shape, *values.shape[1:]))
    whole[mask] = values
    return whole


class Patches(NamedTuple):
    """Windows on `[images, channels, y, x]`, one for each true place in `[images, y, x]`."""

    places: Array
    kernel: Sequence[int]
    strides: Sequence[int]
    margins: Sequence[int]  # of zeros, above and to the left

    def cut(self, images: Array) -> Array:
        """One row for each window."""
        canvas, inside = self._canvas(images, images.shape)
        canvas[inside] = images
        patches = np.stack([canvas[tap] for tap in self._taps()], -1).transpose(0, 2, 3, 1, 4)
        return patches[self.places].reshape(-1, images.shape[1] * size(self.kernel))

    def paste(self, rows: Array, shape: Sequence[int]) -> Array:
        """The adjoint of `cut`."""
        canvas, inside = self._canvas(rows, shape)
        patches = _placed(rows.reshape(len(rows), shape[1], size(self.kernel)), self.places)
        for tap, part in zip(self._taps(), patches.transpose(4, 0, 3, 1, 2)):
            canvas[tap] += part
        return np.ascontiguousarray(canvas[inside], like=canvas)

    def _canvas(self, like: Array, shape: Sequence[int]) -> tuple[Array, Any]:
        """Zeros that hold the images and every window, and where in them the images lie."""
        axes = zip(shape[2:], self.places.shape[1:], self.kernel, self.strides, self.margins)
        extent = [max(margin + n, count * stride + k) for n, count, k, stride, margin in axes]
        inside = [slice(margin, margin + n) for margin, n in zip(self.margins, shape[2:])]
        return np.zeros_like(like, shape=(*shape[:2], *extent)), (..., *inside)

    def _taps(self) -> Iterator[Any]:
        (down, across), (rows, columns) = self.strides, self.places.shape[1:]
        for y, x in np.ndindex(*self.kernel):
            yield ..., slice(y, y + rows * down, down), slice(x, x + columns * across, across)


class im2sequence(Op):
    """Each image's windows as a sequence, in reading order.

    Y gives each image's true height and width, which `out_stride` divides. Like Fluid, this
    heeds Y only in a batch of several images.
    """

    inputs = {"X": floats, "Y": optional(constant(numbers))}
    linear = "jointly"
    kernels: list[int]
    strides: list[int] = [1, 1]
    paddings: list[int] = [0, 0, 0, 0]  # above, left, below, right
    out_stride: list[int] = [1, 1]

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 4, f"X must be [images, channels, height, width], not of rank {x.ndim}")
        pairs = [self.kernels, self.strides, self.out_stride]
        need(
            all(len(pair) == 2 and min(pair) > 0 for pair in pairs),
            f"the filter size and the strides must be two positive numbers each, not {pairs}",
        )
        need(len(self.paddings) == 4 and min(self.paddings) >= 0, "paddings must be four sizes")
        return x.replace([-1, size([x.shape[1], *self.kernels])], lod=(UNKNOWN,))

    def patches(self, shape: Sequence[int], y: Array | None) -> Patches:
        sizes = np.tile(shape[2:], (shape[0], 1))
        if y is not None and shape[0] > 1:
            need(y.size == sizes.size, f"Y must have the shape {list(sizes.shape)}")
            sizes = -(-on_host(y).reshape(-1, 2).astype(np.int64) // self.out_stride)
        slack = sizes + self.paddings[:2] + self.paddings[2:] - self.kernels
        need((slack >= 0).all(), f"the filter {self.kernels} is larger than a padded image")
        places = _within(*(slack // self.strides + 1).T)
        return Patches(places, self.kernels, self.strides, self.paddings[:2])

    def run(self, x: Array, y: Array | None) -> Tensor:
        patches = self.patches(x.shape, y)
        return dense(patches.cut(x), (Level.from_lengths(patches.places.sum((1, 2))),))

    def backward(self, x_spec: Spec, y: Array | None, d_out: Array) -> Array:
        return self.patches(x_spec.shape, y).paste(d_out, x_spec.shape)


def _sizes(first: Spec, second: Spec, slots: Sequence[str] = ("ROW", "COLUMN")) -> list[Array]:
    heights, widths = (sequences(*given).lengths for given in zip((first, second), slots))
    counts = f"{slots[0]} has {len(heights)} sequences but {slots[1]} has {len(widths)}"
    need(len(heights) == len(widths), counts)
    return [heights, widths]


def _image_level(channels: int, heights: Array, widths: Array) -> Level:
    return Level.from_lengths(channels * heights * widths)


def _need_images(x: Spec, level: Level) -> None:
    need(
        size(x.shape) == level.total and sequences(x) == level,
        f"X must hold channels * height * width numbers for each image, so have the LoD {level}",
    )


class match_matrix_tensor(Op):
    """For each pair of sequences, an image whose channel t is `X W[:, t] Y^T`. Tmp is `X W`."""

    inputs = {"X": floats, "Y": floats, "W": floats}
    outputs = {"Out": tensors, "Tmp": constant(tensors)}
    linear = "separately"
    dim_t: int = 1

    def infer(self, x: Spec, y: Spec, w: Spec) -> tuple[Spec, Spec]:
        same_dtype(x, y, w)
        need(x.ndim == y.ndim == 2, "X and Y must have a rank of 2")
        shape = [x.shape[1], self.dim_t, y.shape[1]]
        need(shapes_fit(w.shape, shape), f"W must have the shape {shape}")
        return x.replace([-1, 1], lod=(UNKNOWN,)), x.replace([-1, 1], lod=())

    def run(self, x: Array, x_spec: Spec, y: Array, y_spec: Spec, w: Array) -> tuple[Tensor, Array]:
        sizes, projected = _sizes(x_spec, y_spec, "XY"), np.tensordot(x, w, 1)
        left = pad(projected, x_spec.lod[-1]).swapaxes(1, 2)
        images = left @ pad(y, y_spec.lod[-1]).swapaxes(1, 2)[:, None]
        out = images[_cells(self.dim_t, *sizes)][:, None]
        return dense(out, (_image_level(self.dim_t, *sizes),)), projected.reshape(-1, 1)

    def backward(
        self, x: Array, x_spec: Spec, y: Array, y_spec: Spec, w: Array, d_out: Array
    ) -> tuple[Array, Array, Array]:
        rows, columns = x_spec.lod[-1], y_spec.lod[-1]
        d_images = _placed(d_out.ravel(), _cells(self.dim_t, rows.lengths, columns.lengths))
        left = pad(np.tensordot(x, w, 1), rows).swapaxes(1, 2)
        d_y = unpad((d_images.swapaxes(2, 3) @ left).sum(1), columns)
        d_projected = unpad((d_images @ pad(y, columns)[:, None]).swapaxes(1, 2), rows)
        d_x = np.tensordot(d_projected, w, ([1, 2], [1, 2]))
        return d_x, d_y, np.tensordot(x.T, d_projected, 1)


class var_conv_2d(Op):
    """Convolve each image with W, centred, so that only the stride changes its size.

    Col is what the windows see.
    """

    inputs = {"X": floats, "ROW": constant(tensors), "COLUMN": constant(tensors), "W": floats}
    outputs = {"Out": tensors, "Col": scratch}
    linear = "separately"
    InputChannel: int = 1
    OutputChannel: int = 1
    StrideH: int = 1
    StrideW: int = 1
    KernelH: int = 1
    KernelW: int = 1

    def infer(self, x: Spec, w: Spec) -> tuple[Spec, Spec]:
        same_dtype(x, w)
        need(min(self.attrs.values()) > 0, "the channels, filter size and stride must be positive")
        shape = [self.OutputChannel, self.InputChannel * self.KernelH * self.KernelW]
        need(shapes_fit(w.shape, shape), f"W must have the shape {shape}")
        out = x.replace([-1, 1], lod=(UNKNOWN,))
        return out, out

    def layout(self, row: Spec, column: Spec) -> tuple[Array, Patches, Array]:
        """X's cells among padded images, the windows on those, and Out's cells."""
        heights, widths = _sizes(row, column)
        strides, kernel = (self.StrideH, self.StrideW), (self.KernelH, self.KernelW)
        shrunk = -(-heights // self.StrideH), -(-widths // self.StrideW)
        patches = Patches(_within(*shrunk), kernel, strides, [k // 2 for k in kernel])
        cells = _cells(self.InputChannel, heights, widths)
        return cells, patches, _cells(self.OutputChannel, *shrunk)

    def run(self, x: Array, x_spec: Spec, row_spec: Spec, column_spec: Spec, w: Array) -> Any:
        _need_images(x_spec, _image_level(self.InputChannel, *_sizes(row_spec, column_spec)))
        cells, patches, _ = self.layout(row_spec, column_spec)

        def by_channel(rows: Array) -> Tensor:
            """A row for each window, as images that have a channel for each column."""
            images = _placed(rows, patches.places).transpose(0, 3, 1, 2)
            inside = patches.places[:, None].repeat(rows.shape[1], 1)
            return dense(images[inside][:, None], (Level.from_lengths(inside.sum((1, 2, 3))),))

        windows = patches.cut(_placed(x.ravel(), cells))
        return by_channel(windows @ w.T), by_channel(windows) if "col" in self.wanted else None

    def backward(
        self, x: Array, row_spec: Spec, column_spec: Spec, w: Array, d_out: Array
    ) -> tuple[Array, Array]:
        cells, patches, out_cells = self.layout(row_spec, column_spec)
        d_rows = _placed(d_out.ravel(), out_cells).transpose(0, 2, 3, 1)[patches.places]
        d_x = patches.paste(d_rows @ w, cells.shape)[cells].reshape(x.shape)
        return d_x, d_rows.T @ patches.cut(_placed(x.ravel(), cells))


class sequence_topk_avg_pooling(Op):
    """For each line of each image, channel and k in `topks`: its k largest numbers' sum over k."""

    inputs = {"X": floats, "ROW": constant(tensors), "COLUMN": constant(tensors)}
    outputs = {"Out": tensors, "pos": scratch}
    topks: list[int]
    channel_num: int

    def infer(self, x: Spec, row: Spec) -> tuple[Spec, Spec]:
        need(self.topks and min(self.topks) > 0, f"topks must be positive, not {self.topks}")
        need(self.channel_num > 0, f"channel_num is {self.channel_num}, but must be positive")
        need(fits(size(x.shape[1:]), 1), "X must have one number in each row")
        out = x.replace([row.shape[0], self.channel_num * len(self.topks)], lod=(innermost(row),))
        return out, Spec((row.shape[0], self.channel_num, max(self.topks)), np.dtype("int64"))

    def shares(self, dtype: np.dtype) -> Array:
        """`[rank, k]`: how much the number of each rank counts in each average."""
        return ((np.arange(max(self.topks))[:, None] < self.topks) / self.topks).astype(dtype)

    def run(
        self, x: Array, x_spec: Spec, row_spec: Spec, column_spec: Spec, out_spec: Spec
    ) -> tuple[Array, Array]:
        heights, widths = _sizes(row_spec, column_spec)
        _need_images(x_spec, _image_level(self.channel_num, heights, widths))
        lines, most = row_spec.lod[-1], max(self.topks)
        start, height, width = (
            spread(each, lines)[:, None, None] for each in (x_spec.lod[-1].starts, heights, widths)
        )
        line = np.arange(self.channel_num)[:, None] * height + lines.positions[:, None, None]
        columns = np.arange(widths.max(initial=most))
        index = np.where(columns < width, start + line * width + columns, -1)
        ranks = np.argsort(-gather(x.ravel(), index, -np.inf), kind="stable")[..., :most]
        best = np.take_along_axis(index, ranks, -1)
        return (gather(x.ravel(), best) @ self.shares(x.dtype)).reshape(out_spec.shape), best

    def backward(self, x_spec: Spec, pos: Array, d_out: Array) -> Array:
        d_best = d_out.reshape(*pos.shape[:2], len(self.topks)) @ self.shares(d_out.dtype).T
        return scatter_sum(d_best, pos, size(x_spec.shape)).reshape(x_spec.shape)

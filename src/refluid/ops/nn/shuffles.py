"""Moving the elements of images between channels, places and frames."""

from typing import ClassVar

import numpy as np

from refluid.ir import Long
from refluid.ops import Op, floats, need, numbers, size
from refluid.ops.nn.windows import Shape
from refluid.values import Array, Spec


def _divided(total: int, count: int, what: str) -> int:
    need(
        count > 0 and (total < 0 or total % count == 0), f"{total} {what} do not divide by {count}"
    )
    return -1 if total < 0 else total // count


class Shuffle(Op):
    """Splits the axes of [batch, channel, height, width], reorders the parts, and joins them."""

    inputs, outputs = {"X": numbers}, {"Out": numbers}
    linear = "jointly"
    order: ClassVar[Shape]

    def shapes(self, n: int, c: int, h: int, w: int) -> tuple[Shape, Shape]:
        """X's shape when split, and Out's."""
        raise NotImplementedError

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 4, f"X must have rank 4, but has rank {x.ndim}")
        return x.replace(self.shapes(*x.shape)[1])

    def run(self, x: Array) -> Array:
        split, joined = self.shapes(*x.shape)
        return x.reshape(split).transpose(self.order).copy().reshape(joined)

    def backward(self, x_spec: Spec, d_out: Array) -> Array:
        split = self.shapes(*x_spec.shape)[0]
        parts = d_out.reshape([split[axis] for axis in self.order])
        return parts.transpose(np.argsort(self.order)).copy().reshape(x_spec.shape)


class pixel_shuffle(Shuffle):
    """Each run of r * r channels becomes one, in squares of r by r pixels."""

    order = (0, 1, 4, 2, 5, 3)
    upscale_factor: int = 1

    def shapes(self, n: int, c: int, h: int, w: int) -> tuple[Shape, Shape]:
        r = self.upscale_factor
        c = _divided(c, r * abs(r), "channels")
        return (n, c, r, r, h, w), (n, c, size([h, r]), size([w, r]))


class shuffle_channel(Shuffle):
    """Deals `group` runs of channels into one another."""

    order = (0, 2, 1, 3, 4)
    group: int = 1

    def shapes(self, n: int, c: int, h: int, w: int) -> tuple[Shape, Shape]:
        return (n, self.group, _divided(c, self.group, "channels"), h, w), (n, c, h, w)


class space_to_depth(Shuffle):
    """YOLO's `reorg`: channels go into squares of pixels, which are read as smaller images."""

    order = (0, 3, 4, 1, 5, 2)
    blocksize: Long = Long(2)

    def shapes(self, n: int, c: int, h: int, w: int) -> tuple[Shape, Shape]:
        b = self.blocksize
        joined = (n, size([c, b, b]), _divided(h, b, "rows"), _divided(w, b, "columns"))
        return (n, b, b, _divided(c, b * b, "channels"), h, w), joined


class temporal_shift(Op):
    """In clips of `seg_num` frames, `shift_ratio` of the channels lag a frame, and as many lead."""

    outputs = {"Out": floats}
    linear = "jointly"
    seg_num: int
    shift_ratio: float = 0.25

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 4, f"X must have rank 4, but has rank {x.ndim}")
        need(0 < self.shift_ratio < 0.5, "shift_ratio must be between 0 and 0.5")
        _divided(x.shape[0], self.seg_num, "frames")
        return x

    def shifted(self, x: Array, earlier: slice, later: slice) -> Array:
        clips = x.reshape(len(x) // self.seg_num, self.seg_num, *x.shape[1:])
        first, second = (
            int(np.float32(n * x.shape[1]) * np.float32(self.shift_ratio)) for n in (1, 2)
        )
        out = np.zeros_like(clips)
        out[:, later, :first] = clips[:, earlier, :first]
        out[:, earlier, first:second] = clips[:, later, first:second]
        out[:, :, second:] = clips[:, :, second:]
        return out.reshape(x.shape)

    def run(self, x: Array) -> Array:
        return self.shifted(x, np.s_[:-1], np.s_[1:])

    def backward(self, d_out: Array) -> Array:
        return self.shifted(d_out, np.s_[1:], np.s_[:-1])

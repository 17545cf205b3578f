"""Reading RoIs at points that form no regular grid."""

from typing import Any

from refluid.ops.regions.pooling import Summing
from refluid.ops.regions.taps import Taps
from refluid.values import Array, Level


class Warping(Summing):
    """Each point has taps of its own, [RoI, point, tap], and is pooled as a RoI of one bin."""

    @staticmethod
    def singly(images: Level, *taps: Taps) -> list[Any]:
        count, points = taps[0].pixels.shape[:2]
        flat = (Taps(*(a.reshape(count * points, 1, a.shape[2]) for a in own)) for own in taps)
        return [Level(images.offsets * points), *flat]

    def sample(self, x: Array, images: Level, down: Taps, across: Taps) -> Array:
        """[RoI, channel, point]."""
        out = self.sums.pool(x, *self.singly(images, down, across))
        return out.reshape(*down.pixels.shape[:2], x.shape[1]).swapaxes(1, 2)

    def unsample(self, d_out: Array, shape: tuple[int, ...], images: Level, *taps: Taps) -> Array:
        """The adjoint of `sample`."""
        d_points = d_out.swapaxes(1, 2).reshape(len(d_out) * d_out.shape[2], shape[1], 1, 1)
        return self.sums.unpool(d_points, shape, *self.singly(images, *taps))

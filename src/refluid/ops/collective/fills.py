"""A shard's first values, where a seed decides those of the whole table."""

from refluid.formats.blocks import keep_rows, row_blocks
from refluid.ops.collective.shards import own_rows
from refluid.ops.random import fill
from refluid.ops.random.generators import generator
from refluid.values import Array, Spec


class _OwnRows(fill.RandomFill):
    """Draws the whole table of `shape`, a block at a time, and keeps this rank's rows."""

    inputs = {}

    def infer(self) -> Spec:
        return Spec((len(own_rows(self.shape[0])), *self.shape[1:]), self.dtype)

    def run(self, out_spec: Spec) -> Array:
        whole, source = out_spec.replace(self.shape), generator(self.seed)
        blocks = (
            self.draw(len(ids) * whole.shape[1], source).reshape(len(ids), -1)
            for ids in row_blocks(whole)
        )
        return keep_rows(blocks, own_rows(whole.shape[0]), whole)


class uniform_random_shard(_OwnRows, fill.uniform_random):  # type: ignore[misc]
    """This rank's rows of `uniform_random`."""


class gaussian_random_shard(_OwnRows, fill.gaussian_random):
    """This rank's rows of `gaussian_random`."""


class truncated_gaussian_random_shard(_OwnRows, fill.truncated_gaussian_random):
    """This rank's rows of `truncated_gaussian_random`."""

    inputs = {}

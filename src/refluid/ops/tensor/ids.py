"""Recoding integer ids: as one-hot rows, as hashes, and within a shard."""

import numpy as np

from refluid.ir import Long
from refluid.ops import Op, fits, ints, need, stands_for
from refluid.ops.tensor.gather import in_range
from refluid.ops.tensor.hashes import xxh64
from refluid.values import Array, Spec


def _need_column(x: Spec) -> None:
    need(fits(x.shape[-1], 1), f"the last axis of X has the size {x.shape[-1]}, but must have 1")


class one_hot_v2(Op):
    """Adds an axis of size `depth`. An id out of range is an error, or if allowed gives zeros."""

    inputs = {"X": ints, "depth_tensor": stands_for("depth")}
    depth: int = -1
    dtype: np.dtype = np.dtype("float32")
    allow_out_of_range: bool = False

    def infer(self, x: Spec) -> Spec:
        need(self.deferred or self.depth > 0, f"depth is {self.depth}, but must be positive")
        return x.replace([*x.shape, -1 if self.deferred else self.depth], self.dtype)

    def run(self, x: Array, out_spec: Spec) -> Array:
        ids = x.ravel() if self.allow_out_of_range else in_range(x.ravel(), self.depth, "X")
        (rows,) = ((ids >= 0) & (ids < self.depth)).nonzero()
        out = np.zeros((len(ids), self.depth), self.dtype, like=ids)
        out[rows, ids[rows]] = 1
        return out.reshape(out_spec.shape)


class one_hot(one_hot_v2):
    """The older form, in which that axis replaces a last one of size 1."""

    def infer(self, x: Spec) -> Spec:
        need(x.ndim >= 2, "X must end in an axis of size 1; fluid.one_hot takes any shape")
        _need_column(x)
        return super().infer(x.replace(x.shape[:-1]))


class hash_(Op):
    """For each row of X, its XXH64 under the seeds 0 to `num_hash - 1`, modulo `mod_by`."""

    inputs, outputs = {"X": ints}, {"Out": ints}
    num_hash: int = 1
    mod_by: Long = Long(100000)

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 2 and x.dtype.itemsize >= 4, "X must be a matrix of int32 or int64")
        need(min(self.attrs.values()) > 0, f"both of {self.attrs} must be positive")
        return x.replace([x.shape[0], self.num_hash, 1])

    def run(self, x: Array) -> Array:
        hashes = xxh64(np.ascontiguousarray(x, like=x).view(np.uint32), np.arange(self.num_hash))
        return (hashes % np.uint64(self.mod_by)).astype(x.dtype)[..., None]


class shard_index(Op):
    """An id's place in shard `shard_id` of `nshards` equal ones, or else `ignore_value`."""

    inputs = {"X": ints}
    index_num: int
    nshards: int
    shard_id: int
    ignore_value: int = -1

    def infer(self, x: Spec) -> Spec:
        _need_column(x)
        need(0 <= self.shard_id < self.nshards, f"{self.nshards} shards have no {self.shard_id}")
        return x

    def run(self, x: Array) -> Array:
        shard_size = -(-self.index_num // self.nshards)
        shards, places = np.divmod(in_range(x, self.index_num, "X"), shard_size)
        return np.where(shards == self.shard_id, places, self.ignore_value)

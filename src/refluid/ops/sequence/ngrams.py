"""Embedding a sequence's n-grams by hashing them into one flat table."""

from typing import Any

import numpy as np

from refluid.ops import Op, constant, floats, ints, need, optional, scratch, sequences
from refluid.ops.tensor.hashes import murmur3, xxh32
from refluid.values import UNKNOWN, Array, Level, Spec, dense

_BLOOM_MAGIC = 17070416


class pyramid_hash(Op):
    """A row for each n-gram of 2 to `pyramid_layer` ids, shortest first, or else one of zeros.

    A row is runs of `rand_len` numbers from W, each at a hash of the n-gram. The two lists are
    Bloom filters of the n-grams to keep and to leave out. Training leaves out the share
    `drop_out_percent`, by the same draws in every run; otherwise rows are scaled by that share.
    """

    inputs = {"X": ints, "W": floats}
    inputs |= dict.fromkeys(["WhiteList", "BlackList"], optional(constant(floats)))
    outputs = {"Out": floats, "DropPos": scratch, "X_Temp_Out": scratch}
    num_emb: int
    space_len: int
    rand_len: int
    pyramid_layer: int = 2
    drop_out_percent: float = 0.0
    is_training: int = 0
    use_filter: bool = True
    white_list_len: int = 0
    black_list_len: int = 0
    seed: int = 0

    def infer(self, x: Spec, w: Spec) -> Spec:
        need(x.ndim == 2, "X must be a column of ids")
        need(min(self.space_len, self.rand_len) > 0, "space_len and rand_len must be positive")
        need(self.num_emb % self.rand_len == 0, "num_emb must be a multiple of rand_len")
        need(w.shape == (self.space_len + self.rand_len, 1), "W must be [space_len + rand_len, 1]")
        sequences(x)
        return w.replace([-1, self.num_emb], lod=(UNKNOWN,))

    def run(self, x: Array, x_spec: Spec, w: Array, white_list: Any, black_list: Any) -> Any:
        level, filled, places = self.places(x, x_spec.lod[0], white_list, black_list)
        out = np.zeros((level.total, self.num_emb), w.dtype)
        out[filled] = w[places, 0] * self.scale
        return dense(out, (level,))

    def backward(
        self, x: Array, x_spec: Spec, w_spec: Spec, white_list: Any, black_list: Any, d_out: Array
    ) -> Array:
        _, filled, places = self.places(x, x_spec.lod[0], white_list, black_list)
        d_w = np.bincount(places.ravel(), d_out[filled].ravel() * self.scale, w_spec.shape[0])
        return d_w[:, None].astype(w_spec.dtype)

    @property
    def scale(self) -> float:
        return 1.0 if self.is_training else self.drop_out_percent

    def places(self, x: Array, level: Level, white: Any, black: Any) -> tuple[Level, Array, Array]:
        """The result's sequences, which of its rows are n-grams, and their indices into W."""
        words = x.ravel()[: len(x)].astype(np.float32).view(np.uint32)  # Fluid hashes floats
        owners = np.repeat(np.arange(len(level.lengths)), level.lengths)
        room = level.offsets[1:][owners] - np.arange(len(owners))
        found_owners, hashes = [], []
        for n in range(2, max(self.pyramid_layer, 2) + 1):
            starts = np.flatnonzero(room >= n)
            grams, kept = words[starts[:, None] + np.arange(n)], np.ones(len(starts), bool)
            if self.use_filter and self.white_list_len:
                kept &= _in_bloom_filter("WhiteList", white, grams)
            if self.use_filter and self.black_list_len:
                kept &= ~_in_bloom_filter("BlackList", black, grams)
            found_owners.append(owners[starts[kept]])
            hashes.append(xxh32(grams[kept], np.arange(0, self.num_emb, self.rand_len)))
        owners = np.concatenate(found_owners)
        order = owners.argsort(kind="stable")
        if self.is_training:
            order = order[_draws(self.seed, len(order)) >= self.drop_out_percent]
        counts = np.bincount(owners[order], minlength=len(level.lengths))
        level = Level.from_lengths(np.maximum(counts, 1))
        runs = np.concatenate(hashes)[order, :, None] % self.space_len + np.arange(self.rand_len)
        return level, np.repeat(counts > 0, level.lengths), runs.reshape(-1, self.num_emb)


def _in_bloom_filter(slot: str, stored: Array | None, grams: Array) -> Array:
    """Its bytes are four 64-bit numbers (a mark, bits, hashes, entries) and then the bits."""
    data = b"" if stored is None else stored.astype(np.float32).tobytes()
    mark, size, hashes, _ = np.frombuffer(data[:32].ljust(32), "<u8").tolist()
    bits = np.unpackbits(np.frombuffer(data[32:], np.uint8))
    is_filter = mark == _BLOOM_MAGIC and 0 < size <= len(bits) and hashes <= size
    need(is_filter, f"{slot} holds no Bloom filter; load one, or pass use_filter=False")
    return bits[np.hstack(murmur3(grams, np.arange(hashes))) % size].all(1)


def _draws(seed: int, count: int) -> Array:
    """Uniform numbers, as the GNU C library's `rand_r` gives them."""
    states = [seed := (seed * 1103515245 + 12345) % 2**32 for _ in range(3 * count)]
    high, middle, low = (np.array(states, np.int64) >> 16).reshape(-1, 3).T
    return (high % 2048 << 20 | middle % 1024 << 10 | low % 1024) / (2**31 - 1)

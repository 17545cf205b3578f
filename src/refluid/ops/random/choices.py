"""Random orders, windows and picks."""

from collections.abc import Iterable

import numpy as np

from refluid.ops import (
    Op,
    constant,
    floats,
    ints,
    maybe_unset,
    need,
    scratch,
    size,
    tensors,
)
from refluid.ops.random.generators import MINSTD_0, Lehmer, c_rand, generator
from refluid.values import Array, Spec

_STATE = Spec((1,), np.dtype("int64"))


def _shuffled(count: int, partners: Iterable[int]) -> Array:
    """Fisher and Yates's shuffle: from the second on, each place swaps with its partner."""
    order = list(range(count))
    for i, j in enumerate(partners, 1):
        order[i], order[j] = order[j], order[i]
    return np.array(order, np.int64)


class seed(Op):
    """The attribute as a tensor, or for 0 a random number."""

    inputs, outputs = {}, {"Out": ints}
    random = True
    seed: int = 0

    def infer(self) -> Spec:
        return _STATE.replace(dtype="int32")

    def run(self) -> Array:
        return np.array([self.seed or np.random.default_rng().integers(1, 2**31)], np.int32)


class randperm(Op):
    """0 to n - 1 in a random order."""

    inputs, outputs = {}, {"Out": ints}
    random = True
    n: int
    dtype: np.dtype = np.dtype("int64")
    seed: int = 0

    def infer(self) -> Spec:
        need(self.n > 0, f"n is {self.n}, but must be positive")
        return Spec((self.n,), self.dtype)

    def run(self) -> Array:
        if not self.seed:
            return np.random.default_rng().permutation(self.n).astype(self.dtype)
        partners = c_rand(self.seed, self.n - 1) % np.arange(2, self.n + 1)
        return _shuffled(self.n, partners.tolist()).astype(self.dtype)


class sampling_id(Op):
    """For each row of probabilities, the first place at which their sum passes a uniform number."""

    inputs = {"X": constant(floats)}
    random = True
    min: float = 0.0
    max: float = 1.0
    seed: int = 0

    def infer(self, x: Spec) -> Spec:
        need(x.ndim == 2 and x.shape[1], "X must be a matrix with at least one column")
        need(self.min < self.max, f"min ({self.min}) must be less than max ({self.max})")
        return x.replace(x.shape[:1], "int64")

    def run(self, x: Array) -> Array:
        uniform = generator(self.seed).uniform(len(x), np.promote_types(x.dtype, np.float32))
        passed = x.cumsum(1) > uniform[:, None] * (self.max - self.min) + self.min
        passed[:, -1] = True
        return passed.argmax(1)


class Reseeding(Op):
    """Draws from Seed, or from `startup_seed` while that is unset. SeedOut is the next run's."""

    inputs = {"X": tensors, "Seed": maybe_unset(ints)}
    random = True
    startup_seed: int = 0

    def start(self, seed: Array | None) -> int:
        return self.startup_seed if seed is None else int(seed.ravel()[0])


class random_crop(Reseeding):
    """A window of `shape` on the last axes, at another place for each instance."""

    outputs = {"Out": tensors, "SeedOut": scratch}
    differentiable = False
    shape: list[int]

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        leading = x.ndim - len(self.shape)
        inside = [n > 0 and not 0 <= whole < n for n, whole in zip(self.shape, x.shape[leading:])]
        need(
            leading >= 0 and inside and all(inside),
            f"a window of {self.shape} does not fit the last axes of X",
        )
        return x.replace([*x.shape[:leading], *self.shape], lod=()), _STATE

    def run(self, x: Array, seed: Array | None, out_spec: Spec) -> tuple[Array, Array]:
        rank, source = len(self.shape), Lehmer(self.start(seed))
        instances = x.reshape(size(x.shape[:-rank]), *x.shape[-rank:])
        windows = np.lib.stride_tricks.sliding_window_view(instances, (1, *self.shape))
        corners = source.below(np.tile(windows.shape[1 : rank + 1], len(instances)))
        chosen = windows[np.arange(len(instances)), *corners.reshape(-1, rank).T]
        return chosen.reshape(out_spec.shape), source.raw(1).astype(np.int64)


class shuffle_batch(Reseeding):
    """Shuffles the vectors along the last axis: vector i goes to the place `ShuffleIdx[i]`."""

    outputs = {"Out": tensors, "ShuffleIdx": ints, "SeedOut": scratch}

    def infer(self, x: Spec) -> tuple[Spec, Spec, Spec]:
        return x, _STATE.replace([-1]), _STATE

    def run(self, x: Array, seed: Array | None) -> tuple[Array, Array, Array]:
        count, source = size(x.shape[:-1]), Lehmer(self.start(seed), MINSTD_0)
        places = _shuffled(count, source.below(np.arange(2, count + 1)).tolist())
        return _vectors_at(x, places.argsort()), places, source.raw(1).astype(np.int64)

    def backward(self, shuffle_idx: Array, d_out: Array) -> Array:
        return _vectors_at(d_out, shuffle_idx)


def _vectors_at(x: Array, order: Array) -> Array:
    return x.reshape(len(order), x.shape[-1])[order].reshape(x.shape)

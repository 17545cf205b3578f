"""Tensors filled with random numbers."""

import math

import numpy as np

from refluid.ops import need, size
from refluid.ops.random.generators import Entropy, Lehmer, generator
from refluid.ops.tensor.fill import BatchSizeLike, Source, whole_shape
from refluid.values import Array, Spec

# M. Giles, "Approximating the erfinv function": the polynomial for |x| < 0.996.
ERFINV = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)


class RandomFill(Source):
    """A subclass says how to draw a flat array."""

    random = True
    seed: int = 0

    def draw(self, count: int, source: Entropy | Lehmer) -> Array:
        raise NotImplementedError

    @property
    def precision(self) -> np.dtype:
        need(self.dtype.kind == "f", f"dtype must be a float, not {self.dtype}")
        return np.promote_types(self.dtype, np.float32)

    def run(self, out_spec: Spec) -> Array:
        values = self.draw(size(whole_shape(out_spec)), generator(self.seed))
        return values.astype(self.dtype, copy=False).reshape(out_spec.shape)


class OpenShaped(RandomFill):
    """Declares no size at all if any comes from a tensor, as Fluid does for these."""

    def infer(self, shape_tensor_list: list[Spec]) -> Spec:  # type: ignore[override]
        out = super().infer()
        return out.replace([-1] * out.ndim) if self.deferred and shape_tensor_list else out


class uniform_random(OpenShaped):
    """Uniform in [min, max), then `diag_val` at `diag_num` places `diag_step + 1` apart."""

    min: float = -1.0
    max: float = 1.0
    diag_num: int = 0
    diag_step: int = 0
    diag_val: float = 1.0

    def draw(self, count: int, source: Entropy | Lehmer) -> Array:
        values = source.uniform(count, self.precision)
        values *= self.max - self.min
        values += self.min
        diagonal = np.arange(self.diag_num) * (self.diag_step + 1)
        need(
            ((diagonal >= 0) & (diagonal < count)).all(),
            f"{self.diag_num} diagonal values with {self.diag_step} between do not fit in {count}",
        )
        values[diagonal] = self.diag_val
        return values


class gaussian_random(RandomFill):
    mean: float = 0.0
    std: float = 1.0

    def standard(self, count: int, source: Entropy | Lehmer) -> Array:
        return source.normal(count, self.precision)

    def draw(self, count: int, source: Entropy | Lehmer) -> Array:
        values = self.standard(count, source)
        values *= self.std
        values += self.mean
        return values


class truncated_gaussian_random(gaussian_random):
    """Within two standard deviations, by the inverse of the distribution function."""

    inputs = {}
    shape: list[int]  # type: ignore[assignment]

    def standard(self, count: int, source: Entropy | Lehmer) -> Array:
        x = (2 * source.uniform(count, self.precision) - 1) * math.erf(math.sqrt(2))
        return np.polyval(np.array(ERFINV, x.dtype), -np.log1p(-x * x) - 2.5) * x * math.sqrt(2)


class uniform_random_batch_size_like(BatchSizeLike, uniform_random):  # type: ignore[misc]
    """`uniform_random`, with one size taken from Input."""


class gaussian_random_batch_size_like(BatchSizeLike, gaussian_random):
    """`gaussian_random`, with one size taken from Input."""


class randint(OpenShaped):
    """Integers in [low, high)."""

    dtype: np.dtype = np.dtype("int64")
    low: int
    high: int

    def draw(self, count: int, source: Entropy | Lehmer) -> Array:
        need(self.low < self.high, f"low ({self.low}) must be less than high ({self.high})")
        return source.below(np.full(count, self.high - self.low)) + self.low

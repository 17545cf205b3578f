"""Sources of random numbers: Fluid's own sequence for a seed, and fresh entropy for none."""

import math
from functools import cache
from typing import Any

import numpy as np

from refluid.values import Array

MINSTD, MINSTD_0 = 48271, 16807  # the multipliers of C++'s two minimal generators
MODULUS = 2**31 - 1
SPAN = MODULUS - 1  # how many values the sequence takes
BLOCK = 1 << 14


class Entropy:
    """Numbers that never repeat. Each instance is seeded by the system, so forks differ too."""

    def __init__(self) -> None:
        self._generator = np.random.default_rng()

    def uniform(self, count: int, dtype: Any = np.float32) -> Array:
        """Floats in [0, 1)."""
        return self._generator.random(count, dtype)

    def normal(self, count: int, dtype: Any = np.float32) -> Array:
        """Floats of mean 0 and variance 1."""
        return self._generator.standard_normal(count, dtype)

    def below(self, bounds: Array) -> Array:
        """For each bound, an integer from 0 up to it."""
        return self._generator.integers(bounds)

    def at_least(self, count: int, threshold: float) -> Array:
        """Whether each of `count` uniform numbers reaches a threshold. Needs no floats."""
        words = self._generator.bit_generator.random_raw((count + 1) // 2).view(np.uint32)
        return words[:count] >= round(threshold * 2**32)


class Lehmer:
    """The sequence `x = multiplier * x mod (2**31 - 1)`, turned into numbers as GNU C++ does."""

    def __init__(self, seed: int, multiplier: int = MINSTD) -> None:
        self.state, self.multiplier = seed % 2**64 % MODULUS or 1, multiplier

    def raw(self, count: int) -> Array:
        """The next states. Each is the current one times a power, so a block takes one product."""
        states = np.empty(count, np.int32)
        for start in range(0, count, BLOCK):
            block = _powers(self.multiplier)[: count - start] * self.state
            block -= block // MODULUS * MODULUS  # NumPy divides by a constant faster than `%`
            states[start : start + BLOCK], self.state = block, int(block[-1])
        return states

    def skip(self, count: int) -> None:
        """Move along the sequence, backwards for a negative count."""
        self.state = self.state * pow(self.multiplier, count, MODULUS) % MODULUS

    def uniform(self, count: int, dtype: Any = np.float32) -> Array:
        """Floats in [0, 1). A float64 takes two states."""
        if dtype == np.float64:
            low, high = self.raw(2 * count).reshape(count, 2).T - 1.0
            return (low + high * SPAN) / float(SPAN) ** 2
        values = (self.raw(count) - 1).astype(np.float32)
        values /= SPAN
        return np.minimum(values, 1 - 2**-24, out=values)

    def at_least(self, count: int, threshold: float) -> Array:
        """Whether each of `count` uniform numbers reaches a threshold."""
        return self.uniform(count) >= threshold

    def normal(self, count: int, dtype: Any = np.float32) -> Array:
        """Marsaglia's polar method: a point inside the unit circle gives two values."""
        values, filled = np.empty((math.ceil(count / 2), 2), dtype), 0
        while missing := min(len(values) - filled, BLOCK):
            x, y = (2 * self.uniform(2 * missing, dtype) - 1).reshape(missing, 2).T
            square = x * x + y * y
            (inside,) = ((square <= 1) & (square > 0)).nonzero()
            scale = np.sqrt(-2 * np.log(square[inside]) / square[inside])
            pairs, filled = values[filled : filled + len(inside)], filled + len(inside)
            pairs[:, 0], pairs[:, 1] = y[inside] * scale, x[inside] * scale
        return values.ravel()[:count]

    def below(self, bounds: Array) -> Array:
        """For each bound, an integer from 0 up to it. A state past the last whole share is void."""
        if bounds.max(initial=0) > SPAN:
            return (self.uniform(len(bounds), np.float64) * bounds).astype(np.int64)
        values, filled = np.empty(len(bounds), np.int64), 0
        while len(wanted := bounds[filled : filled + BLOCK]):
            drawn = (self.raw(len(wanted)) - 1) // ((SPAN - 1) // wanted).clip(1)
            void = drawn >= wanted
            if wanted.min() == wanted.max():
                drawn = drawn[~void]
            elif void.any():  # the states after it belong to other bounds
                drawn = drawn[: void.argmax()]
                self.skip(len(drawn) + 1 - len(wanted))
            values[filled : filled + len(drawn)] = drawn
            filled += len(drawn)
        return values


@cache
def _powers(multiplier: int) -> Array:
    powers = np.array([multiplier], np.int64)
    while len(powers) < BLOCK:
        powers = np.concatenate([powers, powers * powers[-1] % MODULUS])
    return powers


def c_rand(seed: int, count: int) -> Array:
    """What the GNU C library's `rand` gives after `srand(seed)`: a lagged Fibonacci sequence."""
    words = [seed, *Lehmer(seed % MODULUS, MINSTD_0).raw(30).tolist()]
    words += words[:3]
    for _ in range(310 + count):
        words.append((words[-31] + words[-3]) % 2**32)
    return np.array(words[344:], np.int64) >> 1


def generator(seed: int) -> Entropy | Lehmer:
    """What an operator with this `seed` attribute draws from. Zero means no seed."""
    return Lehmer(seed % 2**32) if seed else Entropy()

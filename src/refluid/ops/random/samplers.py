"""Drawing classes from a distribution, with the generators that Fluid's samplers use."""

import math
from collections import deque

import numpy as np

from refluid.values import Array

WORDS, MIDDLE = 312, 156
LOW_BITS = 2**31 - 1


class Twister:
    """The 64-bit Mersenne Twister. A seed of 0 stands for fresh entropy."""

    def __init__(self, seed: int) -> None:
        self._entropy = None if seed else np.random.PCG64()
        state = [seed % 2**32]
        for i in range(1, WORDS if seed else 0):
            state.append((6364136223846793005 * (state[-1] ^ state[-1] >> 62) + i) % 2**64)
        self._state = np.array(state, np.uint64)

    def raw(self, count: int) -> Array:
        """The next 64-bit words."""
        if self._entropy:
            return self._entropy.random_raw(count)
        # Word i + 312 follows from words i, i + 1 and i + 156, so 156 can be made at once.
        words = np.concatenate([self._state, np.empty(count + MIDDLE, np.uint64)])
        for i in range(0, count, MIDDLE):
            own, following = words[i : i + MIDDLE], words[i + 1 : i + 1 + MIDDLE]
            mixed = own ^ (own ^ following) & LOW_BITS
            twisted = mixed >> 1 ^ (mixed & 1) * 0xB5026F5AA96619E9
            words[i + WORDS : i + WORDS + MIDDLE] = words[i + MIDDLE : i + WORDS] ^ twisted
        self._state, y = words[count : count + WORDS], words[WORDS : WORDS + count]
        y = y ^ y >> 29 & 0x5555555555555555
        y ^= y << 17 & 0x71D67FFFEDA60000
        y ^= y << 37 & 0xFFF7EEE000000000
        return y ^ y >> 43


def _class_of(words: Array, classes: int) -> Array:
    share = np.iinfo(words.dtype).max // classes
    return (words // share % classes).astype(np.int64)


class UniformSampler:
    """Each of the classes 0 to `classes - 1` is as likely as any other."""

    def __init__(self, classes: int, seed: int) -> None:
        self.classes, self.twister = classes, Twister(seed)

    def sample(self, count: int) -> Array:
        """The next classes."""
        return _class_of(self.twister.raw(count), self.classes)

    def probability(self, classes: Array) -> Array:
        """How likely one draw is to give each of these."""
        return np.full(classes.shape, 1 / self.classes)


class LogUniformSampler(UniformSampler):
    """Zipf's law, for classes that are sorted by frequency. The last one is never drawn."""

    def sample(self, count: int) -> Array:
        spread = np.exp(self.twister.raw(count) / 2.0**64 * np.float32(math.log(self.classes)))
        return (spread.astype(np.int64) - 1) % (self.classes - 1)

    def probability(self, classes: Array) -> Array:
        return np.log1p(1 / (classes + 1)) / math.log(self.classes)


class AliasSampler:
    """Walker's method: a uniform class stays with the chance `keep`, or yields to its alias."""

    def __init__(self, probabilities: Array, alias: Array, keep: Array, seed: int) -> None:
        self.twister = np.random.RandomState(seed % 2**32 or None)  # the 32-bit one
        self.probabilities, self.alias, self.keep = probabilities, alias, keep

    def sample(self, count: int) -> Array:
        """The next classes."""
        first, low, high = self.twister.randint(2**32, size=(count, 3), dtype=np.uint32).T
        drawn = _class_of(first, len(self.keep))
        yields = ((low / 2.0**32 + high) / 2.0**32 > self.keep[drawn]) & (self.alias[drawn] >= 0)
        return np.where(yields, self.alias[drawn], drawn)

    def probability(self, classes: Array) -> Array:
        """How likely one draw is to give each of these."""
        return self.probabilities[classes]


def alias_table(probabilities: Array) -> tuple[Array, Array]:
    """The `alias` and `keep` of an AliasSampler. A class that always stays has the alias -1."""
    weights = (probabilities * len(probabilities)).tolist()
    alias, keep = np.full(len(weights), -1, np.int32), np.ones(len(weights), np.float32)
    heavy = deque(i for i, weight in enumerate(weights) if weight > 1)
    light = deque(i for i, weight in enumerate(weights) if weight < 1)
    while heavy and light:
        donor, filled = heavy.popleft(), light.popleft()
        alias[filled], keep[filled] = donor, weights[filled]
        weights[donor] = weights[donor] + weights[filled] - 1
        if weights[donor] != 1:
            (heavy if weights[donor] > 1 else light).append(donor)
    return alias, keep

"""The public hash functions XXH32, XXH64 and MurmurHash3, each of many messages at once.

A message is a row of 32-bit words. Each function gives a matrix [messages, seeds].
"""

import numpy as np

from refluid.values import Array

P1, P2, P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
P4, P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5


def _rotated(x: Array, bits: int) -> Array:
    return x << bits | x >> 8 * x.itemsize - bits


def _mixed(state: Array | int, lane: Array) -> Array:
    return _rotated(state + lane * P2, 31) * P1


def xxh64(messages: Array, seeds: Array) -> Array:
    words = messages.astype(np.uint64).T[:, :, None]
    lanes = [low | high << 32 for low, high in zip(words[::2], words[1::2])]
    seeds = np.tile(seeds.astype(np.uint64), (len(messages), 1))
    striped = len(lanes) // 4 * 4
    if striped:
        states = [seeds + start % 2**64 for start in (P1 + P2, P2, 0, -P1)]
        for i, lane in enumerate(lanes[:striped]):
            states[i % 4] = _mixed(states[i % 4], lane)
        digest = np.add.reduce(list(map(_rotated, states, (1, 7, 12, 18))))
        for state in states:
            digest = (digest ^ _mixed(0, state)) * P1 + P4
    else:
        digest = seeds + P5
    digest += 4 * len(words)
    for lane in lanes[striped:]:
        digest = _rotated(digest ^ _mixed(0, lane), 27) * P1 + P4
    if len(words) % 2:
        digest = _rotated(digest ^ words[-1] * P1, 23) * P2 + P3
    for shift, factor in ((33, P2), (29, P3), (32, 1)):
        digest = (digest ^ digest >> shift) * factor
    return digest


def xxh32(messages: Array, seeds: Array) -> Array:
    p1, p2, p3, p4, p5 = 0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F, 0x165667B1
    words, seeds = messages.T[:, :, None], np.tile(seeds.astype(np.uint32), (len(messages), 1))
    if striped := len(words) // 4 * 4:
        states = [seeds + start % 2**32 for start in (p1 + p2, p2, 0, -p1)]
        for i, word in enumerate(words[:striped]):
            states[i % 4] = _rotated(states[i % 4] + word * p2, 13) * p1
        digest = np.add.reduce(list(map(_rotated, states, (1, 7, 12, 18))), dtype=np.uint32)
    else:
        digest = seeds + p5
    digest += 4 * len(words)
    for word in words[striped:]:
        digest = _rotated(digest + word * p3, 17) * p4
    for shift, factor in ((15, p2), (13, p3), (16, 1)):
        digest = (digest ^ digest >> shift) * factor
    return digest


def murmur3(messages: Array, seeds: Array) -> tuple[Array, Array]:
    """The two halves of the 128-bit hash for 64-bit machines."""
    factors, length = (0x87C37B91114253D5, 0x4CF5AD432745937F), messages.shape[1]
    words = np.pad(messages, [(0, 0), (0, -length % 4)]).astype(np.uint64).T[:, :, None]
    halves = [np.tile(seeds.astype(np.uint64), (len(messages), 1))] * 2
    for i, lane in enumerate(words[::2] | words[1::2] << 32):
        own, other = i % 2, 1 - i % 2
        mixed = halves[own] ^ _rotated(lane * factors[own], (31, 33)[own]) * factors[other]
        if i < length // 4 * 2:  # within a whole block
            mixed = _rotated(mixed, (27, 31)[own]) + halves[other]
            mixed = mixed * 5 + (0x52DCE729, 0x38495AB5)[own]
        halves[own] = mixed
    a, b = (half ^ 4 * length for half in halves)
    a, b = a + b, a + 2 * b
    for factor in 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53, 1:
        a, b = (a ^ a >> 33) * factor, (b ^ b >> 33) * factor
    return a + b, a + 2 * b
